"""A kernel estimate of a sample's density."""

from typing import Any

import numpy as np

from jaxfit.distributions.observations import Points, given_ends
from jaxfit.inputs.dataset import present
from jaxfit.inputs.options import choose

# In one dimension, either rule's bandwidth is (factor * n) ** -0.2 standard deviations.
_RULES = {"scott": 1, "silverman": 0.75}


def kernel_density(points: Points, bandwidth: Any) -> Any:
    """scipy's `gaussian_kde`, for one dataset whose weights are counts."""
    from scipy.stats import gaussian_kde  # Imported late: it takes longer than all of jaxfit.

    used, (lower, upper) = present(points), given_ends(points)
    if np.any(used & (lower < upper)):
        raise ValueError("kde needs a sample with no censoring: see empirical()")
    counts = np.broadcast_to(points.get("weights", 1), used.shape)[used]
    n = counts.sum()
    if isinstance(bandwidth, str | None):
        bandwidth = (_RULES[choose("bandwidth", bandwidth or "scott", _RULES)] * n) ** -0.2
    if not 0 < float(bandwidth) < np.inf:
        raise ValueError(f"bandwidth must be positive and finite, not {bandwidth!r}")
    # scipy takes weights for reliabilities, so its variance has another divisor than n - 1.
    correction = np.sqrt((n - counts @ counts / n) / (n - 1))
    return gaussian_kde(lower[used], float(bandwidth) * correction, counts)
