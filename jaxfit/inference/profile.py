"""Profile-likelihood intervals for a batch: each end that is walked is one more row of work."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.rows import Rows
from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision
from jaxfit.inference.calibration import calibrate, dispersion_powers, has_own_bias
from jaxfit.inference.probe import Probe, Probed
from jaxfit.inference.source import BLOCK, Source
from jaxfit.inference.targets import Target, linked_parameters, logarithm
from jaxfit.inference.wald import critical_value
from jaxfit.inference.walk import ProfileEnd, Reach
from jaxfit.solver.status import Status

# An end that lies this far away on a log scale is open.
_FAR_LOG = 30.0
_FEW_STEPS, _STEPS = 6, 40
# Probing the ends of this many numbers is as much work as a fit.
_NUMBERS_TO_A_FIT = 4
_UNLINK: dict[str, Any] = {"identity": np.asarray, "log": np.exp, "inverse": np.reciprocal}


def likelihood_ends(
    source: Source, target: Target | None, level: float, method: Callable
) -> tuple[Any, Any]:
    """The intervals of a target or of the parameters, by `profile_ends` or `calibrated_ends`."""
    size = target.size if target else len(source.kind.layout.names)
    if not source.datasets.count * size:
        ends = np.zeros((source.datasets.count, size, 2), source.dtype)
    elif target is None:
        ends = _of_parameters(source, level, method)
    else:
        target.check_smooth()
        logs = target.positive and source.kind.sample is not None
        ends = method(source, logarithm(target) if logs else target, level, logs)
        with np.errstate(over="ignore"):
            ends = np.exp(ends) if logs else ends + 0.0
    return source.unflatten(ends[..., 0]), source.unflatten(ends[..., 1])


def profile_ladder(source: Source, levels: np.ndarray) -> np.ndarray:
    """The profile ends of a lone fit's parameters, of shape (levels, parameters, 2)."""
    rows = np.zeros(len(levels), int)
    estimates = source.estimates.map(lambda array: array[rows])
    copies = replace(source, shape=rows.shape, estimates=estimates, datasets=source.repeated(rows))
    return _of_parameters(copies, levels, profile_ends)


def _of_parameters(source: Source, level: Any, method: Callable) -> np.ndarray:
    """Each is walked on the scale on which the solver moves it, so that it can reach its limits."""
    kind, free = source.kind, list(source.kind.layout.free)
    domains = kind.sample.setting.structure.domains if kind.sample else {}
    links = [
        domains[name].solver_link if name in domains else "identity" for name in kind.layout.names
    ]
    linked = method(source, linked_parameters(links, free), level, np.array(links)[free] == "log")

    ends = np.repeat(source.estimates.values[..., None], 2, axis=-1)
    bounds = source.constants.get("lower", -np.inf), source.constants.get("upper", np.inf)
    with np.errstate(divide="ignore", over="ignore"):
        for index, slot in enumerate(free):
            own = _UNLINK[links[slot]](linked[:, index] + 0.0)
            ends[:, slot] = own[:, ::-1] if links[slot] == "inverse" else own
    for side, bound in enumerate(bounds):
        # An end on a bound is that bound, to the last digit.
        on_bound = np.isclose(
            ends[:, free, side], bound, rtol=1e3 * np.finfo(source.dtype).eps, atol=0
        )
        ends[:, free, side] = np.where(on_bound, bound, np.clip(ends[:, free, side], *bounds))
    return ends


def profile_ends(source: Source, target: Target, level: float, logs: Any) -> np.ndarray:
    """Profile ends, of shape (datasets, numbers, 2). `logs` marks numbers that are logarithms."""
    if not source.kind.is_likelihood:
        raise ValueError(
            "a profile needs a likelihood, and this method or loss has none. Use fit.bootstrap()."
        )
    found, count = source.estimates, len(source.estimates.status)
    critical = critical_value(level, source.kind.degrees_of_freedom(found.statistics))
    values, cov = map(source.unflatten, (found.values, found.cov))
    errors = target.errors(values, cov).reshape(count, target.size, 1)
    errors = np.where(source.found[:, None, None], errors, np.nan)
    ends = np.full((count, target.size, 2), np.nan, source.dtype)
    _walk(source, target, Probed(ends, np.reshape(critical, (-1, 1, 1)), errors), logs, True)
    return ends


def calibrated_ends(
    source: Source, target: Target, level: float, logs: Any, wanted: np.ndarray
) -> np.ndarray:
    """Profile ends at calibrated critical values, of shape (datasets, numbers, 2).

    Only those that `wanted` marks, in shape (datasets, numbers or 1), are sure to be sought. An end
    is walked only where normal theory is off, and guessed where the walk fails.
    """
    probed = probe(source, target, level, np.asarray(wanted.any(axis=1)))
    # What the data leave undetermined has no interval to look for.
    unidentified = (source.estimates.status == Status.UNIDENTIFIED)[:, None, None]
    wanted = wanted[..., None] & ~(unidentified & np.isnan(probed.error))
    guesses = _walk(source, target, probed, logs, wanted)
    return np.where(np.isnan(probed.end) & source.found[:, None, None], guesses, probed.end)


def probe(source: Source, target: Target, level: float, rows: np.ndarray) -> Probed:
    """The ends that need no walk, and the critical values of all, for the marked `rows`."""
    kind, found, free = source.kind, source.estimates, list(source.kind.layout.free)
    powers, sandwich = dispersion_powers(kind), bool(kind.noise and kind.noise.stderr == "sandwich")
    calibration, shape = calibrate(source, level), (len(rows), target.size, 2)
    probed = Probed(*(np.full(shape, np.nan, source.dtype) for _ in Probed._fields))
    probed.critical[:] = calibration.table[:, 0, -1, None, None]
    if len(chosen := np.flatnonzero(rows & source.found)):
        program, consts, _ = target.traced(kind.layout, source.dtype)
        parts = _each_row(
            source,
            chosen,
            lambda job: Probe(
                job.spec,
                kind.layout.anonymous,
                program,
                powers,
                sandwich,
                has_own_bias(kind),
            ),
            jax.tree.map(
                lambda array: array[chosen],
                (found.cov[:, free][:, :, free], calibration, _inputs(source, target)),
            ),
            consts,
            turns=-(-target.size // _NUMBERS_TO_A_FIT),
        )
        for whole, part in zip(probed, parts, strict=True):
            whole[chosen] = part
    return probed


def _walk(source: Source, target: Target, known: Probed, logs: Any, wanted: Any) -> np.ndarray:
    """Fill in the `known` ends that are NaN and `wanted`. Returns guesses for any that stay NaN."""
    ends, guesses, layout = known.end, np.full_like(known.end, np.nan), source.kind.layout.anonymous
    side = np.array([-1, 1]) * np.where(known.critical < 0, -1, 1)
    farthest = np.where(logs, _FAR_LOG, np.inf)[..., None]
    inputs = [array[..., None] for array in _inputs(source, target)]

    def walk(source: Source, rows: np.ndarray, steps: int, careful: bool, attained: bool) -> None:
        index = np.nonzero(rows[:, None, None] & wanted & np.isnan(ends))
        if not len(index[0]):
            return
        program, consts, _ = target.traced(layout, source.dtype)
        reach = Reach(side, np.abs(known.critical), known.error, farthest, steps)
        ends[index], guesses[index] = _each_row(
            source,
            index[0],
            lambda job: ProfileEnd(job.spec, layout, program, careful, attained),
            jax.tree.map(lambda a: np.broadcast_to(a, ends.shape)[index], (reach, inputs)),
            consts,
            weight=32 if careful else 4,
        ).T

    # A tile waits for its slowest walk, so the few long ones are taken again among themselves.
    waiting = source.found & (wanted & np.isnan(ends)).any(axis=(1, 2))
    regular = waiting.copy()
    regular[waiting] = ~_ill_conditioned(source, np.flatnonzero(waiting))
    walk(source, regular, _FEW_STEPS, careful=False, attained=True)
    walk(source, regular, _STEPS, careful=False, attained=True)
    walk(source, waiting, 2 * _STEPS, careful=True, attained=True)
    walk(*_without_optimum(source), _STEPS, careful=False, attained=False)
    return guesses


def _without_optimum(source: Source) -> tuple[Source, np.ndarray]:
    """The fits whose likelihood has no maximum but may have a limit, as that of no failures has.

    Those of a family come without their estimates, so that the ascent to the limit starts anew.
    """
    kind, found = source.kind, source.estimates
    rows = found.status == Status.NO_OPTIMUM
    if kind.curve or (kind.sample and kind.sample.setting.structure.family.threshold):
        return source, np.zeros_like(rows)
    if dispersion_powers(kind) is not None:
        # Without failures nothing is known of a dispersion, and so next to nothing of the rest.
        rows &= np.abs(found.statistics["loglik"]) > 1e-3
    if kind.sample and rows.any():
        values = found.values.copy()
        values[:, list(kind.layout.free)] = np.nan
        source = replace(source, estimates=found._replace(values=values))
    return source, rows


def _inputs(source: Source, target: Target) -> list[np.ndarray]:
    """Those of a target, of shape (datasets, numbers)."""
    shape = (*source.shape, target.size)
    return [np.broadcast_to(a, shape).reshape(-1, target.size) for a in target.inputs.values()]


def _ill_conditioned(source: Source, rows: np.ndarray) -> np.ndarray:
    """Which of some fits the unfactored curvature would lose too many digits on."""
    free, found = list(source.kind.layout.free), source.estimates
    errors, cov = found.stderr[rows][:, free], found.cov[rows][:, free][:, :, free]
    with np.errstate(all="ignore"):
        correlation = cov / errors[:, None] / errors[..., None]
    correlation = np.where(np.isfinite(correlation), correlation, np.eye(len(free)))
    weak = np.linalg.eigvalsh(correlation)[:, 0] < np.finfo(source.dtype).eps ** 0.4
    return weak | (found.status[rows] == Status.UNIDENTIFIED)


def _each_row(
    source: Source,
    rows: np.ndarray,
    make: Callable[[Job], Callable],
    arguments: tuple,
    consts: tuple,
    **cost: Any,
) -> Any:
    """The results of `make(job)(dataset, *arguments, consts)` for some rows, a block at a time.

    Each of the `arguments` has an element for each of the rows. The `cost` is for `map_rows`.
    """
    blocks = min(-(-len(rows) * source.datasets.longest // BLOCK), len(rows))
    places, parts = [], []
    for block in np.array_split(np.arange(len(rows)), blocks):
        call = source.call(rows[block], source.repeated(rows[block]))
        with precision(source.dtype):
            for group, job in call.jobs(source.dtype):
                chosen = block if group.rows is None else block[group.rows]
                own = jax.tree.map(lambda a, at=chosen: Rows(a[at], dtype=source.dtype), arguments)
                work = job.count, job.row_bytes
                parts.append(map_rows(make(job), (job.data, *own, consts), *work, **cost))
                places.append(chosen)
    order = np.argsort(np.concatenate(places))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *parts)
