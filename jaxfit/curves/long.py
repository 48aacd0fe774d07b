"""Least squares on a long dataset, put together from the same problem on each of its blocks."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.curves.curve import Curve
from jaxfit.curves.squares import Linearized, Squares, Survey, factorize
from jaxfit.inputs.dataset import broken
from jaxfit.solver.blocks import map_blocks
from jaxfit.solver.local import Level
from jaxfit.solver.sums import gram


class Long(Squares):
    """`Squares` whose descents hold no array of the whole length but the data."""

    _whole = False
    """Whether the curve has been made safe to differentiate, which those of the blocks are not."""

    def differentiable(self, report: dict[str, Array]) -> Self:
        self._whole = True
        return super().differentiable(report)

    def survey(self) -> Survey:
        found, points = super().survey(), self.curve.data.points
        if points["y"].dtype != jnp.float32:
            return found
        # One rule for this type needs the range of all the x.
        return found._replace(faults=broken(points, self.setting.rules).sum())

    def over_points(self, function: Callable, *shared: Any, combine: Callable = jnp.sum) -> Any:
        if self._whole:
            return function(self.curve, *shared)
        return jax.tree.map(lambda parts: combine(parts, axis=0), self._blocks(function, *shared))

    def products(self, params: Array, scale: Array | None) -> tuple[Array, Level | None]:
        return self.over_points(lambda curve, *at: gram(_rows(curve, *at)), params, self.size), None

    def reduced(self, params: Array, scale: Array | None) -> Linearized:
        """The triangles of the blocks, one after another, have the inner products of the whole."""

        def triangle(curve: Curve, params: Array, size: Array) -> Array:
            *columns, residual = _rows(curve, params, size)
            left, upper, norms = factorize(columns, residual)
            rest = jnp.append(0 * norms, jnp.linalg.norm(left[-1]))
            return jnp.vstack([upper * jnp.append(norms, 1), rest])

        *columns, residual = jnp.concatenate(self._blocks(triangle, params, self.size)).T
        return Linearized(columns, residual)

    def _blocks(self, function: Callable, *shared: Any) -> Any:
        def run(points: dict[str, Array], rest: Any, *shared: Any) -> Any:
            return function(Curve(self.setting, rest._replace(points=points)), *shared)

        data = self.curve.data
        return map_blocks(run, data.points, data._replace(points={}), *shared)


def _rows(curve: Curve, params: Array, size: Array) -> list[Array]:
    """The slopes of the residuals, and the residuals, in units of `size`."""
    root = curve.root * (1 / size)
    residual, columns = curve.slopes(lambda params: curve.residuals(params, root), params)
    return [*columns, residual]
