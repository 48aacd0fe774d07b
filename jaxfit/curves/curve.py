"""A model at the points of one dataset, with their weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxfit.curves.structure import Structure, structure_of
from jaxfit.expressions.derivatives import jacobian
from jaxfit.expressions.elementary import log
from jaxfit.expressions.program import Program
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import Dataset, Rule, common_rules, present
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.linalg import singly, square_root


@dataclass(frozen=True)
class Setting:
    """What is known of a curve and its errors before any tracing."""

    program: Program
    layout: Layout
    predictors: tuple[str, ...]
    """The names of their arrays, in the order that the program takes them."""
    builtin: str | None
    """The name of the model, if it is one built-in."""
    loss: str
    errors: str
    y_power: int
    """The weights are divided by this power of y."""
    absolute: bool
    """Whether the size of the errors is known."""
    stderr: str | None
    started: bool
    missing: tuple[int, ...]
    """The free parameters that lack a start value."""
    ascending: bool = False
    """Whether x is known to need no sorting."""
    shared: bool = False
    """Whether the same candidate start is the same curve for every dataset."""
    complete: bool = False
    """Whether to take it that y has no NaN, so that datasets can share their weights."""

    @property
    def structure(self) -> Structure:
        return structure_of(self.program, self.layout)

    @property
    def plain(self) -> bool:
        """Whether the objective is the sum of the squared residuals of y itself."""
        return (self.loss, self.errors) == ("squared", "additive")

    @property
    def guesses(self) -> bool:
        """Whether some nonlinear parameter lacks a start value."""
        return not set(self.missing).isdisjoint(self.structure.nonlinear)

    def rules(self, points: dict[str, Any]) -> list[Rule]:
        """What the values must keep to."""
        y, rules = points["y"], common_rules(points)
        if "sigma" in points:
            message = (
                "is not positive, which would give that point infinite weight. For counts, use "
                'errors="poisson" in place of sigma=sqrt(y).'
            )
            rules.append(Rule("sigma", points["sigma"] <= 0, message))
        if self.errors == "log" or self.y_power:
            needs = 'errors="log"' if self.errors == "log" else "weighting by y"
            message = (
                f"is not positive, as {needs} requires. Use additive errors with equal weights, "
                'errors="poisson" for counts, or replace it with NaN to leave it out.'
            )
            rules.append(Rule("y", y <= 0, message))
        if self.errors == "poisson":
            message = (
                "is negative, and no count is. Fit raw counts, with the background in the model."
            )
            rules.append(Rule("y", y < 0, message))
        for name in self.predictors:
            x = points[name]
            if not self.program.pointwise:
                message = (
                    "is missing, but this model uses all of x at once. Give x, and mark y as NaN."
                )
                rules.append(Rule(name, x != x, message, always=True))
            if x.dtype == np.float32:
                xp = namespace(x)
                span = xp.where(x == x, x, -np.inf).max() - xp.where(x == x, x, np.inf).min()
                message = (
                    "is too far from zero for float32 to tell the points apart. Subtract an origin."
                )
                rules.append(Rule(name, (span > 0) & (abs(x) > 1e4 * span), message))
        return rules


class Curve:
    """The residuals of one dataset. Each of its vectors is zero at the points that do not count."""

    def __init__(self, setting: Setting, data: Dataset) -> None:
        self.setting, self.data, points = setting, data, data.points
        self.inputs = [points[name] for name in setting.predictors]
        self.used = present({k: a for k, a in points.items() if k != "y" or not setting.complete})
        self.y = jnp.where(self.used, points["y"], 0)
        self.target = self.keep(self.link(self.y))
        self._model = setting.program.bind(self.inputs, data.consts)

        root = square_root(points.get("weights", jnp.ones_like(self.inputs[0])))
        root = root / jnp.where(self.used, points["sigma"], 1) if "sigma" in points else root
        if setting.y_power:
            root = root / (self.y if setting.y_power == 2 else jnp.sqrt(self.y))
        self.root = self.keep(root)
        """The roots of the weights."""
        self.weighted = bool(setting.y_power or {"weights", "sigma"} & points.keys())
        self.mixing: Array | None = None
        """For correlated errors, the matrix that makes them independent."""
        if "covariance" in data.extras:
            self.mixing, self.weighted = (
                singly(_whitening, data.extras["covariance"], self.used),
                True,
            )

    def bind_safely(self) -> None:
        """From now on be safe to differentiate backward."""
        model = self.setting.program.bind_safely(self.inputs, self.data.consts)
        self._model = lambda params: jnp.where(self.used, model(params), 1)

    def named(self, params: Sequence[Array] | Array) -> dict[str, Array]:
        """All the parameters by name, with the fixed ones."""
        layout = self.setting.layout
        return dict(zip(layout.names, layout.merge(params, self.data.fixed), strict=True))

    def keep(self, vector: Array) -> Array:
        return jnp.where(self.used, vector, 0)

    def link(self, values: Array) -> Array:
        """Values on the scale where their errors add."""
        return log(values) if self.setting.errors == "log" else values

    def values(self, params: Sequence[Array] | Array) -> Array:
        """The model at the free parameters. Anything, even NaN, at points that do not count."""
        return self._model(self.setting.layout.merge(params, self.data.fixed))

    def linked(self, params: Sequence[Array] | Array) -> Array:
        return self.link(self.values(params))

    def residuals(self, params: Sequence[Array] | Array, root: Array) -> Array:
        return self.whiten(self.linked(params) - self.target, root)

    def plain_squares(self, params: Array) -> Array:
        """The sum of the squared residuals of y itself, unweighted."""
        return jnp.square(self.keep(self.values(params) - self.y)).sum()

    def slopes(self, function: Callable, params: Array) -> tuple[Array, Sequence[Array]]:
        """A function of the model's values, and its derivative in each of `params`."""
        return jacobian(function, params, self.setting.program.reverse_only)

    def whiten(self, vector: Array, root: Array | None = None) -> Array:
        """Divide by the errors, given as the roots of weights if not the dataset's own."""
        root = self.root if root is None else root
        vector = jnp.where(root == 0, 0, root * vector)
        return vector if self.mixing is None else self.mixing @ vector

    def log_weight(self) -> Array:
        """The logarithm of the determinant of `whiten`, and of `link` at the data."""
        total = jnp.zeros((), self.y.dtype)
        if self.weighted:
            root = self.root if self.mixing is None else jnp.diagonal(self.mixing)
            total = self.keep(log(root)).sum()
        return total - self.target.sum() if self.setting.errors == "log" else total


def _whitening(covariance: Array, used: Array) -> Array:
    identity = jnp.eye(len(used), dtype=covariance.dtype)
    matrix = jnp.where(used & used[:, None], covariance, identity)
    scale = jnp.sqrt(jnp.diagonal(matrix))
    symmetric = (jnp.abs(matrix - matrix.T) <= 1e-5 * scale * scale[:, None]).all()
    return jnp.where(
        symmetric, solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True), jnp.nan
    )
