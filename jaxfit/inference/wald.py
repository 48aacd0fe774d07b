"""Wald intervals."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxfit.inputs.arrays import namespace

# Under a trace, t quantiles come from a table up to here, and from their expansion beyond.
_TABLE = 1000


def wald_intervals(
    values: Any, stderr: Any, positive: np.ndarray, level: float, dof: Any | None
) -> tuple[Any, Any]:
    """Lower and upper ends, from Student's t if there are degrees of freedom, else the normal.

    The interval of a positive parameter is symmetric on the log scale.
    """
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}")
    xp = namespace(values)
    reach = xp.asarray(_quantile((1 + level) / 2, dof), values.dtype)[..., None] * stderr
    with np.errstate(all="ignore"):
        factor = xp.exp(xp.where(reach == 0, 0, reach / values))
        return (
            xp.where(positive, values / factor, values - reach),
            xp.where(positive, values * factor, values + reach),
        )


def _quantile(probability: float, dof: Any | None) -> Any:
    from scipy.special import stdtrit  # Imported late: it takes longer than all of jaxfit.

    if dof is None:
        return stdtrit(np.inf, probability)
    if namespace(dof) is np:
        distinct, which = np.unique(dof, return_inverse=True)
        return stdtrit(distinct.astype(float), probability)[which].reshape(np.shape(dof))
    table = jnp.asarray(stdtrit(np.arange(_TABLE + 1), probability))
    dof = dof.astype(table.dtype)
    z = ndtri(probability)
    far = z + (z**3 + z) / (4 * dof) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * dof**2)
    return jnp.where(dof <= _TABLE, table[jnp.clip(dof, 0, _TABLE).astype(int)], far)
