"""A call on dask arrays, as a graph with a task for each block."""

import copy
import math
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxfit.curves.options import check_correlated
from jaxfit.distributions.formulas.formula import read_formula
from jaxfit.inputs.arrays import broadcasts_to, is_lazy, numbers
from jaxfit.inputs.options import require
from jaxfit.inputs.trees import Tree
from jaxfit.labelled.arguments import map_arrays, observed
from jaxfit.labelled.blocks import BlockFit, Slot, functions_identity, unpack
from jaxfit.labelled.cubes import Cube
from jaxfit.result.lazy import LazyFit


def fit_lazily(function: Callable, arguments: dict[str, Any], cube: Cube) -> LazyFit:
    """Check a call, and describe its work without reading any of its dask arrays."""
    da = require("dask.array", "xarray")
    shape = tuple(cube.sizes.values())
    if not math.prod(shape) * cube.length:
        raise ValueError(f"there is nothing to fit: the shape is {(*shape, cube.length)}")
    if len(square := np.shape(arguments.get("covariance", 0))) > 2:
        raise ValueError("with dask arrays, the datasets must share one covariance")
    check_correlated(max(square, default=0))
    gaps = _Gaps(shape, arguments)
    arguments = map_arrays(arguments, gaps.per_point, gaps.per_dataset) | {"progress": False}
    # The caller may change these before the blocks are fitted.
    for name in arguments.keys() & {"covariance", "formulas", "links"}:
        arguments[name] = copy.deepcopy(arguments[name])
    covariates = {
        name: gaps.per_point(cube.arranged(cube.column(name), name), name)
        for name in _covariates(arguments.get("formulas"), cube)
    }
    chunks = _chunks(gaps.arrays)
    call = BlockFit(
        uuid.uuid4().hex, function, arguments, covariates, (*map(max, chunks), cube.length)
    )
    # A fit to no observations finds any fault in the call now, and shows what a result holds.
    example = call.fit(gaps.stand_ins)
    call = replace(call, names=example.names, identity=functions_identity(example._kind))
    designs = example._kind.sample.designs if example._kind.sample else ()
    cube.doubts.extend(doubt for design in designs for doubt in design.doubts)
    for factor in (f for d in designs if d.encoding for term in d.terms for f in term):
        if any(isinstance(covariates[name], Slot) for name in factor.columns):
            raise ValueError(_UNSHARED.format(factor.text))

    axes, operands = [f"axis{i}" for i in range(len(shape))], []
    for array in gaps.arrays:
        own = [c if n > 1 else 1 for c, n in zip(chunks, array.shape, strict=False)]
        blocked = da.asarray(array).rechunk((*own, *[-1] * (array.ndim - len(shape))))
        operands += [blocked, (*axes, "point")[: array.ndim]]
    width = sum(leaf[0].size for leaf in jax.tree.leaves(example._estimates))
    packed = da.blockwise(
        call,
        (*axes, "estimate"),
        *operands,
        new_axes={"estimate": width},
        concatenate=True,
        meta=np.empty((0,) * (len(shape) + 1)),
        name=f"jaxfit-{call.token}",
    )
    return LazyFit(example._kind, unpack(packed, example._estimates), _labels=cube.legend)


_UNSHARED = (
    "{} is a dask array or varies between the datasets, so the blocks could not agree on the "
    "categories and transforms of its formula. Make those columns beforehand, or load it."
)


class _Gaps:
    """Takes the arrays that must be cut into blocks out of a call, and leaves a `Slot` for each."""

    def __init__(self, shape: tuple[int, ...], call: Mapping[str, Any]) -> None:
        self._shape, self._call, self._leads = shape, call, observed(call)
        self.arrays: list[Any] = []
        self.stand_ins: list[np.ndarray] = []
        """For each, two datasets' worth of values that no check refuses."""

    def per_point(self, array: Any, name: str) -> Any:
        if isinstance(array, str):
            return array
        if is_lazy(array) or math.prod(np.shape(array)[:-1]) > 1:
            return self._take(array, np.nan if name in self._leads else 1.0, name)
        return np.array(array).reshape(np.shape(array)[-1:])

    def per_dataset(self, value: Any, name: str) -> Any:
        if "observations" in self._call and not is_lazy(value):
            form = Tree.of(name, value, self._shape)
            if not form.is_number:
                return copy.deepcopy(value)  # A parameter that is an array, or holds several.
        array = value if is_lazy(value) else numbers(value, name)
        if not broadcasts_to(array.shape, self._shape):
            raise ValueError(
                f"{name} has shape {array.shape}, which does not broadcast to the batch's "
                f"{self._shape}"
            )
        if not is_lazy(array) and array.size == 1:
            return np.array(array).reshape(())
        neutral = 0.5 if name in ("tau", "loss_scale") else np.nan
        if name.startswith("bounds"):
            neutral = -np.inf if name.endswith("[0]") else np.inf
        return self._take(array[(None,) * (len(self._shape) - array.ndim)], neutral, name)

    def _take(self, array: Any, neutral: float, name: str) -> Slot:
        if array.dtype.kind in "OUST":
            raise ValueError(_UNSHARED.format(name))
        self.arrays.append(array)
        self.stand_ins.append(np.full((2, *array.shape[len(self._shape) :]), neutral))
        return Slot(len(self.arrays) - 1)


def _covariates(formulas: Any, cube: Cube) -> set[str]:
    """The columns that some formulas use."""
    texts = formulas.values() if isinstance(formulas, Mapping) else ()
    terms = [
        term for each in map(partial(read_formula, columns=cube.names), texts) for term in each
    ]
    return {name for term in terms for factor in term for name in factor.columns}


def _chunks(arrays: list[Any]) -> tuple[tuple[int, ...], ...]:
    """The blocks of the batch: the largest dask array's, but each with all its observations."""
    lead: Any = max(filter(is_lazy, arrays), key=lambda array: (array.ndim, array.size))
    axes = max(array.ndim for array in arrays) - 1
    shape = np.broadcast_shapes(*(array.shape[:axes] for array in arrays))
    lead = np.broadcast_to(lead, (*shape, lead.shape[-1]))
    if lead.numblocks[-1] > 1:
        # Joining the frames of a stack would make a block of all of it, unless they are cut up.
        lead = lead.rechunk((*["auto"] * axes, -1))
    return tuple(tuple(size for size in sizes if size) for sizes in lead.chunks[:-1])
