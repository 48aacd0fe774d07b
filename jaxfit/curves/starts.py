"""What every curve problem does about start values, local optima and equal optima."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.curves.builtin import BUILTINS
from jaxfit.curves.checks import aliased, residual_pattern
from jaxfit.curves.curve import Curve, Setting
from jaxfit.curves.outline import Outline
from jaxfit.curves.projection import Projection
from jaxfit.curves.search import search
from jaxfit.curves.symmetry import Symmetry
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import clip
from jaxfit.solver.problem import Problem

# A search fits its candidates to this many of the points at most.
_SEARCH_POINTS = 1024


class CurveProblem(Problem):
    """The parts of a curve fit that do not depend on its loss."""

    def __init__(self, setting: Setting, data: Dataset) -> None:
        self.setting, self.structure = setting, setting.structure
        self.curve, self.start, self.box = Curve(setting, data), data.start, data.box
        self.builtin = BUILTINS.get(setting.builtin or "")
        self.regular = np.isin(np.arange(len(data.start)), self.structure.linear)

    def guess(self) -> Array:
        """The best of a built-in's candidates, or of what fitted other datasets of the batch."""
        projection = Projection(Outline(self.curve), self.structure, self.box)
        given, exemplars = self.start[projection.nonlinear], self.curve.data.extras.get("exemplars")
        if exemplars is not None:
            candidates = exemplars
        elif self.builtin and self.builtin.guess and len(given):
            names = [
                self.setting.layout.names[self.setting.layout.free[i]] for i in projection.nonlinear
            ]
            guesses = self.builtin.guess(projection.outline)
            candidates = jnp.array(
                [[guess[name] for name in names] for guess in guesses], given.dtype
            )
        else:
            candidates = given[None]
        if self.setting.started:
            candidates = jnp.where(jnp.isnan(given), candidates, given)
        if self.box is not None:
            candidates = jnp.clip(candidates, *(end[projection.nonlinear] for end in self.box))
        best, shared = (
            candidates[0],
            self.setting.shared and (self.builtin is None or self.builtin.gridded),
        )
        if len(candidates) > 1:
            best = candidates[jnp.argmin(projection.screen(candidates, shared))]
        return jnp.where(
            jnp.isnan(self.start), self._usable(projection, projection.solve(best)[0]), self.start
        )

    def search(self, params: Array, hold: Array) -> tuple[Array, Array, Array]:
        outline = thinned = Outline(self.curve)
        if self.setting.program.pointwise and len(outline.x) > _SEARCH_POINTS:
            thinned = Outline(Curve(self.setting, self._thinned(outline)))
        whole, thin = (Projection(o, self.structure, self.box) for o in (outline, thinned))
        found, origin, better = search(
            whole, thin, self.box, jnp.where(hold, self.start, jnp.nan), params
        )
        return self._usable(whole, found), origin, better

    def doubts(self, params: Array) -> Array:
        if not self.setting.guesses:
            return jnp.zeros((), bool)
        outline = Outline(self.curve)
        residuals = self.curve.keep(outline.root * (self.curve.values(params) - outline.y))
        patterned, weak, left = residual_pattern(outline, residuals, len(params))
        if self.builtin and self.builtin.simple:
            patterned, weak = patterned & (left > 0.01), weak & (len(self.structure.nonlinear) > 1)
        doubted = patterned | weak | aliased(outline, self.structure, params)
        return doubted & jnp.isnan(self.start[np.array(self.structure.nonlinear)]).any()

    def untidy(self, params: Array) -> Array:
        return self._symmetry().untidy(params)

    def canonical(self, params: Array) -> Array:
        return self._symmetry().canonical(params)

    def _symmetry(self) -> Symmetry:
        ordered = self.builtin.ordered if self.builtin else None
        return Symmetry(self.curve, self.structure, self.start, ordered)

    def _usable(self, projection: Projection, params: Array) -> Array:
        """A start at which the loss is defined."""
        return clip(
            params if self.setting.errors == "additive" else projection.lift(params), self.box
        )

    def _thinned(self, outline: Outline) -> Dataset:
        """One point from each of as many stretches of x. Uneven picks keep waves from aliasing."""
        shares = (
            np.arange(_SEARCH_POINTS) + np.random.default_rng(0).random(_SEARCH_POINTS)
        ) / _SEARCH_POINTS
        ranks = jnp.searchsorted(
            jnp.cumsum(outline.sort(outline.used)), shares * outline.count, side="right"
        )
        picks = outline.sort(jnp.arange(len(outline.x)))[ranks]
        data = self.curve.data
        extras = {name: value for name, value in data.extras.items() if name != "covariance"}
        return data._replace(
            points=jax.tree.map(lambda array: array[picks], data.points), extras=extras
        )
