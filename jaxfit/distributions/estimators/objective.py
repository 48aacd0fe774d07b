"""Maximum likelihood as an `Objective`, for any log-likelihood of the observations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxfit.arrays.backend import Array, barrier, epsilon, finfo, xp
from jaxfit.arrays.columns import as_float, choose, positions, spread, stack, width
from jaxfit.arrays.linalg import (
    apply,
    diag,
    diagonal,
    eigh,
    for_each_row,
    identity,
    rank_tolerance,
    reciprocal,
    transpose,
)
from jaxfit.arrays.loops import for_each
from jaxfit.arrays.sums import all_of, greatest, product, sums, symmetric, total
from jaxfit.inputs.dataset import Dataset, Rule, broken, data_status, filled, present
from jaxfit.solver.local import Factored, Level, Quadratic, pinned
from jaxfit.solver.objective import Objective
from jaxfit.solver.state import Report


class _Diagonalised(NamedTuple):
    """A Hessian along the columns of a basis, with what was found along the parameters."""

    basis: Array
    inverse: Array
    values: Array
    slope: Array
    level: Level
    gradient: Array
    lengths: Array


class LikelihoodObjective(Objective):
    """Minus a weighted sum of log-likelihoods, with its exact Hessian."""

    likelihood = True
    checks_fixed = False
    """Whether the subclass knows which fixed values are allowed."""
    undefined_on_bounds = False
    """Whether derivatives may be 0 / 0 on a bound, as for k ln p at k = p = 0."""

    def survey(
        self, data: Dataset, rules: Callable[[dict], list[Rule]], needed: int, pointwise: bool
    ) -> tuple[dict[str, Array], Array]:
        """Set `start`, `used`, `weights`, `rows` and `count`.

        Returns the arrays of the observations, fit for arithmetic, and the status of the data.
        """
        self.start, self.used = data.start, present(data.points)
        self.weights = as_float(xp.where(self.used, data.points.get("weights", 1), 0))
        self.rows, self.count, faults = sums([self.used, self.weights, broken(data.points, rules)])
        enough = xp.maximum(self.rows, self.count) >= needed
        status = data_status(data, faults, enough, self.checks_fixed)
        return filled(data.points, self.used) if pointwise else data.points, status

    def terms(self, params: Sequence[Array] | Array) -> Array:
        """What each observation adds to the objective."""
        raise NotImplementedError

    def derivatives(self, params: Array) -> tuple[Level, Array, Array]:
        """Level, gradient and Hessian."""
        raise NotImplementedError

    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        """Those along the columns of a basis, and the sums of the terms' squared slopes."""
        raise NotImplementedError

    def unbounded(self, params: Array) -> Any:
        """Whether the objective falls without end from here, so that no profile leads further."""
        return False

    def support_end(self, params: Array) -> tuple[Array, Array, Array]:
        """An end of the support, its gradient, and how abruptly the density ends there.

        That runs from zero, where the likelihood is regular, to one, where the density jumps.
        """
        zeros = xp.zeros_like(params)
        return zeros[0], zeros, zeros[0]

    def value(self, params: Array) -> Array:
        return sums([self.terms(params)])[0]

    def expand(self, params: Array, scale: Array | None, free: Any = None) -> Quadratic:
        """The curvature is made positive in the `free` parameters: by default, those off bounds."""
        level, gradient, hessian = self.derivatives(self.off_bounds(params))
        norms = _own_scale(hessian, gradient**2, level)
        lift = _lift(hessian, norms, self._free(params, gradient) if free is None else free)
        level = self.on_bounds(level, params)
        return Quadratic(level, gradient, hessian + diag(lift), norms, all_of(lift == 0))

    def factor(self, params: Array, scale: Array | None) -> Factored:
        """Diagonalise the Hessian, then compute it again along the directions found.

        The second time a weak direction is combined before anything is squared, so it keeps its
        digits. Negative curvature is mirrored, so that a step goes downhill.
        """
        eps, inside = epsilon(), self.off_bounds(params)

        def diagonalise(turn: Any, before: _Diagonalised) -> _Diagonalised:
            first = xp.asarray(turn == 0)
            level, slope, hessian, scatter = self.in_basis(inside, before.basis)
            own = _own_scale(hessian, scatter, level)
            kept = ~first | self._free(params, slope)
            # Curvature that no observation's slope backs is that of a bent ridge, not of a bowl.
            backing = scatter * reciprocal(own**2)
            bent = (own < 0.03) & (backing < 1e-3 * greatest(backing))
            idle = ~first & (bent | (own < rank_tolerance()))
            shrink = kept * reciprocal(own)
            live = shrink * ~idle
            values, vectors = eigh(hessian * live * live[:, None])
            shares = xp.square(transpose(vectors))
            # Slight negative curvature says nothing of how far to go, so that step is kept short.
            slight = apply(shares, xp.where(idle, 1, xp.clip(own, eps, 1)))
            values = xp.where(values < -(eps**0.5), values * slight**-1.5, values)
            return _Diagonalised(
                product(before.basis * shrink, vectors),
                product(transpose(vectors), (own * kept)[:, None] * before.inverse),
                xp.where(apply(shares, idle) < 0.5, values, 0),
                apply(transpose(vectors), slope * live),
                *choose(first, (level, slope, own), before[-3:]),
            )

        unit, zeros = identity(len(params)), xp.zeros_like(params)
        start = _Diagonalised(unit, unit, zeros, zeros, Level(*[zeros[0]] * 3), zeros, zeros)
        _, inverse, values, slope, level, gradient, lengths = for_each(
            2, diagonalise, spread(start, width(self, params))
        )
        straight = (abs(values) < eps**0.5) & (slope**2 > 1e-6 * level.dispersion)
        roots = xp.sqrt(xp.where(straight, 1, abs(values)))
        columns = transpose(roots[:, None] * inverse * reciprocal(lengths))
        convex = all_of((values >= -(eps**0.5)) & ~straight)
        level = self.on_bounds(level, params)
        return Factored(level, gradient, columns, slope * reciprocal(roots), lengths, convex)

    def curvature_along(self, params: Array, step: Array, level: Level) -> Array:
        params, none = self.off_bounds(params), xp.zeros(params.shape, bool)
        return total((self.gradient(params + step, none) - self.gradient(params, none)) * step)

    def gradient(self, params: Array, held: Array) -> Array:
        return self.derivatives(self.off_bounds(params))[1]

    def hessian(self, params: Array, basis: Array, held: Array) -> Array:
        return self.curvature(params, basis)[1]

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        level, _, hessian, _ = self.in_basis(self.off_bounds(params), basis)
        return level, hessian

    def statistics(self, params: Array, level: Level) -> Report:
        return {"objective": level.value, "loglik": -level.value, "n_obs": self.count}

    def off_bounds(self, params: Array) -> Array:
        """The nearest point at which the derivatives are defined."""
        if self.box is None or not self.undefined_on_bounds:
            return params
        nudge = xp.maximum(abs(params) * epsilon(), float(finfo().tiny) ** 0.4)
        return params + nudge * (params <= self.box.lower) - nudge * (params >= self.box.upper)

    def on_bounds(self, level: Level, params: Array) -> Level:
        """A level that was found `off_bounds`, with the value at the point itself."""
        if self.box is None or not self.undefined_on_bounds:
            return level
        return level._replace(value=self.value(params))

    def summed(
        self, terms: Array, slopes: Sequence[Array], seconds: Sequence[Array]
    ) -> tuple[Level, Array, Array]:
        """`derivatives`, from those of each term. The second ones are a lower triangle."""
        value, size, *totals = sums([terms, abs(terms), *slopes, *seconds])
        count = len(slopes)
        return self.level(value, size), stack(totals[:count]), symmetric(totals[count:])

    def level(self, value: Array, size: Array) -> Level:
        """The level, given also the sum of the absolute values of the terms."""
        # Terms far below one are no true log-likelihoods, or are vanishing without end. Either
        # way, a gain that is small against one is no sign of convergence.
        return Level(value, xp.minimum(1, size / self.rows), epsilon() * size)

    def _free(self, params: Array, gradient: Array) -> Any:
        if self.box is None:
            return True
        return ~pinned(params, -gradient, self.box) & (self.box.lower < self.box.upper)


def _own_scale(hessian: Array, squared_slopes: Array, level: Level) -> Array:
    """The root of each diagonal curvature. Where the objective is straight, its slope stands in."""
    size = level.rounding / epsilon()
    return xp.sqrt(xp.maximum(abs(diagonal(hessian)), squared_slopes * reciprocal(size)))


def _lift(hessian: Array, norms: Array, free: Any) -> Array:
    """What to add to the diagonal so that Newton's step descends: zero in a bowl.

    This is Gill and Murray's modified Cholesky factorisation, which raises a pivot just enough to
    keep the factor small. So it follows a narrow valley, as a dominant diagonal would not.
    """
    index, shrink = positions(len(norms)), barrier(reciprocal(norms) * free)

    def clear(k: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, lift = state
        pivot, row = work[k, k], xp.where(index > k, work[k], 0)
        needed = xp.maximum(abs(pivot), greatest(row * row) / (1 + 1e-6))
        work = work - row[:, None] * (row * reciprocal(needed))
        return barrier((work, xp.where(index == k, needed - pivot, lift)))

    state = barrier(hessian * shrink * shrink[:, None]), xp.zeros_like(norms)
    return for_each_row(len(norms), clear, state)[1] * norms**2
