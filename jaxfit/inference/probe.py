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
from jaxfit.inference.calibration import Calibration
from jaxfit.inference.walk import slopes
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
    """The number's standard error, or NaN if it depends on a parameter that has none."""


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
        self, data: Dataset, cov: Array, calibration: Calibration, inputs: dict, consts: tuple
    ) -> Probed:
        problem = self.description(data)
        problem.soften()
        start, held = problem.enter(data.start), jnp.isnan(jnp.diagonal(cov))
        base = problem.expand(start, None)
        unit = problem.variance(start, base.level)
        # The share of the rise at one standard error that may be rounding.
        unseen = resolution(base, start) / unit
        entering = jnp.nan_to_num(jax.jacfwd(problem.enter)(data.start), posinf=0, neginf=0)
        metric = cov = entering @ jnp.nan_to_num(cov) @ entering.T
        if self.sandwich:
            root = inverse_root(base.curvature, ~held)[0]
            metric = unit * root @ root.T
        # A parameter on a bound has no error, but it leaves the bound by about this much.
        leeway = unit * reciprocal(base.norms**2 + base.gradient**2 / unit)
        metric += jnp.diag(jnp.where(held, leeway, 0))

        def normalised(function: Callable, params: Array = start) -> Array:
            """The gradient of a function, in units of its own standard error."""
            found = slopes(problem, function, params)
            found *= reciprocal(jnp.abs(found).max())
            return found * reciprocal(jnp.sqrt(found @ metric @ found))

        def log_dispersion(params: Array) -> Array:
            pairs = zip(self.powers or (), problem.leave(params), strict=False)
            return sum((power * jnp.log(value) for power, value in pairs if power), 0 * unit)

        widening = metric @ normalised(log_dispersion)
        with_support_end = metric @ normalised(lambda params: problem.support_end(params)[0])
        irregular = jnp.nan_to_num(problem.support_end(start)[1]) * calibration.irregular

        def one_number(inputs: dict) -> Probed:
            def function(params: Array) -> Array:
                values = self.layout.merge(problem.leave(params), data.fixed)
                return self.function(values, inputs, consts)

            own, normal = slopes(problem, function, start), normalised(function)
            error = jnp.where((held & (own != 0)).any(), jnp.nan, jnp.sqrt(own @ cov @ own))
            correlation = jnp.clip(normal @ widening, -1, 1)
            # The estimate of an end errs to one side, so its effect is of first order in this.
            tie = jnp.abs(normal @ with_support_end)
            factor = jnp.sqrt(1 + irregular * tie * (2 - tie))
            if self.sandwich:
                factor *= jnp.where(error > 0, jnp.sqrt(normal @ cov @ normal), 1)

            def one_end(side: Array) -> Probed:
                critical, along, wider = factor * jnp.polyval(
                    calibration.table.T, side * correlation
                )
                point = start + side * along * (metric @ normal - correlation * widening)
                point += wider * widening
                local = problem.expand(point, None)

                # The gradient is a pull along the number, and a rest that a refit would remove.
                gradient, onward = local.gradient / unit, metric @ normalised(function, point)
                pull = gradient @ onward
                relaxation = pull * onward - metric @ gradient
                slack = -gradient @ relaxation
                rise = 2 * (local.level.value - base.level.value) / unit
                root = jnp.sign(critical) * jnp.sqrt(rise - slack)
                gap = jnp.abs(critical - root)

                blind = ~(unseen < _STANDS * critical**2)
                stands = blind | (gap < _STANDS * jnp.abs(critical))
                step = relaxation + onward * (critical - root) * root / pull
                end = jnp.where(stands, point, point + step)
                near = (stands | (gap < _ROOT_GAP)) & (slack < _NUISANCE_GAP)
                near = blind | near & (side * pull * critical > 0)
                near &= ~held.any() & within(point, problem.box) & within(end, problem.box)
                near &= jnp.logical_not(problem.unbounded(point))
                return Probed(jnp.where(near, function(end), jnp.nan), critical, error)

            return lax.map(one_end, jnp.array([-1, 1], start.dtype))

        return lax.map(one_number, inputs)
