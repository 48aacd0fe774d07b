"""The check of normal theory's interval against the profile, at one pass over the data an end.

Normal theory says at which parameters an end of an interval lies. The objective and its gradient
there give the height of the profile, to second order. If that is the critical value, the end
stands. If it is near, one Newton step corrects it. Any other end is left for `walk.ProfileEnd`.
"""

from builtins import object as Description  # PORT
from builtins import object as Problem  # PORT
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.linalg import reciprocal
from jaxfit.inference.calibration import Calibration
from jaxfit.inference.walk import linearised
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.diagnosis import inverse_root
from jaxfit.solver.local import within
from jaxfit.solver.newton import resolution

# An end stands if the root of the profile there is within this share of the critical value.
_STANDS = 0.03
# The most that one step corrects: in that root, and in its square for the nuisance parameters.
# What the step then leaves is about 1% of the distance from the estimate.
_ROOT_GAP, _NUISANCE_GAP = 0.3, 0.15


class Probed(NamedTuple):
    """For each number of a target, its lower and its upper end."""

    end: Any
    """NaN where the profile has to be walked."""
    critical: Any
    """The signed root that marks the end. It is negative if the estimate lies beyond that end."""
    error: Any
    """The number's standard error, or NaN if it depends on a parameter that has none."""


@dataclass(frozen=True)
class Probe:
    """The ends of all the numbers of a target, as a pure function of one dataset."""

    description: Description
    layout: Layout
    function: Callable
    powers: tuple[float, ...] | None
    """The power of each free parameter in the product that measures the dispersion, if any."""
    sandwich: bool
    """Whether the covariance is not the inverse curvature, so that the profile must be rescaled."""
    own_bias: bool
    """Whether to shift the critical values by Cox and Reid's adjustment."""

    def __call__(
        self, data: Dataset, cov: Array, calibration: Calibration, inputs: dict, consts: tuple
    ) -> Probed:
        problem = self.description(data)
        problem.soften()
        optimum = _Optimum(problem, data.start, cov, self.sandwich)

        def log_dispersion(params: Array) -> Array:
            pairs = zip(self.powers or (), problem.leave(params), strict=False)
            return sum(
                (power * jnp.log(value) for power, value in pairs if power), 0 * optimum.unit
            )

        widening = optimum.direction(log_dispersion, optimum.params)
        with_support_end = optimum.direction(
            lambda params: problem.support_end(params)[0], optimum.params
        )
        irregular = jnp.nan_to_num(problem.support_end(optimum.params)[1]) * calibration.irregular

        def one_number(inputs: dict) -> Probed:
            def function(params: Array) -> Array:
                values = self.layout.merge(problem.leave(params), data.fixed)
                return self.function(values, inputs, consts)

            estimate, slopes = linearised(problem, function, optimum.params)
            normal, error = optimum.normal(slopes), optimum.error(slopes)
            direction, correlation = optimum.metric @ normal, jnp.clip(normal @ widening, -1, 1)
            # The estimate of an end errs to one side, so its effect is of first order in this.
            tie = jnp.abs(normal @ with_support_end)
            factor, shift = jnp.sqrt(1 + irregular * tie * (2 - tie)), 0 * tie
            if self.sandwich:
                factor *= jnp.where(error > 0, jnp.sqrt(normal @ optimum.cov @ normal), 1)
            if self.own_bias:
                in_normal_model = jnp.polyval(calibration.bias, correlation)
                shift = jnp.nan_to_num(optimum.nuisance_bias(direction) - in_normal_model)

            def one_end(side: Array) -> Probed:
                table = calibration.table.T
                critical, along, wider = factor * jnp.polyval(table, side * correlation)
                move = side * along * (direction - correlation * widening) + wider * widening
                critical += side * shift
                end = optimum.checked_end(function, move + shift * direction, side, critical)
                # What depends on fixed parameters alone has no width.
                return Probed(jnp.where(error == 0, estimate, end), critical, error)

            return lax.map(one_end, jnp.array([-1, 1], cov.dtype))

        return lax.map(one_number, inputs)


class _Optimum:
    """The quadratic model of one fit, in the solver's parameters."""

    def __init__(self, problem: Problem, values: Array, cov: Array, sandwich: bool) -> None:
        self.problem, self.params = problem, problem.enter(values)
        self.held = jnp.isnan(jnp.diagonal(cov))
        self.base = base = problem.expand(self.params, None)
        self.unit = problem.variance(self.params, base.level)
        entering = jnp.nan_to_num(jax.jacfwd(problem.enter)(values), posinf=0, neginf=0)
        metric = self.cov = entering @ jnp.nan_to_num(cov) @ entering.T
        if sandwich:
            root = inverse_root(base.curvature, ~self.held)[0]
            metric = self.unit * root @ root.T
        # A parameter on a bound has no error, but it leaves the bound by about this much.
        leeway = self.unit * reciprocal(base.norms**2 + base.gradient**2 / self.unit)
        self.metric = metric + jnp.diag(jnp.where(self.held, leeway, 0))
        """The inverse curvature, in units of the covariance."""

    def normal(self, slopes: Array) -> Array:
        """The gradient of a function over its standard error."""
        slopes *= reciprocal(jnp.abs(slopes).max())
        return slopes * reciprocal(jnp.sqrt(slopes @ self.metric @ slopes))

    def direction(self, function: Callable, params: Array) -> Array:
        """The move that raises a function by its standard error, at the least cost."""
        return self.metric @ self.normal(linearised(self.problem, function, params)[1])

    def error(self, slopes: Array) -> Array:
        """The standard error of a function, or NaN if it depends on a parameter that has none."""
        size = jnp.abs(slopes).max()
        slopes *= reciprocal(size)
        error = size * jnp.sqrt(slopes @ self.cov @ slopes)
        return jnp.where((self.held & (slopes != 0)).any(), jnp.nan, error)

    def nuisance_bias(self, direction: Array) -> Array:
        """How far Cox and Reid's adjustment moves the profile's maximum along a `direction`.

        That is minus half the slope of the log determinant of the other parameters' information.
        """
        step = epsilon() ** (1 / 3)
        points = self.params + step * jnp.stack([-direction, direction])
        before, after = lax.map(lambda point: self.problem.expand(point, None).curvature, points)
        others = self.metric - jnp.outer(direction, direction)
        bias = (others * (before - after)).sum() / (4 * step)
        return jnp.where(self.held.any(), jnp.nan, bias)

    def checked_end(self, function: Callable, move: Array, side: Array, critical: Array) -> Array:
        """The value of a function at an end that should lie a `move` away, or NaN if it is not."""
        problem, point = self.problem, self.params + move
        local = problem.expand(point, None)
        # The gradient is a pull along the function, and a rest that a refit would remove.
        gradient, onward = local.gradient / self.unit, self.direction(function, point)
        pull = gradient @ onward
        relaxation = pull * onward - self.metric @ gradient
        slack = -gradient @ relaxation
        rise = 2 * (local.level.value - self.base.level.value) / self.unit
        root = jnp.sign(critical) * jnp.sqrt(rise - slack)
        gap = jnp.abs(critical - root)

        # Where the rise is mostly rounding, as for data without noise, no profile can do better.
        unseen = ~(resolution(self.base, self.params) < _STANDS * critical**2 * self.unit)
        stands = unseen | (gap < _STANDS * jnp.abs(critical))
        end = point + jnp.where(stands, 0, relaxation + onward * (critical - root) * root / pull)
        near = (stands | (gap < _ROOT_GAP)) & (slack < _NUISANCE_GAP) & (side * pull * critical > 0)
        allowed = ~self.held.any() & within(point, problem.box) & within(end, problem.box)
        allowed &= jnp.logical_not(problem.unbounded(point))
        return jnp.where((near | unseen) & allowed, function(end), jnp.nan)
