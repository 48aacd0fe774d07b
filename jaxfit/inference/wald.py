"""Wald intervals."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxfit.batch.meshes import look_up, replicated
from jaxfit.inputs.arrays import namespace

# Under a trace, t quantiles come from a table up to here, and from their expansion beyond.
_TABLE = 1000


def wald_intervals(
    values: Any, stderr: Any, links: Sequence[str], level: float, dof: Any | None
) -> tuple[Any, Any]:
    """Lower and upper ends, from Student's t if there are degrees of freedom, else the normal.

    Each interval is symmetric under its link: "identity", "log" or "logit".
    """
    xp = namespace(values)
    reach = xp.asarray(critical_value(level, dof), values.dtype)[..., None] * stderr
    with np.errstate(all="ignore"):
        if set(links) == {"identity"}:
            return values - reach, values + reach
        # The log scale is the logit scale with the complement held at one.
        logit, plain = (np.array(links) == name for name in ("logit", "identity"))
        # What is not used must stay finite too, or it would spoil a gradient.
        inner, spread = xp.where(plain, 1, values), xp.where(plain, 0, reach)
        rest = xp.where(logit, 1 - inner, 1)
        factor = xp.exp(spread / xp.where(spread == 0, 1, inner * rest))
        base = logit * xp.minimum(inner, 1)
        return (
            xp.where(plain, values - reach, inner / (base + rest * factor)),
            xp.where(plain, values + reach, inner / (base + rest / factor)),
        )


def critical_value(level: float, dof: Any | None) -> Any:
    """The quantile of Student's t, or with no degrees of freedom of the normal."""
    from scipy.special import stdtrit  # Imported late: it takes longer than all of jaxfit.

    probability = (1 + level) / 2
    if dof is None:
        return stdtrit(np.inf, probability)
    if namespace(dof) is np:
        if np.size(dof) and np.min(dof) == np.max(dof):
            return np.broadcast_to(stdtrit(float(np.max(dof)), probability), np.shape(dof))
        distinct, which = np.unique(dof, return_inverse=True)
        return stdtrit(distinct.astype(float), probability)[which].reshape(np.shape(dof))
    table = jnp.asarray(stdtrit(np.arange(_TABLE + 1), probability))
    dof = replicated(dof).astype(table.dtype)
    z = ndtri(probability)
    far = z + (z**3 + z) / (4 * dof) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * dof**2)
    return jnp.where(dof <= _TABLE, look_up(table, jnp.clip(dof, 0, _TABLE).astype(int)), far)
