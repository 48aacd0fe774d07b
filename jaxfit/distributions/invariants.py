"""Finding which moments of a family stay the same when only some of its parameters vary."""

from functools import lru_cache, partial

import numpy as np

from jaxfit.batch.elementwise import map_elements
from jaxfit.distributions.domains import TRIALS, Domain
from jaxfit.distributions.family import Family
from jaxfit.distributions.properties import moments

_PAIRS = 32
# Above the error of moments that are found by quadrature.
_TOLERANCE = 1e-5


@lru_cache(maxsize=128)
def constant_moments(family: Family, free: tuple[bool, ...]) -> tuple[bool, ...]:
    """For the mean, sd, skewness and kurtosis, whether the `free` parameters leave it unchanged.

    It compares pairs of members of the family that differ in just those parameters.
    """
    shares = np.random.default_rng(0).random((len(free), 2, _PAIRS))
    natives = (
        domain.native(_scattered(domain, both if varies else both[:1]))
        for domain, varies, both in zip(family.domains, free, shares, strict=True)
    )
    found = np.array(map_elements(partial(moments, family), *natives))
    with np.errstate(all="ignore"):
        found[1] = np.sqrt(found[1])
        change = np.abs(found[:, 0] - found[:, 1])
        change[:2] /= found[1].min(axis=0)
    exists = np.isfinite(change) & np.isfinite(found[1]).all(axis=0)
    # A majority decides, since the quadrature loses digits for a few extreme members.
    same = (exists & (change < _TOLERANCE)).sum(axis=1)
    return tuple((2 * same > exists.sum(axis=1)).tolist())


def _scattered(domain: Domain, shares: np.ndarray) -> np.ndarray:
    """Moderate values in a parameter's range, from uniform numbers."""
    if domain == TRIALS:
        return np.ceil(1 + 20 * shares)
    if domain.high < np.inf:
        return 0.1 + 0.8 * shares
    return 4 * shares - 2 if domain.low < 0 else 0.2 * 100**shares
