"""The check of normal theory's interval against the profile, at one pass over the data an end.

Normal theory says at which parameters an end of an interval lies. The objective and its gradient
there give the height of the profile, to second order. If that is the critical value, the end
stands. If it is near, one Newton step corrects it. Any other end is left for `walk.ProfileEnd`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.job import Description
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.diagnosis import inverse_root
from jaxfit.solver.linalg import reciprocal
from jaxfit.solver.local import within
from jaxfit.solver.newton import resolution

# An end stands if the root of the profile there is within this share of the critical value.
_STANDS = 0.03
# The most that one step corrects: in that root, and in its square for the nuisance parameters.
# What the step then leaves is about 1% of the distance from the estimate.
_ROOT_GAP, _NUISANCE_GAP = 0.3, 0.15


class Probed(NamedTuple):
    """For each number of a target, its lower and its upper end."""

    end: Array
    """NaN where the profile has to be walked."""
    critical: Array
    """The signed root that marks the end. It is negative if the estimate lies beyond that end."""
    error: Array
    """The number's standard error, with any parameter that has none held."""


@dataclass(frozen=True)
class Probe:
    """The ends of all the numbers of a target, as a pure function of one dataset."""

    description: Description
    layout: Layout
    function: Callable
    powers: tuple[float, ...] | None
    """Those of `calibration.dispersion_powers`."""
    sandwich: bool
    """Whether the covariance is not the inverse curvature, so that the profile must be rescaled."""

    def __call__(
        self, data: Dataset, cov: Array, table: Array, inputs: dict, consts: tuple
    ) -> Probed:
        problem = self.description(data)
        problem.soften()
        start, entered = jax.linearize(problem.enter, data.start)
        base = problem.expand(start, None)
        unit = problem.variance(start, base.level)
        unseen = resolution(base, start) / unit
        regular = jnp.isfinite(cov).all()
        metric = cov = jnp.where(jnp.isfinite(cov), cov, 0)
        if self.sandwich:
            root = inverse_root(base.curvature, jnp.diagonal(cov) > 0)[0]
            metric = unit * root @ root.T

        def direction(slopes: Array) -> tuple[Array, Array]:
            """The move by one standard error of a function with these slopes, and that error."""
            slopes = jnp.nan_to_num(slopes, posinf=0, neginf=0)
            error = jnp.sqrt(slopes @ metric @ slopes)
            return metric @ slopes * reciprocal(error), error

        powers = jnp.array(self.powers or (0,) * len(start), start.dtype)
        spread = jnp.where(powers == 0, 0, powers * reciprocal(data.start))
        widening, spread_error = direction(spread)

        def one_number(inputs: dict) -> Probed:
            def function(values: Array) -> Array:
                return self.function(self.layout.merge(values, data.fixed), inputs, consts)

            def at(move: Array) -> Array:
                return function(problem.leave(start + entered(move)))

            slopes = jax.jacfwd(function)(data.start)
            moving, error = direction(slopes)
            correlation = jnp.clip(spread @ moving * reciprocal(spread_error), -1, 1)
            ratio = jnp.sqrt(slopes @ cov @ slopes) * reciprocal(error) if self.sandwich else 1
            ratio = jnp.where(ratio > 0, ratio, 1)

            def one_end(side: Array) -> Probed:
                critical, along, wider = ratio * jnp.polyval(table.T, side * correlation)
                move = side * along * (moving - correlation * widening) + wider * widening
                point = start + entered(move)
                local = problem.expand(point, None)
                (gradient,) = jax.linear_transpose(entered, move)(local.gradient / unit)

                # The gradient is a pull along the number, and a rest that a refit would remove.
                normal = jax.jacfwd(at)(move)
                onward, length = direction(normal)
                pull = gradient @ onward
                relaxation = pull * onward - metric @ gradient
                slack = -gradient @ relaxation
                rise = 2 * (local.level.value - base.level.value) / unit
                root = jnp.sign(critical) * jnp.sqrt(rise - slack)
                gap = jnp.abs(critical - root)

                stands = gap < _STANDS * jnp.abs(critical) + unseen
                step = relaxation + onward * (critical - root) * root / pull
                move = move + jnp.where(stands, 0, step)
                near = (stands | (gap < _ROOT_GAP)) & (slack < _NUISANCE_GAP + unseen)
                near &= regular & (side * pull * critical > 0) & (length > 0)
                near &= within(point, problem.box) & within(start + entered(move), problem.box)
                near &= jnp.logical_not(problem.unbounded(point))
                return Probed(jnp.where(near, at(move), jnp.nan), critical, error)

            return lax.map(one_end, jnp.array([-1, 1], start.dtype))

        return lax.map(one_number, inputs)
