"""Critical values for the profile, calibrated for small samples.

The signed root of twice the drop in the log-likelihood is standard normal only in large samples.
Where a dispersion is estimated, its distribution is taken to be the one that it has in a normal
linear model with as many observations and parameters. There it is known exactly, and depends on
the quantity only through its correlation with the estimated dispersion: Student's t gives it for a
coefficient, chi-square for the standard deviation, and the noncentral t for a quantile.

Where the density jumps at an end of the support, the likelihood falls from there as an exponential
does, and twice its drop has two degrees of freedom and not one. And where the likelihood is a
probability, no value that gives the data a chance of 1 - level is ruled out: the rule of three.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxfit.distributions.observations import Points, given_ends
from jaxfit.fitting.kind import Kind
from jaxfit.inference.source import Source
from jaxfit.inference.wald import critical_value
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import present
from jaxfit.inputs.mapping import map_datasets

# The correlations at which the normal model is solved. A polynomial through them gives the rest.
_NODES = np.sin(np.pi * np.arange(-4, 5) / 8)
# Beyond this the calibration is under 0.1%, and scipy's noncentral t grows slow and then fails.
_LARGEST = 1e6


class Calibration(NamedTuple):
    """The critical values of one dataset, or with a first axis those of several."""

    table: Any
    """The coefficients of three polynomials in the correlation. For the upper end they give the
    critical root, and where the end lies in the normal model: so many standard errors along the
    quantity at a constant dispersion, and so many along the dispersion. The lower end is the upper
    end of the negated quantity."""
    bias: Any
    """Likewise, the shift of the root that the nuisance parameters cause in the normal model."""
    irregular: Any
    """The share by which a second degree of freedom raises the square of the critical root."""


def dispersion_powers(kind: Kind) -> tuple[float, ...] | None:
    """The power of each free parameter in the product that measures the dispersion.

    They are all zero if the model may have a dispersion but does not say which. None means that
    it has none to estimate. That of a curve is no parameter, and Student's t allows for it.
    """
    names = [kind.layout.names[slot] for slot in kind.layout.free]
    unknown = (0.0,) * len(names) if len(names) > 1 else None
    if kind.sample is None:
        return None if kind.curve else unknown
    structure = kind.sample.setting.structure
    family = structure.family
    if family.dispersion is None:
        return None if family.values.discrete else unknown
    powers = tuple(float(family.dispersion.get(name, 0)) for name in names)
    if any(powers):
        return powers
    parts = (structure.parts[family.names.index(name)] for name in family.dispersion)
    return unknown if any(part.link for part in parts) else None


def has_own_bias(kind: Kind) -> bool:
    """Whether to put the model's own shift by the nuisance parameters in place of the normal's.

    It grows with the number of coefficients. Cox and Reid's formula gives it for those that place
    or scale a smooth density, and has the wrong sign for those of counts.
    """
    if kind.sample is None:
        return False
    setting = kind.sample.setting
    smooth = not (setting.structure.family.values.discrete or setting.has_corners)
    return setting.structure.regressed and smooth


def calibrate(source: Source, level: float) -> Calibration:
    """The critical values of each dataset, for intervals at a confidence level."""
    kind, found = source.kind, source.estimates
    bias, at_edge = np.zeros((len(found.status), 4)), -2 * np.log1p(-level)
    count, has_density = _information(source)
    if (powers := dispersion_powers(kind)) is not None:
        table, bias = _with_dispersion(count, powers, level)
    else:
        # A sample that is censored throughout has no log-likelihood, but its limit is zero.
        reach = at_edge + 2 * np.nan_to_num(
            found.statistics["loglik"], posinf=np.inf, neginf=-np.inf
        )
        usual = critical_value(level, kind.degrees_of_freedom(found.statistics))
        critical = np.where(has_density | (reach < usual**2), usual, np.sqrt(np.abs(reach)))
        table = np.zeros((len(critical), 3, len(_NODES)))
        table[:, :2, -1] = critical[:, None]
    return Calibration(table, bias, has_density * (at_edge / critical_value(level, None) ** 2 - 1))


def _with_dispersion(
    count: np.ndarray, powers: tuple[float, ...], level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The table and the bias, for so many observations in each dataset."""
    others = len(powers) - 1
    count = np.clip(np.nan_to_num(count), 1, _LARGEST)
    # Sizes that agree to three digits share their solution.
    last_digit = 10 ** np.maximum(np.floor(np.log10(count)) - 2, 0)
    sizes, which = np.unique(np.round(count / last_digit) * last_digit, return_inverse=True)
    sizes = np.maximum(sizes, others + 1)[:, None]
    solved = _normal_model(sizes, sizes - others, (1 + level) / 2)
    if not any(powers):
        # The probe cannot follow a dispersion that it does not know.
        solved[:, 1], solved[:, 2] = solved[:, 0], 0
    bias = np.array([2, 0, others - 2, 0]) / np.sqrt(2 * sizes)
    return (solved @ np.linalg.inv(np.vander(_NODES)).T)[which], bias[which]


def _normal_model(n: np.ndarray, dof: np.ndarray, probability: float) -> np.ndarray:
    """The figures of `Calibration.table` at each node, for n observations and `dof` spare ones.

    In units of its standard error the quantity is `free` u + `tied` sigma, where u is a coefficient
    in its own standard errors and sigma is the standard deviation over its estimate.
    """
    from scipy.special import chdtri, nctdtrit  # Imported late: it takes longer than jaxfit.

    free, tied = np.sqrt(1 - _NODES**2), _NODES * np.sqrt(2 * n)
    end = tied * np.sqrt(n / chdtri(dof, np.where(tied > 0, probability, 1 - probability)))
    inner = slice(1, -1)
    quantile = nctdtrit(dof, tied[:, inner] / free[inner], probability)
    end[:, inner] = free[inner] * np.sqrt(n / dof) * quantile
    # The best fit with the quantity at that end has sigma = 1 / precision.
    length = n * free**2 + end**2
    root = np.sqrt((end * tied) ** 2 + 4 * n * free**2 * length)
    precision = (end * tied + root) / (2 * length)
    along = (end / precision - tied) * n / length
    deviance = n * (precision**2 - 1 - 2 * np.log(precision)) + (free * along) ** 2
    critical = np.sign(end - tied) * np.sqrt(deviance)
    return np.stack([critical, along / precision, -np.sqrt(2 * n) * np.log(precision)], axis=1)


def _information(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """The number of observations that tell of the dispersion, and whether any has a density."""
    kind, count = source.kind, source.estimates.statistics["n_obs"]
    discrete = kind.sample.setting.structure.family.values.discrete if kind.sample else kind.counts
    if kind.sample is None or not kind.sample.setting.kinds.censored:
        return count, np.full(len(count), not discrete)
    count, exact = map_datasets(_uncensored, source.datasets, np.zeros((*source.shape, 1)))
    return np.ravel(count), np.ravel(exact > 0) & (not discrete)


def _uncensored(points: Points, *_: Any) -> tuple[Any, Any]:
    """The observations with two finite ends, and those that are exact.

    One that is open below and one that is open above count as one with two ends.
    """
    lower, upper = given_ends(points)
    xp = namespace(lower)
    weights = xp.where(present(points), points.get("weights", 1), 0)
    left, right = lower == -np.inf, upper == np.inf
    parts = ~left & ~right, left & ~right, right & ~left, lower == upper
    closed, below, above, exact = (xp.where(part, weights, 0).sum() for part in parts)
    return closed + xp.minimum(below, above), exact
