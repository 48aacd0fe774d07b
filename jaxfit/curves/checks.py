"""Signs that an optimum may be only a local one."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxfit.curves.outline import Outline
from jaxfit.curves.structure import Structure
from jaxfit.solver.linalg import epsilon
from jaxfit.solver.sums import sums

# Standard deviations of the correlation between neighbouring residuals. A false alarm costs a
# search, which is as much as a hundred fits.
_ALARM = 2.8
# Noise alone lets a flexible curve explain up to about half this many variances.
_CLEAR_SIGNAL = 60
# With fewer spare points than this, a pattern would not show.
_FEW_POINTS = 12


def residual_pattern(outline: Outline, residuals: Array, size: int) -> tuple[Array, Array, Array]:
    """(whether the residuals may not be noise, whether the signal is weak, the share left over)."""
    ordered, weights = outline.sort(residuals), outline.root**2
    lagged = ordered * jnp.pad(ordered[1:], (0, 1))
    mean, squares, product, weight, first, second = sums(
        [
            residuals,
            residuals**2,
            lagged,
            weights,
            weights * outline.centred,
            weights * outline.centred**2,
        ]
    )
    count, spread = outline.count, second - first**2 / weight
    # A quantile's residuals are not centred on zero.
    offset = mean**2 / count
    correlation = (product - offset) / (squares - offset)
    # Fitting makes neighbours' residuals a little less alike, which is no pattern.
    calm = (correlation * jnp.sqrt(count) < _ALARM) & (
        (correlation + size / count) * jnp.sqrt(count) > -2 * _ALARM
    )
    exact = squares <= 1e4 * count * epsilon(squares.dtype) ** 2
    patterned = ~exact & (~calm | (count - size < _FEW_POINTS))
    return (
        patterned,
        (spread - squares) * (count - size) < _CLEAR_SIGNAL * squares,
        squares / spread,
    )


def aliased(outline: Outline, structure: Structure, params: Sequence[Array] | Array) -> Array:
    """Whether some wave turns by more than half a cycle between every two neighbouring points."""
    curve, found = outline.curve, jnp.zeros((), bool)
    if not structure.angles or len(curve.inputs) > 1:
        return found
    merged = structure.layout.merge(params, curve.data.fixed)
    apart = outline.used & (outline.neighbours(outline.x, 1) != outline.x)
    for angle in structure.program.bind(curve.inputs, curve.data.consts, structure.angles)(merged):
        if angle.shape == outline.x.shape:
            least, _ = outline.span_of(jnp.abs(outline.neighbours(angle, 1) - angle), apart)
            found = found | ((least > jnp.pi) & apart.any())
    return found
