"""What a finished fit keeps in order to evaluate its curve."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision
from jaxfit.batch.stacked import map_traced
from jaxfit.curves.call import predictor_names
from jaxfit.curves.losses.linear import centred_values
from jaxfit.curves.model import Formula
from jaxfit.expressions.program import Program, Traced
from jaxfit.inputs.arrays import is_traced, namespace, numbers_or_ragged
from jaxfit.inputs.dataset import rows_of
from jaxfit.inputs.datasets import Datasets, Keys, label_arrays, read_datasets
from jaxfit.inputs.ragged import Ragged

_CHANGED = "the model function, or a value that it uses, has changed since the fit"


@dataclass(frozen=True)
class _Evaluate:
    program: Program

    def __call__(self, inputs: list[jax.Array], params: jax.Array, consts: tuple) -> jax.Array:
        # The curve of a fit that failed must not put NaN into the gradient of its neighbours'.
        known = ~jnp.isnan(params).any()
        values = self.program.bind_safely(inputs, consts)(jnp.where(known, params, 1))
        return jnp.where(known, values, jnp.nan)


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """A model as it was when it was fitted."""

    formula: Formula
    traced: Traced = field(repr=False)
    length: int
    dtype: Any
    centred: bool
    """Whether it is a polynomial, whose `params` below are then its centred form."""
    carried: tuple[tuple[int, ...], ...] | None = None
    """The shapes of what the function closed over, if any of that was traced."""
    changed: bool = False
    """Whether, on arrival from a pickle, the function was no longer the one that was fitted."""

    def __post_init__(self) -> None:
        if self.carried is None and self.traced.consts and is_traced(self.traced.consts):
            object.__setattr__(self, "carried", tuple(map(np.shape, self.traced.consts)))

    def holding(self, consts: tuple) -> "FittedCurve":
        """The same, closed over other arrays."""
        return replace(self, traced=self.traced._replace(consts=tuple(consts)))

    def __hash__(self) -> int:
        return hash(self.traced.program)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, FittedCurve)
            and (self.formula.keys, self.dtype, self.centred)
            == (other.formula.keys, other.dtype, other.centred)
            and (self.traced.program.pointwise or self.length == other.length)
            and _same(self.traced, other.traced)
        )

    def __reduce__(self) -> tuple:
        # JAX's operations cannot be pickled, so the model is traced again on arrival.
        kept = "" if self.changed else self.traced.program.digest(), self.traced.consts
        return _revive, (self.formula, *kept, self.length, self.dtype, self.centred)

    def predict(self, x: Any, params: Any) -> Any:
        """The curves of a batch of parameters at some x."""
        keys, named = label_arrays(x, "x")
        self.check_keys(keys)
        arrays = {name: numbers_or_ragged(value, name) for name, value in named.items()}
        shape = params.shape[:-1]
        if any(isinstance(array, Ragged) for array in arrays.values()):
            datasets = read_datasets(arrays, None)
            if datasets.shape != shape:
                raise ValueError(
                    f"x is a list of {datasets.count} vectors, but the batch has shape {shape}"
                )
            return self.evaluate(datasets, params)
        try:
            points = np.broadcast_shapes(*(array.shape for array in arrays.values()))
            shape = np.broadcast_shapes(shape, points[:-1])
        except ValueError:
            shapes = " and ".join(str(array.shape) for array in arrays.values())
            raise ValueError(
                f"x has shape {shapes}, which does not broadcast with the batch's {shape}. "
                "The points lie on the last axis."
            ) from None
        values = self.evaluate(
            Datasets(arrays, shape, np.array(points[-1] if points else 1)), params
        )
        return values if points else values[..., 0][()]

    def check_keys(self, keys: Keys) -> None:
        """Refuse an x that is not of the form that was fitted."""
        if keys != self.formula.keys:
            form = f"a dict with the keys {self.formula.keys}" if self.formula.keys else "an array"
            raise ValueError(f"x must be {form}, as it was in the fit")

    def residuals(self, datasets: Datasets, params: Any) -> Any:
        """y less the curves, for a batch that holds the predictors and y."""
        y = datasets.arrays["y"]
        curves = self.evaluate(datasets.only(predictor_names(datasets.arrays)), params)
        with np.errstate(invalid="ignore"):
            return (
                [a - b for a, b in zip(y, curves, strict=True)] if datasets.ragged else y - curves
            )

    def evaluate(self, datasets: Datasets, params: Any) -> Any:
        """The curves at the points of a batch whose arrays are the predictors."""
        if not datasets.count or not datasets.longest:
            return np.zeros((*datasets.shape, datasets.longest), self.dtype)
        if namespace(params) is not np or is_traced(datasets.arrays):
            return self._evaluate(datasets, params, jnp.result_type(float), map_traced)
        with precision(self.dtype):
            return self._evaluate(datasets, params, self.dtype, map_rows)

    def _evaluate(self, datasets: Datasets, params: Any, dtype: Any, run: Any) -> Any:
        results: list[Any] = [None] * (datasets.count if datasets.ragged else 0)
        for group in datasets.groups(self.traced.program.pointwise, dtype):
            program, consts, _ = self.traced_for(group.width, dtype)
            arguments = (
                list(group.points.values()),
                rows_of(params, group, datasets.shape, dtype),
                consts,
            )
            values = run(
                centred_values if self.centred else _Evaluate(program),
                arguments,
                group.count,
                group.width * dtype.itemsize,
            )
            if group.rows is None:
                return values[:, : datasets.longest].reshape(*datasets.shape, datasets.longest)
            for row, curve in zip(group.rows, values, strict=True):
                results[row] = curve[: datasets.lengths[row]]
        return results

    def traced_for(self, length: int, dtype: Any) -> Traced:
        """The program for datasets of a length, in the present precision."""
        kept = self.traced
        if self.changed:
            raise RuntimeError(_CHANGED)
        if self.carried is not None and self.carried != tuple(map(np.shape, kept.consts)):
            raise ValueError(
                "the model closes over a value that vmap or scan has stacked: use this fit "
                "inside that transformation"
            )
        if dtype == self.dtype and (kept.program.pointwise or length == self.length):
            return kept
        if self.carried and not is_traced(kept.consts):
            raise ValueError(
                "this model closed over traced values, so outside that trace it cannot be run on "
                "another length or in another precision"
            )
        # The function must be traced again, which is right only if it still is what it was.
        with precision(self.dtype):
            now = self.formula.trace(self.length)
        if not _same(now, kept):
            raise RuntimeError(_CHANGED)
        return self.formula.trace(length)


def _same(one: Traced, other: Traced) -> bool:
    pairs = zip(one.consts, other.consts, strict=False)
    return one.program == other.program and all(
        a is b if is_traced(a, b) else np.array_equal(a, b, equal_nan=True) for a, b in pairs
    )


def _revive(
    formula: Formula, expected: str, consts: tuple, length: int, dtype: Any, centred: bool
) -> FittedCurve:
    with precision(dtype):
        traced = formula.trace(length)
    if all(isinstance(term.source, str) for term in formula.terms):
        # Text cannot have changed, though another version of JAX may make other operations of it.
        return FittedCurve(formula, traced, length, dtype, centred)
    if traced.program.digest() != expected:
        return FittedCurve(formula, traced, length, dtype, centred, changed=True)
    return FittedCurve(formula, traced._replace(consts=consts), length, dtype, centred)
