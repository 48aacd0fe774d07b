"""Fits that Newton's method is not needed for, or cannot make in one descent."""

from functools import partial
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.sums import sums
from jaxfit.distributions.coordinates import Linked
from jaxfit.distributions.likelihood import SampleProblem
from jaxfit.solver.diagnosis import certify
from jaxfit.solver.local import Box, Level, Quadratic
from jaxfit.solver.newton import End, minimize
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.status import Status

_SHARPENING, _ITERATIONS = 10.0, 60


class ClosedForm(SampleProblem):
    """The maximum, from the family's formula. It is in the reported parameters throughout."""

    explicit = True

    def solve(self) -> Diagnosis:
        assert self.family.exact is not None
        found = self.family.exact(self.sample)
        params, stderr = jnp.stack(found.params), jnp.stack(found.stderr)
        domains = [domain for domain in self.family.domains if not self.family.trials]
        domains = domains or list(self.family.domains[1:])
        allowed = jnp.stack([d.allows(p) for d, p in zip(domains, params, strict=True)]).all()
        held = ~(stderr > 0)
        status = jnp.where(held.any(), Status.AT_BOUND, Status.OK)
        value = -self._loglik_at(params) if found.loglik is None else -found.loglik
        return Diagnosis(
            jnp.where(allowed, params, jnp.nan),
            Level(value + 0, jnp.ones_like(value), jnp.zeros_like(value)),
            jnp.where(allowed, status, Status.NO_OPTIMUM),
            jnp.diag(jnp.where(held, 0, stderr)),
            ~held,
            jnp.zeros_like(held),
        )

    def _loglik_at(self, values: Array) -> Array:
        return -sums([self.terms(self.coordinates.enter(values))])[0]

    def endless(self, diagnosis: Diagnosis) -> bool:
        return False

    def covariance_root(self, params: Array, level: Level, root: Array) -> Array:
        return root

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        return {"objective": level.value, "loglik": 0 - level.value, "n_obs": self.count}


class Sharpened(SampleProblem):
    """A likelihood with corners or cliffs, as the limit of smooth ones.

    The maximum moves nearly in a straight line as the blur shrinks, so each stage starts close.
    """

    def solve(self) -> Diagnosis:
        sharp, eps = self.bound, epsilon()
        stages = 8 if eps < 1e-10 else 3

        def sharpen(state: tuple[Array, Array], stage: Array) -> tuple[tuple[Array, Array], Array]:
            params, move = state
            self.blur(_SHARPENING ** -(stage + 1))
            ahead = params + move / _SHARPENING
            ahead = jnp.where(sums([self.terms(ahead)])[0] < jnp.inf, ahead, params)
            end = minimize(partial(self.expand), ahead, self.box, _ITERATIONS)
            settled = end.converged | (self._gain(end) < 1e-6)
            return (end.params, jnp.where(stage > 0, end.params - params, 0)), settled

        start = self.guess()
        steps = jnp.arange(stages, dtype=start.dtype)
        (params, _), settled = lax.scan(sharpen, (start, jnp.zeros_like(start)), steps)
        self.bound = sharp
        return self._diagnose(params, settled[-1])

    def differentiable(self, report: dict[str, Array]) -> Self:
        raise NotImplementedError(
            f"this {self.family.name} fit has no derivative: its maximum lies at a corner of the "
            "likelihood, and jumps as the data move. Fix the parameter that has the corner, "
            f"{self.family.names[0]!r}, or use a smooth family."
        )

    def _gain(self, end: End) -> Array:
        return end.local.propose(end.params, 1e-6 * end.local.norms, self.box).gain

    def _diagnose(self, params: Array, settled: Array) -> Diagnosis:
        """At a cliff the first parameter is held. At a corner its curvature is the expected one,
        which the squares of its slopes estimate under any censoring."""
        assert isinstance(self.coordinates, Linked)
        found, cliff = self.pointwise(params), self.family.edge is not None
        corner = found.slopes[0] ** 2 + found.bends[0]
        corner = jnp.where(sums([self.weights * corner])[0] > 0, corner, 0)
        level, gradient, information = self.spread(
            found._replace(bends=[found.bends[0] - corner, *found.bends[1:]])
        )
        first = jnp.array([cliff and k == 0 for k, _ in self.coordinates.columns])
        box = self.box or Box(jnp.full_like(params, -jnp.inf), jnp.full_like(params, jnp.inf))
        held = first | (params <= box.lower) | (params >= box.upper)
        self.box, self.regular = Box(*(jnp.where(held, params, end) for end in box)), True
        norms = jnp.sqrt(jnp.abs(jnp.diagonal(information)))
        local = Quadratic(level, jnp.zeros_like(gradient), information, norms)
        diagnosis = certify(self, End(params, local, jnp.zeros((), jnp.int32), settled))
        ridge = settled & (diagnosis.status == Status.NOT_CONVERGED) & jnp.isfinite(level.value)
        return diagnosis._replace(status=jnp.where(ridge, Status.UNIDENTIFIED, diagnosis.status))
