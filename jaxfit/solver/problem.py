"""What curves and distributions tell the solver about one dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.solver.linalg import product
from jaxfit.solver.local import Box, Level, Quadratic
from jaxfit.solver.penalty import Penalty
from jaxfit.solver.status import Status
from jaxfit.solver.sums import FEW_PARAMETERS, sums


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
    """Those of `Problem.solve`."""


class Problem(ABC):
    """A sum over observations to minimise, as pure functions of the free parameters.

    A problem is built inside a trace from the arrays of one dataset. Whatever depends on the data
    alone belongs in the constructor, which runs outside the solver's loop.
    """

    start: Array
    """The caller's start values, NaN where there is none."""
    box: Box | None
    status: Array
    """`OK` unless the data alone show that there is no answer."""
    count: Array
    """The number of observations."""
    penalty: Penalty | None = None
    """A part of `value`, `expand`, `factor` and `bend`."""
    optimise: Callable[[Array], tuple[Array, Array]] | None = None
    """The caller's optimiser: from a start to a better one, and the steps that it took."""
    regular: Any = False
    """Marks the parameters that are known to matter wherever their curvature is not zero."""
    likelihood: bool = False
    """Whether the curvature is the exact Hessian, and the unit does not shrink with the noise."""
    per_objective: Any = 1.0
    """The level's value for each unit of the objective that is reported."""
    reverse_only: bool = False
    """Whether some part, such as an ODE solver, can be differentiated in reverse mode only."""
    explicit: bool = False
    """Whether `solve` is a formula that can be differentiated as it stands."""

    @abstractmethod
    def value(self, params: Array) -> Array:
        """The objective, in the units of a `Level`."""

    @abstractmethod
    def expand(self, params: Array, scale: Array | None) -> Quadratic:
        """The model of the objective for the fast pass."""

    @abstractmethod
    def factor(self, params: Array, scale: Array | None) -> Any:
        """The model for the careful pass, which keeps its digits when ill-conditioned."""

    @abstractmethod
    def bend(self, params: Array, step: Array, level: Level) -> Array:
        """step @ curvature @ step, measured by taking the step."""

    @abstractmethod
    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        """The numbers reported with a fit, `objective`, `loglik` and `n_obs` among them."""

    @abstractmethod
    def equations(self, params: Array, held: Array) -> Sequence[Array]:
        """What is zero at the optimum in all but the `held` parameters: the gradient.

        Each element is given as the terms that add up to it.
        """

    def hessian(self, params: Array, basis: Array, held: Array) -> Array:
        """The derivative of the `equations`, on both sides along the columns of a basis."""

        def totals(params: Array) -> Array:
            return jnp.where(held, 0, jnp.asarray(self.equations(params, held)).sum(1))

        def bend(direction: Array) -> Array:
            terms = jax.jvp(lambda params: self.equations(params, held), (params,), (direction,))[1]
            return jnp.where(held, 0, jnp.stack(sums(terms)) if few else jnp.asarray(terms).sum(1))

        if self.reverse_only:
            bent = product(jax.jacrev(totals)(params), basis).T
        elif few := len(params) <= FEW_PARAMETERS:
            bent = jnp.stack(list(map(jax.jit(bend), basis.T)))
        else:
            bent = lax.map(jax.checkpoint(bend), basis.T, batch_size=FEW_PARAMETERS)
        return product(bent, basis).T

    @abstractmethod
    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        """The level, and the curvature that the errors come from, along the columns of a basis."""

    @abstractmethod
    def differentiable(self, report: dict[str, Array]) -> Self:
        """From now on be safe to differentiate backward, at the optimum that has this report."""

    def penalise(self, penalty: Penalty) -> None:
        """From now on, add a penalty. It may determine what too few observations would not."""
        self.penalty = penalty
        saved = (self.status == Status.TOO_FEW_POINTS) & (self.count > 0)
        self.status = jnp.where(saved, Status.OK, self.status)

    def variance(self, params: Array, level: Level) -> Array:
        """What the inverse curvature is multiplied by to give the covariance."""
        return jnp.ones_like(level.value)

    def covariance_root(self, params: Array, level: Level, root: Array) -> Array:
        """A root of the covariance, from one of the inverse curvature (root @ root.T)."""
        return root

    def on_limit(self, params: Array) -> Any:
        """Marks the parameters that a limit of the model holds, where that limit is no bound."""
        return False

    def endless(self, diagnosis: Diagnosis) -> Any:
        """Whether a descent that has come this far can find no optimum."""
        return False

    def drifts(self, before: Array, after: Array) -> Any:
        """Likewise, judged by where a whole round of the descent has led."""
        return False

    def reported(self, determined: Array) -> Array:
        """Which of the reported parameters have an error, given which of the solver's have."""
        return determined

    def enter(self, values: Array) -> Array:
        """The solver's parameters, from the reported ones."""
        return values

    def leave(self, params: Array) -> Array:
        """The other way round."""
        return params

    def soften(self) -> None:
        """From now on be fit for a profile: corners rounded, and no shortcut to the optimum."""
        return

    def unbounded(self, params: Array) -> Any:
        """Whether the objective falls without end from here, so that no profile leads further."""
        return False

    def support_end(self, params: Array) -> tuple[Array, Array]:
        """An end of the support that the parameters move, and how abruptly the density ends there.

        That runs from zero, where the likelihood is regular, to one, where the density jumps.
        """
        zero = jnp.zeros((), params.dtype)
        return zero, zero

    def solve(self) -> Diagnosis:
        """The optimum in closed form, for a problem that has one."""
        raise NotImplementedError

    def guess(self) -> Array:
        """Start values from the data, which keep those that the caller gave."""
        return self.start

    def search(self, params: Array, hold: Array) -> tuple[Array, Array, Array]:
        """Look for a better basin than that of `params`, keeping the given starts if `hold`.

        Returns a point, where the way to it began, and whether it is better.
        """
        raise NotImplementedError

    def doubts(self, params: Array) -> Array:
        """Whether an optimum may be only a local one, so that a search is due."""
        return jnp.zeros((), bool)

    def began_far(self, origin: Array) -> Any:
        """Whether a descent from here is in doubt, wherever it ends."""
        return False

    def only_noise(self, params: Array, sound: Array) -> Array:
        """Whether the data show nothing that a longer descent or a search could fit.

        A `sound` fit has converged, or is still on its way.
        """
        raise NotImplementedError

    def untidy(self, params: Array) -> Array:
        """Whether `canonical` may have something to do."""
        return jnp.zeros((), bool)

    def canonical(self, params: Array) -> Array:
        """The one to report, among parameters that fit equally well by symmetry."""
        return params
