"""Telling that a dataset is its model's baseline and noise, with nothing else to fit.

The baseline is what the model can be whatever its nonlinear parameters are: under a peak, the
constant. Data that do not stand out from it say nothing of those parameters. A descent would follow
a spike or a slope of the noise for hundreds of iterations, and a search would find another.
"""

from builtins import object as Setting  # PORT
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import barrier, epsilon
from jaxfit.arrays.linalg import norm, orthogonalize, reciprocal
from jaxfit.arrays.sums import greatest, maxima, sums, total
from jaxfit.curves.curve import Curve
from jaxfit.curves.outline import Outline
from jaxfit.curves.structure import MOVES_VALUES, SUMS

# With fewer points, in all or for each nonlinear parameter, a curve could pass for noise.
_FEWEST_POINTS = 32
_POINTS_PER_PARAMETER = 10
# These are set so that normal noise fails one of the tests once or twice in a hundred times.
_GAIN = 18
"""The variances that a fit may explain."""
_STRETCH = 12
"""Those that a step up or down for some stretch may explain, beyond the most that is usual."""
_ALARM = 3.2
"""The standard deviations allowed to the likeness of neighbours, and to the weight of the tails."""
# One rate has too little choice to find much in noise, so a sound fit's errors mean what they say.
# It is given up only if it explains less than two standard errors.
_GAIN_OF_ONE = 4
# What these make of x rises and falls a few times only. A wave or a sawtooth can look like noise.
_GENTLE = MOVES_VALUES | SUMS | {
    *("input", "mul", "div", "integer_pow", "pow", "square", "sqrt", "rsqrt", "abs", "max", "min"),
    *("exp", "expm1", "log", "log1p", "log_size", "tanh", "logistic", "atan", "erf", "erfc"),
    *("lt", "le", "gt", "ge", "select_n"),
}  # fmt: skip


@lru_cache(maxsize=128)
def shows_along_x(setting: Setting) -> bool:
    """Whether any signal that a model could fit would show as a stretch of high or low values."""
    program = setting.program
    used = {node.op for index, node in enumerate(program.nodes) if program.inputs_of(index)}
    # The one built-in with a derivative of its own is a peak.
    known = {"custom_jvp_call", "pick"} if setting.builtin else set()
    return program.pointwise and len(setting.predictors) == 1 and used - known <= _GENTLE


def only_noise(curve: Curve, params: Array, sound: Array) -> Array:
    """Whether neither this fit nor any stretch of the data stands out from the baseline."""
    outline, nonlinear = Outline(curve), len(curve.setting.structure.nonlinear)
    left, count = _beyond_baseline(outline, params), outline.count
    residuals = curve.keep(outline.root * (curve.values(params) - outline.y))
    before, after = sums([left**2, residuals**2])
    gain = (before - after) / after * (count - len(params))
    enough = count >= max(_FEWEST_POINTS, _POINTS_PER_PARAMETER * nonlinear)
    inexact = before > 1e4 * count * epsilon() ** 2
    # A fit that is worse than the baseline has more descending to do.
    slight = (gain > -0.1) & (gain < jnp.where(sound & (nonlinear == 1), _GAIN_OF_ONE, _GAIN))
    return enough & inexact & slight & _is_white(outline, left)


def _beyond_baseline(outline: Outline, params: Array) -> Array:
    """The weighted residuals of the best baseline. NaN if the model has none."""
    curve = outline.curve
    linear = np.array(curve.setting.structure.linear, int)

    def parts(point: Array) -> Array:
        """What each linear parameter multiplies, and the model without them."""
        offset, columns = curve.slopes(
            lambda values: curve.values(point.at[linear].set(jnp.stack(values))),
            jnp.zeros(len(linear), point.dtype),
        )
        return curve.keep(outline.root * jnp.stack([*columns, offset]))

    def stays(one: Array, other: Array) -> Array:
        return greatest(jnp.abs(one - other)) <= 8 * epsilon() * greatest(jnp.abs(one))

    here, there = lax.map(parts, jnp.stack([params, jnp.where(params == 0, 1, 1.37 * params)]))
    # In low + (high - low) * step, neither column stays but their sum does.
    here, there = (jnp.vstack([total(rows[:-1], 0), rows]) for rows in (here, there))
    kept = stays(here, there)
    columns = jnp.where(kept[:-1, None], here[:-1], 0)
    target = jnp.where(kept[-1], outline.root * outline.y - here[-1], jnp.nan)
    rows = jnp.vstack([columns * reciprocal(norm(columns))[:, None], target])
    return barrier(orthogonalize(rows, len(columns))[0][-1])


def _is_white(outline: Outline, residuals: Array) -> Array:
    """Whether they are as normal noise is: unlike their neighbours, and level in every stretch."""
    residuals, root, count = outline.sort(residuals), outline.sort(outline.root), outline.count
    sizes, squares, lagged, mean, weight = sums(
        [
            jnp.abs(residuals),
            residuals**2,
            residuals * jnp.roll(residuals, 1),
            root * residuals,
            root**2,
        ]
    )
    # A few tall peaks would swell the root mean square, and hide behind it.
    noise = sizes / count * (np.pi / 2) ** 0.5
    tails = (1 - noise / jnp.sqrt(squares / count)) / 0.27
    calm = jnp.maximum(jnp.abs(lagged) / squares, tails) * jnp.sqrt(count) < _ALARM
    centred = mean**2 < 1e-4 * weight * noise**2

    def widen(state: tuple, width: Array) -> tuple[tuple, Array]:
        totals, weights = state
        variance = weights * jnp.where(centred, 1 - weights / weight, 1)
        scores = jnp.where(weights < 0.75 * weight, totals**2 * reciprocal(variance), 0)
        # The narrower the stretches, the more there are for chance to choose from.
        usual = 2 * jnp.log(jnp.maximum(count / width, 2))
        level = maxima([scores])[0] < (usual + _STRETCH) * noise**2
        return tuple(part + jnp.roll(part, width) for part in state), level

    widths = 1 << jnp.arange((len(residuals) - 1).bit_length())
    return calm & lax.scan(widen, (root * residuals, root**2), widths)[1].all()
