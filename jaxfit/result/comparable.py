"""Whether the likelihoods of some fits can be held against each other."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfit.distributions.observations import HIGH, LOW, given_ends
from jaxfit.inputs.dataset import present
from jaxfit.inputs.ragged import Ragged
from jaxfit.result.base import Estimated
from jaxfit.solver.status import Status


def check_likelihoods(fits: Mapping[str, Estimated]) -> None:
    """Refuse a fit that maximises no likelihood."""
    for name, fit in fits.items():
        if not fit._kind.is_likelihood:
            raise ValueError(f"{name} does not maximise a likelihood, so it cannot be compared")
        if fit._kind.tuning and fit._kind.tuning.penalised:
            raise ValueError(
                f"{name} has a penalty, so its likelihood is not at a maximum and cannot be "
                "compared. Fit it without one."
            )


def check_one_measure(discrete: Mapping[str, bool]) -> None:
    """Refuse a mix of probabilities and densities."""
    names = {flag: name for name, flag in reversed(list(discrete.items()))}
    if len(names) > 1:
        raise ValueError(
            f"{names[True]} gives probabilities and {names[False]} gives densities, which depend "
            "on the unit and cannot be ranked against them. To compare the two on counts, give "
            "Intervals(k - 0.5, k + 0.5)."
        )


def check_comparable(fits: Mapping[str, Estimated]) -> None:
    """Refuse fits that are not maxima of likelihoods of the same observations.

    Of a user's own likelihood, and of a fit that has dropped its data, only the size and the
    keys are known.
    """
    check_likelihoods(fits)
    _check_keys(fits)
    marks = {
        name: _marks(fit)
        for name, fit in fits.items()
        if fit._data and (fit._kind.curve or fit._kind.sample)
    }
    check_one_measure(
        {name: _counts(fits[name]) or not np.any(exact) for name, (_, exact) in marks.items()}
    )
    for figures in (
        {k: fit.n_obs for k, fit in fits.items()},
        {k: both[0] for k, both in marks.items()},
    ):
        names = list(figures)
        for name in names[1:]:
            one, other = fits[names[0]], fits[name]
            alike = one.shape == other.shape and np.all(
                np.isclose(figures[name], figures[names[0]], 1e-11, 0) | ~one.ok | ~other.ok
            )
            if not alike:
                raise ValueError(
                    f"{names[0]} and {name} were not fitted to the same observations. If a "
                    "covariate has missing values, drop those rows from both."
                )


def is_rankable(fit: Estimated) -> Any:
    """For each dataset, whether the likelihood is at its maximum or below a finite one."""
    status = fit._estimates.status
    # A descent on data that are only noise was given up wherever it had come to.
    reached = (status <= Status.UNIDENTIFIED) & ~fit._estimates.statistics["is_noise"]
    stopped = (status == Status.NO_OPTIMUM) | (status == Status.NOT_CONVERGED)
    return reached | (stopped & _is_bounded(fit)) if stopped.any() else reached


def _is_bounded(fit: Estimated) -> Any:
    """Whether the likelihood is known to be bounded, unless the model fits the data exactly."""
    sample = fit._kind.sample
    if sample is None:
        return fit._kind.curve is not None
    if _counts(fit) or fit._data is None:
        return _counts(fit)
    # A density grows without end if a threshold meets an exact value, or a spread shrinks onto it.
    # Neither can happen to a regression of the location alone on more such values than parameters.
    family, parts = sample.setting.structure.family, sample.setting.structure.parts
    regular = not (family.threshold or family.edge) and len(parts) <= 2
    shifts = regular and bool(parts[0].link) and not any(part.link for part in parts[1:])
    exact = _marks(fit)[1]
    return (exact == 0) | (shifts & (exact > fit.n_params))


def estimates_normal_noise(fit: Estimated) -> bool:
    """Whether the fit is by least squares, with one level of noise that it estimates."""
    if (sample := fit._kind.sample) is None:
        return fit._kind.estimates_noise
    structure, kinds = sample.setting.structure, sample.setting.kinds
    normal = structure.family.builtin and structure.family.name in ("normal", "lognormal")
    if not normal or kinds.censored or kinds.truncated:
        return False
    spread = structure.parts[1]
    return spread.columns == (None,) and spread.slots[0] in fit._kind.layout.free


def _check_keys(fits: Mapping[str, Estimated]) -> None:
    """Datasets are paired by their places, so any key that two fits have must agree."""
    seen: dict[Any, tuple[str, Any]] = {}
    for name, fit in fits.items():
        legend = fit._legend
        if not legend.labelled:
            continue
        for key, own in legend.key_indexes().items():
            if legend.keys is None and key not in legend.axes:
                continue
            first, values = seen.setdefault(key, (name, own))
            if not values.equals(own):
                raise ValueError(
                    f"{first} and {name} were not fitted to the same observations in the same "
                    f"order: they differ in {key!r}. Sort or transpose their data alike."
                )


def _counts(fit: Estimated) -> bool:
    sample = fit._kind.sample
    return sample.setting.structure.family.values.discrete if sample else fit._kind.counts


def _marks(fit: Estimated) -> tuple[Any, Any]:
    """For each dataset, a hash of its observations in any order, and how many are exact."""
    datasets = fit._datasets("a comparison")
    if datasets.ragged:
        owner = np.repeat(np.arange(datasets.count), datasets.lengths)
        points = {
            name: a.values
            if isinstance(a, Ragged)
            else np.broadcast_to(a, (datasets.count, 1))[owner, 0]
            for name, a in datasets.arrays.items()
        }
        hashes, exact = (np.bincount(owner, a, datasets.count) for a in _mark(points, owner.shape))
        return hashes, exact
    hashes, exact = _mark(datasets.arrays, (*datasets.shape, datasets.longest))
    return hashes.sum(axis=-1), np.broadcast_to(exact, hashes.shape).sum(axis=-1)


def _mark(points: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Those of each observation."""
    is_curve = "y" in points
    lower, upper = (points["y"],) * 2 if is_curve else given_ends(points)
    weights = present(points) * (1 if is_curve else np.nan_to_num(points.get("weights", 1)))
    mixed = np.zeros(shape, np.uint64)
    for end in (lower, upper, points.get(LOW, -np.inf), points.get(HIGH, np.inf)):
        mixed ^= np.asarray(np.asarray(end, float) + 0.0).view(np.uint64)
        mixed = (mixed ^ (mixed >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return weights * (mixed / 2.0**64), (lower == upper) * weights
