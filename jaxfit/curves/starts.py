"""What every curve problem does about start values, local optima and equal optima."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.curves.builtin import BUILTINS
from jaxfit.curves.checks import (
    faint_term,
    is_near,
    residual_pattern,
    sparse_wave,
    spurious,
    too_close_for_chance,
)
from jaxfit.curves.curve import Curve, Setting
from jaxfit.curves.outline import Outline
from jaxfit.curves.projection import Projection
from jaxfit.curves.search import Outcome, search, sweep
from jaxfit.curves.symmetry import Symmetry
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import Box, clip
from jaxfit.solver.problem import Problem
from jaxfit.solver.sums import sums

# A search fits its candidates to this many of the points at most.
_SEARCH_POINTS = 1024
# A rival's sum of squares is an estimate, which may be too high by this many variances.
_RIVAL_MARGIN = 0.3


class CurveProblem(Problem):
    """The parts of a curve fit that do not depend on its loss."""

    def __init__(self, setting: Setting, data: Dataset) -> None:
        self.setting, self.structure = setting, setting.structure
        self.curve, self.start, self.box = Curve(setting, data), data.start, data.box
        self.reverse_only = setting.program.reverse_only
        self.builtin = BUILTINS.get(setting.builtin or "")
        self.regular = np.isin(np.arange(len(data.start)), self.structure.linear)

    def guess(self) -> Array:
        """The best of a built-in's candidates, or of what fitted other datasets of the batch."""
        projection = Projection(Outline(self.curve), self.structure, self.box)
        candidates = self._candidates(projection)
        best = candidates[0]
        if len(candidates) > 1:
            shared = self.setting.shared and (self.builtin is None or self.builtin.gridded)
            best = candidates[jnp.argmin(projection.screen(candidates, shared))]
        params, _ = projection.solve(best)
        return jnp.where(jnp.isnan(self.start), self._usable(projection, params), self.start)

    def _candidates(self, projection: Projection) -> Array:
        """Rows of values for the nonlinear parameters."""
        layout, index = self.setting.layout, projection.nonlinear
        given = self.start[index]
        if not self.setting.guesses:
            return given[None]
        candidates = self.curve.data.extras.get("exemplars")
        if candidates is None:
            assert self.builtin is not None
            assert self.builtin.guess is not None
            names = [layout.names[layout.free[i]] for i in index]
            guesses = self.builtin.guess(projection.outline)
            candidates = jnp.array(
                [[guess[name] for name in names] for guess in guesses], given.dtype
            )
        if self.setting.started:
            candidates = jnp.where(jnp.isnan(given), candidates, given)
        return clip(candidates, self.box and Box(*(end[index] for end in self.box)))

    def search(self, params: Array, hold: Array) -> tuple[Array, Array, Array]:
        outline = thinned = Outline(self.curve)
        if self.setting.program.pointwise and len(outline.x) > _SEARCH_POINTS:
            thinned = Outline(Curve(self.setting, self._thinned(outline)))
        whole, thin = (Projection(o, self.structure, self.box) for o in (outline, thinned))
        held = jnp.where(hold, self.start, jnp.nan)
        outcome = params, params, jnp.zeros((), bool)

        def along(named: dict[str, Array], params: Array) -> Outcome:
            given, layout = held[whole.nonlinear], self.setting.layout
            grid = jnp.stack([named[layout.names[layout.free[i]]] for i in whole.nonlinear], 1)
            return sweep(whole, thin, self.box, jnp.where(jnp.isnan(given), grid, given), params)

        path = self.builtin and self.builtin.grid
        if path:
            outcome = along(named := path(outline), params)
        if not path or len(named) > 1:
            outcome = _further(outcome, params, partial(search, whole, thin, self.box, held))
        if self._has_rivals:
            outcome = _further(outcome, params, lambda p: along(self._rivals(outline, p)[0], p))
        found, origin, better = outcome
        return self._usable(whole, found), origin, better

    def doubts(self, params: Array) -> Array:
        if not self.setting.guesses:
            return jnp.zeros((), bool)
        outline = Outline(self.curve)
        residuals = self.curve.keep(outline.root * (self.curve.values(params) - outline.y))
        patterned, weak, left = residual_pattern(
            outline, residuals, len(params), bool(self.structure.angles)
        )
        if self.builtin and self.builtin.simple:
            patterned &= ~too_close_for_chance(left, outline.count - len(params))
        weak |= faint_term(outline, self.structure, params) | sparse_wave(outline, self.structure)
        doubted = patterned | weak | spurious(outline, self.structure, params)
        if self.builtin and self.builtin.doubtful:
            doubted |= self.builtin.doubtful(outline, self.curve.named(params))
        if self._has_rivals:
            margin = 1 + _RIVAL_MARGIN / (outline.count - len(params))
            doubted |= (self._rivals(outline, params)[1] < margin * (residuals**2).sum()).any()
        return doubted & self._lacks_start

    def began_far(self, origin: Array) -> Any:
        """From a borrowed start, that may end in a local optimum with no sign of being one."""
        if "exemplars" not in self.curve.data.extras:
            return False
        projection = Projection(Outline(self.curve), self.structure, self.box)
        if self.setting.started or self.setting.errors != "additive":
            # Only what was borrowed is judged, not a given height or a lift above zero.
            origin = projection.solve(origin[projection.nonlinear])[0]
        (squares,) = sums([projection.residuals(origin) ** 2])
        return ~is_near(projection.outline, squares) & self._lacks_start

    @property
    def _lacks_start(self) -> Array:
        return jnp.isnan(self.start[np.array(self.structure.nonlinear)]).any()

    @property
    def _has_rivals(self) -> bool:
        """They are curves of the whole model, which a fixed parameter would rule out."""
        layout = self.setting.layout
        return bool(self.builtin and self.builtin.rivals) and len(layout.free) == len(layout.names)

    def _rivals(self, outline: Outline, params: Array) -> tuple[dict[str, Array], Array]:
        assert self.builtin is not None
        assert self.builtin.rivals is not None
        return self.builtin.rivals(outline, self.curve.named(params))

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


def _further(outcome: Outcome, params: Array, step: Callable[[Array], Outcome]) -> Outcome:
    """Take another step of a search that began at `params`, and keep the better outcome."""
    *before, better = outcome
    *after, gains = step(jnp.where(better, before[0], params))
    found, origin = (jnp.where(better & ~gains, *pair) for pair in zip(before, after, strict=True))
    return found, origin, better | gains
