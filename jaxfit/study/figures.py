"""What a study reports of one scenario."""

from typing import Any

import numpy as np

from jaxfit.solver.status import Status


def summarise(
    truth: float, estimates: np.ndarray, ends: np.ndarray, status: np.ndarray
) -> dict[str, Any]:
    """The figures of one parameter, over the fits that are ok, with their Monte Carlo errors."""
    ok = status <= Status.AT_BOUND
    estimates, (lower, upper) = estimates[ok], ends[:, ok]
    covered = ((lower <= truth) & (truth <= upper))[~np.isnan(lower) & ~np.isnan(upper)]
    with np.errstate(invalid="ignore", over="ignore"):
        bias, bias_error = _mean(estimates - truth)
        mse, mse_error = _mean((estimates - truth) ** 2)
        coverage, coverage_error = _mean(covered)
        median = np.median(estimates) if ok.any() else np.nan
    shares = np.bincount(status, minlength=len(Status)) / len(status)
    return {
        "truth": truth,
        "mean": truth + bias,
        "median": median,
        "bias": bias,
        "mse": mse,
        "coverage": coverage,
        "bias_mcse": bias_error,
        "mse_mcse": mse_error,
        "coverage_mcse": coverage_error,
        "replicates": len(status),
        "n_ok": len(estimates),
        "n_intervals": len(covered),
        **{f"share_{kind.name.lower()}": shares[kind] for kind in Status},
    }


def _mean(values: np.ndarray) -> tuple[float, float]:
    if len(values) < 2:
        return (float(values[0]) if len(values) else np.nan), np.nan
    return values.mean(), values.std(ddof=1) / np.sqrt(len(values))
