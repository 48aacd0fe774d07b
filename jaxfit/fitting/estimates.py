"""The estimates of a batch, as the user sees them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.parameters import Parameters
from jaxfit.solver.state import Report, State
from jaxfit.solver.status import Status


class Estimates(NamedTuple):
    """Arrays with the batch's axes first. Fixed parameters have their places."""

    values: Any
    stderr: Any
    cov: Any
    status: Any
    iterations: Any
    statistics: dict[str, Any]

    def map(self, function: Callable[[Any], Any]) -> "Estimates":
        """As `jax.tree.map`, in a quarter of the time."""
        parts: list[Any] = [function(array) for array in self[:-1]]
        parts.append({name: function(array) for name, array in self.statistics.items()})
        return Estimates(*parts)


def collect(
    parts: Sequence[tuple[Any, State, Report]],
    shape: tuple[int, ...],
    parameters: Parameters,
) -> Estimates:
    """Join the solutions of a batch's groups, each with its rows, and blank non-results.

    The arrays of a lone dataset need no axis for the batch.
    """
    state, report = parts[0][1:]
    xp = namespace(state.status)
    if len(parts) > 1:
        order = np.argsort(np.concatenate([part[0] for part in parts]))
        state, report = jax.tree.map(
            lambda *arrays: xp.concatenate(arrays)[order], *(part[1:] for part in parts)
        )
    statistics = {name: array for name, array in report.items() if name not in ("stderr", "cov")}
    values = statistics.pop("params")
    found = Estimates(
        values, report["stderr"], report["cov"], state.status, state.iterations, statistics
    )
    if xp is not np or any_failed(state.status):
        found = _blank(found, state, xp)
    found.statistics["is_noise"] = state.noise
    if state.status.shape != shape:
        found = found.map(lambda array: array.reshape(shape + array.shape[state.status.ndim :]))
    return _with_fixed(found, parameters, xp) if parameters.layout.fixed else found


def any_failed(status: np.ndarray) -> bool:
    """Whether some fit is not ok."""
    return int(status.max() if status.ndim else status) > Status.AT_BOUND


def _blank(found: Estimates, state: State, xp: Any) -> Estimates:
    def blank(array: Any, rows: Any) -> Any:
        if xp is not np:
            return xp.where(rows.reshape(-1, *[1] * (array.ndim - 1)), np.nan, array)
        array[rows] = np.nan
        return array

    failed = (state.status > Status.UNIDENTIFIED) | state.noise
    # Start values never come back as a result.
    unmoved = (state.params == state.origin).all(axis=-1) & xp.isnan(found.stderr).all(axis=-1)
    empty = (
        (state.iterations == 0)
        | (state.status >= Status.TOO_FEW_POINTS)
        | ~xp.isfinite(state.params).all(axis=-1)
    )
    empty = (empty | unmoved) & (state.status > Status.AT_BOUND)
    statistics = {
        name: array if name == "n_obs" else blank(array, empty)
        for name, array in found.statistics.items()
    }
    # Where the data were mere noise, a parameter may have been given up before it moved.
    left = state.noise[..., None] & (state.params == state.origin)
    values = found.values
    values = xp.where(left, np.nan, values) if left.shape == values.shape else values
    return found._replace(
        values=blank(values, empty),
        stderr=blank(found.stderr, failed),
        cov=blank(found.cov, failed),
        statistics=statistics,
    )


def _with_fixed(found: Estimates, parameters: Parameters, xp: Any) -> Estimates:
    order, size = parameters.layout.order, len(parameters.layout.free)
    is_fixed, free = order >= size, np.minimum(order, size - 1)
    fixed = parameters.fixed[..., np.maximum(order - size, 0)].astype(found.values.dtype)
    cov = xp.where(is_fixed | is_fixed[:, None], 0, found.cov[..., free[:, None], free])
    unfit = found.status[..., None] >= Status.TOO_FEW_POINTS.value
    return found._replace(
        values=xp.where(unfit, np.nan, xp.where(is_fixed, fixed, found.values[..., free])),
        stderr=xp.where(unfit, np.nan, xp.where(is_fixed, 0, found.stderr[..., free])),
        cov=xp.where(unfit[..., None], np.nan, cov),
    )
