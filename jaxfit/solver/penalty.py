"""An objective with a smooth function of the parameters added to it."""

from typing import Any, Protocol

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import join
from jaxfit.arrays.linalg import diagonal, eigh, in_basis, reciprocal, transpose
from jaxfit.arrays.sums import total
from jaxfit.solver.local import Factored, Level, Quadratic
from jaxfit.solver.objective import Objective
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status


class Penalty(Protocol):
    """A function of the solver's parameters, in the units of a `Level`. It is a tree of arrays."""

    def value(self, params: Array) -> Array: ...

    def derivatives(self, params: Array) -> tuple[Array, Array, Array]:
        """The value, the gradient and the Hessian."""


class Penalised(Objective):
    """The sum of an objective and a penalty, which may determine what too few points do not."""

    def __init__(self, base: Objective, penalty: Penalty) -> None:
        saved = (base.status == Status.TOO_FEW_POINTS) & (base.count > 0)
        self.base, self.penalty = base, penalty
        self.status = xp.where(saved, Status.OK, base.status)
        self.start, self.box, self.count = base.start, base.box, base.count
        self.regular, self.likelihood = base.regular, base.likelihood
        self.coordinates, self.per_objective = base.coordinates, base.per_objective

    def value(self, params: Array) -> Array:
        return self.base.value(params) + self.penalty.value(params)

    def expand(self, params: Array, scale: Array | None) -> Quadratic:
        local = self.base.expand(params, scale)
        value, gradient, hessian = self.penalty.derivatives(params)
        curvature = local.curvature + hessian
        return local._replace(
            level=raised(local.level, value),
            gradient=local.gradient + gradient,
            curvature=curvature,
            norms=xp.sqrt(abs(diagonal(curvature))),
        )

    def factor(self, params: Array, scale: Array | None) -> Factored:
        """With more residuals: one for each direction of positive curvature, one for the slope."""
        local = self.base.factor(params, scale)
        value, gradient, hessian = self.penalty.derivatives(params)
        level, norms = raised(local.level, value), xp.sqrt(abs(diagonal(hessian)))
        shrink = reciprocal(norms)
        values, vectors = eigh(hessian * shrink * shrink[:, None])
        kept = values > 10 * len(params) * epsilon()
        rows = xp.sqrt(xp.where(kept, values, 0))[:, None] * transpose(vectors) * norms
        # So large a residual brings the gradient with it, and next to no curvature.
        large = xp.sqrt((level.dispersion + level.rounding) / epsilon())
        large = xp.where(large > 0, large, 1)
        residuals = join([xp.zeros_like(params), large[None]])
        extended = local.extended(residuals, join([rows, (gradient / large)[None]]))
        return extended._replace(level=level)

    def curvature_along(self, params: Array, step: Array, level: Level) -> Array:
        before, after = (self.penalty.derivatives(at)[1] for at in (params, params + step))
        return self.base.curvature_along(params, step, level) + total((after - before) * step)

    def statistics(self, params: Array, level: Level) -> Report:
        value = self.penalty.value(params)
        found = self.base.statistics(params, level._replace(value=level.value - value))
        return found | {"objective": found["objective"] + value / self.per_objective}

    def variance(self, params: Array, level: Level) -> Array:
        return self.base.variance(params, level)

    def covariance_root(self, params: Array, level: Level, root: Array, penalty: Any = 0) -> Array:
        added = penalty + in_basis(self.penalty.derivatives(params)[2], root)
        return self.base.covariance_root(params, level, root, added)

    def gradient(self, params: Array, held: Array) -> Array:
        return self.base.gradient(params, held) + self.penalty.derivatives(params)[1]

    def hessian(self, params: Array, basis: Array, held: Array) -> Array:
        added = in_basis(self.penalty.derivatives(params)[2], basis)
        return self.base.hessian(params, basis, held) + added

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        level, curvature = self.base.curvature(params, basis)
        value, _, hessian = self.penalty.derivatives(params)
        return raised(level, value), curvature + in_basis(hessian, basis)


def unpenalised(objective: Objective) -> Any:
    """The objective without its penalty, if it has one."""
    return objective.base if isinstance(objective, Penalised) else objective


def raised(level: Level, by: Array) -> Level:
    """A level with the value of a penalty added."""
    comparable = None if level.comparable is None else level.comparable + by
    return level._replace(value=level.value + by, comparable=comparable)
