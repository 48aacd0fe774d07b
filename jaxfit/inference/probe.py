"""The check of normal theory's interval against the profile, at one pass over the data an end.

Normal theory says at which parameters an end of an interval lies. The objective and its gradient
there give the height of the profile, to second order. If that is the critical value, the end
stands. If it is near, one Newton step corrects it. Any other end is left for `walk.ProfileEnd`.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import Batched, join, shared
from jaxfit.arrays.linalg import (
    apply,
    back_substitute,
    diag,
    diagonal,
    finite,
    identity,
    in_basis,
    inverse_root,
    norm,
    orthogonalize,
    outer_square,
    reciprocal,
    transpose,
)
from jaxfit.arrays.loops import map_candidates
from jaxfit.arrays.sums import any_of, greatest, total
from jaxfit.batch.job import Purpose, Spec
from jaxfit.batch.tiles import Columnwise
from jaxfit.expressions.program import Program
from jaxfit.inference.calibration import Calibration
from jaxfit.inference.targets import Quantity, linearised
from jaxfit.inference.walk import is_unbounded
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.local import within
from jaxfit.solver.newton import resolution
from jaxfit.solver.objective import Objective
from jaxfit.solver.penalty import unpenalised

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
class Probe(Columnwise):
    """The ends of all the numbers of a target, for each dataset."""

    spec: Spec
    layout: Layout
    program: Program
    powers: tuple[float, ...] | None
    """The power of each free parameter in the product that measures the dispersion, if any."""
    sandwich: bool
    """Whether the covariance is not the inverse curvature, so that the profile must be rescaled."""
    own_bias: bool
    """Whether to shift the critical values by Cox and Reid's adjustment."""

    def __call__(  # type: ignore[override]
        self, data: Dataset, cov: Array, calibration: Calibration, inputs: list, consts: tuple
    ) -> Probed:
        objective = self.spec.objective(data, Purpose.PROFILE)
        optimum = _Optimum(objective, data.start, cov, self.sandwich)
        params = optimum.params
        widening = with_support_end = xp.zeros_like(params)
        if self.powers and any(self.powers):
            powers = shared(self.powers)
            slopes = linearised(objective, lambda at: (0, finite(powers / at)), params)[1]
            widening = optimum.direction(slopes)
        if objective.likelihood:
            _, slopes, abruptness = unpenalised(objective).support_end(params)
            with_support_end = optimum.direction(finite(slopes))
            calibration = calibration._replace(irregular=finite(abruptness) * calibration.irregular)
        context = optimum, widening, with_support_end, calibration, data.fixed, consts
        return map_candidates(self._ends, inputs, *context)

    def _ends(
        self,
        inputs: list,
        optimum: "_Optimum",
        widening: Array,
        with_support_end: Array,
        calibration: Calibration,
        fixed: Array,
        consts: tuple,
    ) -> Probed:
        """Those of one number. The two moves raise the dispersion and the end of the support."""
        quantity = Quantity(self.program, self.layout, fixed, inputs, consts)
        estimate, slopes = quantity.at(optimum.objective, optimum.params)
        normal, error = optimum.normal(slopes), optimum.error(slopes)
        direction, correlation = apply(optimum.metric, normal), total(normal * widening).clip(-1, 1)
        # The estimate of an end errs to one side, so its effect is of first order in this.
        tie = abs(total(normal * with_support_end))
        factor, shift = xp.sqrt(1 + calibration.irregular * tie * (2 - tie)), 0 * tie
        if self.sandwich:
            factor = factor * xp.where(error > 0, _length(normal, optimum.cov), 1)
        if self.own_bias:
            in_normal_model = _polynomial(calibration.bias, correlation)
            shift = finite(optimum.nuisance_bias(direction) - in_normal_model)

        sides = shared([-1.0, 1.0])
        table = transpose(calibration.table)[:, :, None]
        critical, along, wider = factor * _polynomial(table, sides * correlation)
        moves = (sides * along)[:, None] * (direction - correlation * widening)
        moves = moves + wider[:, None] * widening + shift * direction
        critical = critical + sides * shift
        ends = map_candidates(_checked_end, (moves, sides, critical), optimum, quantity)
        # What depends on fixed parameters alone has no width.
        ends = xp.where(error == 0, estimate, ends)
        return Probed(*xp.broadcast_arrays(ends, critical, error))


class _Optimum(Batched):
    """The quadratic model of a fit, in the solver's parameters."""

    def __init__(self, objective: Objective, values: Array, cov: Array, sandwich: bool) -> None:
        self.objective, self.params = objective, objective.coordinates.enter(values)
        self.held, base = xp.isnan(diagonal(cov)), objective.expand(self.params, None)
        self.minimum, self.resolution = base.level.value, resolution(base, self.params)
        self.variance = variance = objective.variance(self.params, base.level)
        """Twice the rise in the objective at one standard error."""
        metric = finite(cov)
        if objective.likelihood:
            jacobian = objective.coordinates.push(self.params, identity(len(cov)))
            metric = in_basis(metric, transpose(_inverse(finite(jacobian))))
        self.cov = metric
        if sandwich:
            metric = variance * outer_square(inverse_root(base.curvature, ~self.held)[0])
        # A parameter on a bound has no error, but it leaves the bound by about this much.
        leeway = variance * reciprocal(base.norms**2 + base.gradient**2 / variance)
        self.metric = metric + diag(xp.where(self.held, leeway, 0))
        """The inverse curvature, in units of the covariance."""

    def normal(self, slopes: Array) -> Array:
        """The gradient of a function over its standard error."""
        slopes = slopes * reciprocal(greatest(abs(slopes)))
        return slopes * reciprocal(_length(slopes, self.metric))

    def direction(self, slopes: Array) -> Array:
        """The move that raises a function by its standard error, at the least cost."""
        return apply(self.metric, self.normal(slopes))

    def error(self, slopes: Array) -> Array:
        """The standard error of a function, or NaN if it depends on a parameter that has none."""
        size = greatest(abs(slopes))
        error = size * _length(slopes * reciprocal(size), self.cov)
        return xp.where(any_of(self.held & (slopes != 0)), xp.nan, error)

    def nuisance_bias(self, direction: Array) -> Array:
        """How far Cox and Reid's adjustment moves the profile's maximum along a `direction`.

        That is minus half the slope of the log determinant of the other parameters' information.
        """
        step = epsilon() ** (1 / 3)
        points = self.params + step * xp.stack([-direction, direction])
        before, after = map_candidates(
            lambda point, objective: objective.expand(point, None).curvature, points, self.objective
        )
        others = self.metric - direction * direction[:, None]
        bias = total(total(others * (before - after))) / (4 * step)
        return xp.where(any_of(self.held), xp.nan, bias)


def _checked_end(expected: tuple, optimum: _Optimum, quantity: Quantity) -> Array:
    """The value of a function at an end that should lie a move away, or NaN if it does not."""
    move, side, critical = expected
    objective, variance, point = optimum.objective, optimum.variance, optimum.params + move
    local = objective.expand(point, None)
    # The gradient is a pull along the function, and a rest that a refit would remove.
    gradient, onward = (
        local.gradient / variance,
        optimum.direction(quantity.at(objective, point)[1]),
    )
    pull = total(gradient * onward)
    relaxation = pull * onward - apply(optimum.metric, gradient)
    slack = -total(gradient * relaxation)
    rise = 2 * (local.level.value - optimum.minimum) / variance
    root = xp.sign(critical) * xp.sqrt(rise - slack)
    gap = abs(critical - root)

    # Where the rise is mostly rounding, as for data without noise, no profile can do better.
    unseen = ~(optimum.resolution < _STANDS * critical**2 * variance)
    stands = unseen | (gap < _STANDS * abs(critical))
    end = point + xp.where(stands, 0, relaxation + onward * (critical - root) * root / pull)
    near = (stands | (gap < _ROOT_GAP)) & (slack < _NUISANCE_GAP) & (side * pull * critical > 0)
    allowed = within(point, objective.box) & within(end, objective.box)
    allowed = allowed & ~any_of(optimum.held) & ~is_unbounded(objective, point)
    return xp.where((near | unseen) & allowed, quantity.at(objective, end)[0], xp.nan)


def _length(vector: Array, metric: Array) -> Array:
    return xp.sqrt(total(vector * apply(metric, vector)))


def _polynomial(coefficients: Array, x: Array) -> Array:
    """By Horner's rule, with the highest power first."""
    return reduce(lambda value, coefficient: value * x + coefficient, coefficients)


def _inverse(matrix: Array) -> Array:
    """That of a matrix whose rows and columns have any units. Those that are zero stay so."""
    size, rows = len(matrix), reciprocal(norm(matrix))
    columns = transpose(matrix * rows[:, None])
    shrink = reciprocal(norm(columns))
    upper = orthogonalize(join([columns * shrink[:, None], identity(size)]), size)[1]
    return back_substitute(upper[:, :size], upper[:, size:]) * shrink[:, None] * rows
