"""The objective of a fit to a sample, censored, truncated and regressed as it may be."""

from builtins import object as Bound  # PORT
from builtins import object as Derivatives  # PORT
from builtins import object as is_long  # PORT
from collections.abc import Sequence
from copy import copy
from functools import lru_cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.blocks import map_blocks
from jaxfit.arrays.sums import maxima, sums, total
from jaxfit.distributions.coordinates import Linked, Linking, Warped, Warping
from jaxfit.distributions.domains import DOMAINS
from jaxfit.distributions.observations import (
    Observed,
    observe,
)
from jaxfit.distributions.problem import LikelihoodObjective
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.setting import Setting
from jaxfit.distributions.terms import Term
from jaxfit.expressions.jet import Jet
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import Level
from jaxfit.solver.status import Status

# Up to here each second derivative is its own array. Beyond, matrix products are quicker.
_FEW_COEFFICIENTS = 7


@lru_cache(maxsize=256)
def _jet(term: Term, coordinates: Linking | Warping, dtype: Any) -> Jet:
    inputs, variables = coordinates.sizes

    def pointwise(*args: Array) -> Array:
        seen, target, rest = Observed(*args[:4]), args[4], args[5:]
        return term(seen, target, *coordinates.natives(rest[:inputs], rest[inputs:]))

    return Jet(pointwise, 5 + inputs, variables)


def sample_of(seen: Observed, weights: Array, setting: Setting, trials: Any) -> Sample:
    """One typical value for each observation."""
    lower, upper = seen[:2]
    if not setting.kinds.censored:
        return Sample(lower, weights, weights, sums([weights])[0], trials)
    support = setting.structure.family.values
    middle = jnp.where(
        jnp.isinf(lower), upper, jnp.where(jnp.isinf(upper), lower, lower / 2 + upper / 2)
    )
    # A limit at the end of the support tells nothing.
    telling = support.contains(jnp.ceil(middle) if support.discrete else middle)
    (largest,) = maxima([jnp.where(telling, middle, -jnp.inf)])
    weights = weights * telling
    events = jnp.where(upper < jnp.inf, weights, 0)
    return Sample(jnp.where(telling, middle, largest), weights, events, sums([weights])[0], trials)


class SampleSum(LikelihoodObjective):
    """A sum of `Term`s. Their derivatives are taken in the family's few parameters, and then
    spread over the coefficients."""

    checks_fixed = True
    _backward = False

    def __init__(self, setting: Setting, data: Dataset) -> None:
        self.setting, self.family = setting, setting.structure.family
        rules = partial(setting.rules, fixed=data.fixed)
        points = setting.flatten(self.survey(data, rules, len(setting.layout.free), True))
        self.observed = observe(points, self.family.values)
        trials = points.get("trials", setting.held(data.fixed).get(self.family.trials or ""))
        self.sample = sample_of(self.observed, self.weights, setting, trials)
        self.status = self._with_known_failures(self.status, data)

        self._counts = self.weights
        self.term, self.seen, self.target, self.weights = self.objective()
        self.coordinates: Linked | Warped
        if isinstance(spec := setting.coordinates, Warping):
            self.coordinates = Warped(spec, self.seen, self.sample, bool(self.family.log10_of))
        else:
            self.coordinates = Linked(spec, data, points, self.seen, self.sample)
        # Under truncation a parameter can cease to matter, as a location does far from the window.
        self.regular = not (setting.structure.regressed or setting.kinds.truncated)
        self.box = self.coordinates.box
        self.bound = self._first_bound = self.bind(self.term, self.target)

    def objective(self) -> tuple[Term, Observed, Array, Array]:
        """What is summed, over which observations, with what targets and weights."""
        term = Term(self.family, self.setting.kinds, one_limit=self.setting.one_limit)
        (lower, upper), target = self.observed[:2], jnp.zeros((), self.weights.dtype)
        if term.one_limit:
            limits = upper if self.setting.kinds.left else lower
            (target,) = maxima([jnp.where(lower < upper, limits, -jnp.inf)])
        return term, self.observed, target, self.weights

    def bind(self, term: Term, target: Array, seen: Observed | None = None) -> Bound:
        jet = _jet(term, self.setting.coordinates, self.weights.dtype)
        return jet.bind([*(seen or self.seen), target, *self.coordinates.inputs], self._backward)

    def differentiable(self, report: dict[str, Array]) -> Self:
        self._backward = True
        self.bound = self.bind(self.term, self.target)
        return self

    def terms(self, params: Sequence[Array] | Array) -> Array:
        return -self.weights * self.bound.value(self.coordinates.variables(params))

    def pointwise(self, params: Array) -> Derivatives:
        """The derivatives of each observation's `Term` in the variables."""
        return self.bound.derivatives(self.coordinates.variables(params))

    def equations(self, params: Array, held: Array) -> list[Array]:
        slopes = [-self.weights * s for s in self.bound.slopes(self.coordinates.variables(params))]
        columns = self.coordinates.columns
        return [slopes[k] if c is None else slopes[k] * c for k, c in columns]

    def derivatives(self, params: Array) -> tuple[Level, Array, Array]:
        # A block repeats the work on the data alone, which for counts is most of it.
        in_blocks = is_long(len(self.weights)) and not self.family.values.discrete
        if not in_blocks or self.bound is not self._first_bound:
            return self.spread(self.pointwise(params))
        arrays = self.weights, self.seen, self.target, self.coordinates.inputs
        points = self.coordinates.points if isinstance(self.coordinates, Linked) else {}
        parts = map_blocks(self._block_derivatives, (*arrays, points), params)
        level, gradient, hessian = jax.tree.map(lambda part: part.sum(axis=0), parts)
        return self.level(level.value, level.rounding / epsilon()), gradient, hessian

    def _block_derivatives(self, arrays: tuple, params: Array) -> tuple[Level, Array, Array]:
        """Those of some of the observations, in the coordinates of the whole sample."""
        block, coordinates = copy(self), copy(self.coordinates)
        block.weights, block.seen, target, coordinates.inputs, points = arrays
        if isinstance(coordinates, Linked):
            cut = {id(array): points[name] for name, array in coordinates.points.items()}
            coordinates.columns = [(k, cut.get(id(c))) for k, c in coordinates.columns]
            coordinates.points = points
        block.coordinates = coordinates
        block.bound = block.bind(self.term, target)
        return block.spread(block.pointwise(params))

    def spread(self, found: Derivatives) -> tuple[Level, Array, Array]:
        """The level, gradient and Hessian in the coordinates."""
        columns, weights = self.coordinates.columns, -self.weights
        if len(columns) <= _FEW_COEFFICIENTS:
            weighted = [(k, weights if c is None else weights * c) for k, c in columns]
            bends = [
                one * found.bend(k, m) * (1 if other is None else other)
                for index, (k, one) in enumerate(weighted)
                for m, other in columns[: index + 1]
            ]
            return self.summed(
                weights * found.value, [c * found.slopes[k] for k, c in weighted], bends
            )
        matrix, owners = self._design
        blocks = [
            matrix[owners == k]
            * weights
            @ (matrix * jnp.stack([found.bend(k, m) for m in owners])).T
            for k in range(len(found.slopes))
        ]
        gradient = (matrix * jnp.stack([found.slopes[k] for k in owners])) @ weights
        value, size = sums([weights * found.value, jnp.abs(weights * found.value)])
        return self.level(value, size), gradient, jnp.concatenate(blocks)

    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        found, (matrix, owners), weights = self.pointwise(params), self._design, -self.weights
        variables = range(len(found.slopes))
        moves = jnp.stack([basis[owners == k].T @ matrix[owners == k] for k in variables])

        def along_moves(changes: list[Array]) -> Array:
            return total(moves * (weights * jnp.stack(changes))[:, None], 0)

        slopes = along_moves(found.slopes)
        bent = [along_moves([found.bend(k, m) for m in variables]) for k in variables]
        hessian = jnp.hstack(list(moves)) @ jnp.hstack(bent).T
        value, size = sums([weights * found.value, jnp.abs(weights * found.value)])
        return self.level(value, size), slopes.sum(axis=1), hessian, jnp.square(slopes).sum(axis=1)

    @property
    def _design(self) -> tuple[Array, np.ndarray]:
        """A row for each coordinate, and the variable that each moves."""
        owners, columns = zip(*self.coordinates.columns, strict=True)
        rows = [jnp.broadcast_to(1 if c is None else c, self.weights.shape) for c in columns]
        return jnp.stack(rows).astype(self.weights.dtype), np.array(owners)

    def enter(self, values: Array) -> Array:
        return self.coordinates.enter(values)

    def leave(self, params: Array) -> Array:
        return self.coordinates.leave(params)

    def soften(self) -> None:
        if isinstance(self.coordinates, Linked):
            self.box = self.coordinates.whole_box()
        if self.setting.has_corners:
            self.blur(jnp.full_like(self.count, 1e-4))

    def blur(self, amount: Array) -> None:
        """From now on, use the family's smoothed density."""
        self.bound = self.bind(Term(self.family, self.setting.kinds, "smoothed"), amount)

    def loglik(self, params: Array) -> Array:
        """The log-likelihood, whatever the objective is."""
        bound = self.bind(Term(self.family, self.setting.kinds), self.count, self.observed)
        values = bound.value(self.coordinates.variables(params))
        return sums([jnp.where(self.used, self._counts * values, 0)])[0]

    def _with_known_failures(self, status: Array, data: Dataset) -> Array:
        """Some samples have no optimum in a family that can move or narrow without limit."""
        setting, support, (lower, upper) = self.setting, self.family.values, self.observed[:2]
        for name, value in setting.held(data.fixed).items():
            domain = setting.structure.domains.get(name, DOMAINS["real"])
            status = jnp.where(domain.allows(value), status, Status.INVALID_DATA)
        if not setting.unconstrained or not (setting.kinds.censored or self.family.collapses):
            return status
        highest, lowest = maxima([lower, -upper])
        endless = highest <= -lowest if self.family.collapses else jnp.zeros((), bool)
        if not support.discrete:
            endless |= (lowest == -jnp.inf) | (highest == -jnp.inf)
        elif support.high == jnp.inf and not self.family.trials:
            endless |= lowest == -jnp.inf
        return jnp.where((status == Status.OK) & endless, Status.NO_OPTIMUM, status)
