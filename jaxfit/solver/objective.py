"""What a kind of fit tells the solver: its objective, and its strategy."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import lax

from jaxfit.arrays.backend import Array, barrier, xp
from jaxfit.arrays.columns import Batched, spread, stack, width
from jaxfit.arrays.linalg import norm, outer_square, transpose
from jaxfit.arrays.sums import FEW_PARAMETERS, product
from jaxfit.solver.coordinates import Coordinates
from jaxfit.solver.local import Box, Level, Quadratic
from jaxfit.solver.state import ROUND, Descent, Report


class Diagnosis(NamedTuple):
    """The verdict on one descent."""

    params: Array
    level: Level
    status: Array
    root: Array
    """The inverse curvature is root @ root.T."""
    determined: Array
    """Which parameters have a standard error."""
    weak: Array
    """The parameters on which the curvature has the least hold, if that may be why a fit failed."""
    iterations: Any = 1
    final: Any = False
    """Whether a failure is beyond what a search or a profile could change."""
    statistics: Report | None = None
    """Parts of the report that the method knows better than the parameters can tell."""


class Objective(Batched):
    """A sum over observations to minimise, as functions of the solver's parameters.

    Whatever depends on the data alone belongs in the constructor, which runs outside the loop.
    """

    start: Array
    """The caller's start values, NaN where there is none."""
    box: Box | None
    status: Array
    """`OK` unless the data alone show that there is no answer."""
    count: Array
    """The number of observations."""
    coordinates: Coordinates = Coordinates()
    regular: Any = False
    """Marks the parameters that are known to matter wherever their curvature is not zero."""
    likelihood: bool = False
    """Whether the curvature is the exact Hessian, and the dispersion is not that of the noise."""
    per_objective: Any = 1.0
    """The level's value for each unit of the objective that is reported."""
    reverse_only: bool = False
    """Whether some part, such as an ODE solver, can be differentiated in reverse mode only."""
    explicit: bool = False
    """Whether the strategy's `solve` is a formula that can be differentiated as it stands."""

    def value(self, params: Array) -> Array:
        """The objective, in the units of a `Level`."""
        raise NotImplementedError

    def expand(self, params: Array, scale: Array | None) -> Quadratic:
        """Its gradient and curvature."""
        raise NotImplementedError

    def factor(self, params: Array, scale: Array | None) -> Any:
        """The same in a form that keeps its digits when the curvature is near-singular."""
        raise NotImplementedError

    def curvature_along(self, params: Array, step: Array, level: Level) -> Array:
        """step @ curvature @ step, measured by taking the step."""
        raise NotImplementedError

    def statistics(self, params: Array, level: Level) -> Report:
        """The numbers reported with a fit, `objective`, `loglik` and `n_obs` among them."""
        raise NotImplementedError

    def variance(self, params: Array, level: Level) -> Array:
        """What the inverse curvature is multiplied by to give the covariance."""
        return xp.ones_like(level.value)

    def covariance_root(self, params: Array, level: Level, root: Array, penalty: Any = 0) -> Array:
        """A root of the covariance, from one of the inverse curvature.

        `penalty` is the part of that curvature, along the columns of `root`, that a penalty adds.
        """
        return root

    def gradient(self, params: Array, held: Array) -> Array:
        """What is zero at the optimum, in all but the `held` parameters."""
        raise NotImplementedError

    def hessian(self, params: Array, basis: Array, held: Array) -> Array:
        """The derivative of the `gradient`, on both sides along the columns of a basis."""
        params, basis = spread((params, basis), width(self, params, basis))

        def along(direction: Array) -> Array:
            change = jax.jvp(lambda point: self.gradient(point, held), (params,), (direction,))[1]
            return xp.where(held, 0, change)

        if self.reverse_only:
            pull = jax.vjp(lambda point: self.gradient(point, held), params)[1]
            return product(jax.vmap(pull)(transpose(basis))[0], basis)
        if len(params) <= FEW_PARAMETERS:
            changes = stack(list(map(jax.jit(along), transpose(basis))))
        else:
            changes = lax.map(jax.checkpoint(along), transpose(basis), batch_size=FEW_PARAMETERS)
        return transpose(product(changes, basis))

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        """The level, and the curvature that the errors come from, along the columns of a basis."""
        raise NotImplementedError


def summarise(
    objective: Objective,
    params: Array,
    level: Level,
    root: Array,
    determined: Array,
    blank: float = math.nan,
) -> Report:
    """The report of an optimum, with `blank` for the errors that are not determined."""
    coordinates = objective.coordinates
    root = coordinates.push(params, objective.covariance_root(params, level, root))
    root = barrier(xp.where(coordinates.reported(determined)[:, None], root, blank))
    found = {"params": coordinates.leave(params), "stderr": norm(root), "cov": outer_square(root)}
    return found | objective.statistics(params, level)


class Strategy(NamedTuple):
    """How a kind of fit is started, checked and rescued. The driver skips whatever is None.

    Each function takes the objective first: for all but `solve` and `optimise`, without a penalty.
    """

    descent: Descent = Descent.NEWTON
    """How a fit from a new point begins."""
    round: int = ROUND
    """The iterations that most datasets need."""
    corners: bool = False
    """Whether the gradient may jump, as it does where a breakpoint passes a data point."""
    guess: Callable[[Any], Array] | None = None
    """The start in the solver's parameters: the caller's values, and the rest from the data."""
    solve: Callable[[Any], Diagnosis] | None = None
    """The optimum, for `Descent.DIRECT` and `Descent.EXACT`."""
    optimise: Callable[[Any, Array], tuple[Array, Array]] | None = None
    """For `Descent.OPTIMISER`: from a start to a better one, and the steps that it took."""
    review: Callable[[Any, Diagnosis, Array | None], Diagnosis] | None = None
    """A diagnosis amended by what the model knows, given where a round of Newton's method began."""
    doubts: Callable[[Any, Array, Array], Array] | None = None
    """Whether an optimum, reached from an origin, may be only a local one."""
    is_noise: Callable[[Any, Array, Array, Array], Array] | None = None
    """The null-model test, given parameters, whether they are ok or still on their way, and
    whether there has been a search."""
    absent: Callable[[Any, Array, Array], Array] | None = None
    """Marks the parameters of terms that the data lack, given whether a search has been made."""
    search: Callable[[Any, Array, Array, Array], tuple[Array, Array, Array]] | None = None
    """Given parameters, whether to hold the caller's starts, and whether the fit has failed: a new
    start, where the way to it began, and whether to descend from it."""
    light: bool = False
    """Whether `solve` makes so few passes over the data that NumPy is as quick as compiled code."""
    always_searches: bool = False
    """Whether a good fit is searched too."""
    exhaustive: bool = False
    """Whether the search sees every optimum. It then comes before any slow descent."""
    is_canonical: Callable[[Any, Array], Array] | None = None
    canonicalise: Callable[[Any, Array], Array] | None = None
    """The parameters to report, among those that fit equally well by symmetry."""
