"""A model at the points of some datasets, with their weights."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.blocks import is_long, map_blocks
from jaxfit.arrays.columns import Batched
from jaxfit.arrays.linalg import (
    cholesky,
    diagonal,
    identity,
    solve_lower,
    square_root,
    transpose,
)
from jaxfit.arrays.sums import product, sums, total
from jaxfit.expressions.elementary import divide, log
from jaxfit.expressions.jet import Jet, orders
from jaxfit.inputs.dataset import Dataset, present

if TYPE_CHECKING:
    from jaxfit.curves.spec import CurveSpec

Params = Sequence[Array] | Array
"""The free parameters."""


class Curve(Batched):
    """The model and the data. If `safely`, it can be differentiated backward."""

    def __init__(self, spec: "CurveSpec", data: Dataset, safely: bool = False) -> None:
        self.spec, self.data, points = spec, data, data.points
        self.inputs = [points[name] for name in spec.predictors]
        self.used = present({k: a for k, a in points.items() if k != "y" or not spec.complete})
        self.y = self.keep(points["y"])
        self.target = self.keep(log(self.y)) if spec.errors == "log" else self.y
        """y on the scale where its errors add."""
        self.model = Jet(spec.program, self.inputs, data.consts, safely)

        root = (
            square_root(points["weights"]) if "weights" in points else xp.ones_like(self.y[:1, :1])
        )
        root = root / xp.where(self.used, points["sigma"], 1) if "sigma" in points else root
        if spec.y_power:
            root = root / (self.y if spec.y_power == 2 else xp.sqrt(self.y))
        self.root = self.keep(root)
        """The roots of the weights, which are zero at the points that do not count."""
        covariance = data.extras.get("covariance")
        self.mixing = None if covariance is None else _whitening(covariance, self.used)
        """For correlated errors, the matrix that makes them independent."""
        self.weighted = bool(spec.y_power or {"weights", "sigma"} & points.keys())

    @property
    def length(self) -> int:
        return len(self.y)

    @property
    def in_blocks(self) -> bool:
        """Whether sums over the points are taken a block at a time."""
        separable = self.spec.program.pointwise and self.mixing is None and not self.model.safely
        return separable and is_long(self.length)

    def map_blocks(self, function: Callable, *others: Any) -> Any:
        """`function(curve, *others)` for the curve of each block, stacked on a first axis.

        Compiled code then holds no array of the whole length but the data.
        """

        def run(points: dict[str, Array], rest: Dataset, *others: Any) -> Any:
            return function(Curve(self.spec, rest._replace(points=points)), *others)

        if not self.in_blocks:
            return jax.tree.map(lambda array: array[None], function(self, *others))
        return map_blocks(
            run, self.data.points, self.length, self.data._replace(points={}), *others
        )

    def sum_blocks(self, function: Callable, *others: Any) -> Any:
        """The results of `map_blocks`, added up."""
        if not self.in_blocks:
            return function(self, *others)
        return jax.tree.map(total, self.map_blocks(function, *others))

    def keep(self, vector: Array) -> Array:
        """Zero at the points that do not count."""
        return xp.where(self.used, vector, 0)

    def merged(self, params: Params) -> list[Array]:
        """All the model's parameters, with the fixed ones."""
        return self.spec.layout.merge(params, self.data.fixed)

    def values(self, params: Params) -> Array:
        """The model. Anything, even NaN, at the points that do not count."""
        return self.derivatives(params, (), 1)[0]

    def slopes(self, params: Params, among: Sequence[int] | None = None) -> tuple[Array, list]:
        """The model, and its derivative in each of the free parameters, or in some."""
        values, *columns = self.derivatives(
            params, range(len(params)) if among is None else among, 1
        )
        return values, columns

    def derivatives(self, params: Params, among: Sequence[int], degree: int) -> list[Array]:
        """Those of the model in some free parameters, as `orders` lists them."""
        wanted = orders([self.spec.layout.free[i] for i in among], degree)
        found = self.model.derivatives(self.merged(params), wanted)
        if not self.model.safely:
            return found
        return [xp.where(self.used, array, not index) for index, array in enumerate(found)]

    def linked(self, params: Params, degree: int) -> list[Array]:
        """The `derivatives` in all free parameters, on the scale where the errors add."""
        size = len(params) if degree else 0
        values, *rest = self.derivatives(params, range(size), degree)
        if self.spec.errors != "log":
            return [values, *rest]
        inverse = xp.where(values == 0, 0, divide(xp.ones_like(values), values))
        slopes = [slope * inverse for slope in rest[:size]]
        pairs = zip(rest[size:], orders(range(size), degree)[1 + size :], strict=True)
        return [log(values), *slopes, *(a * inverse - slopes[i] * slopes[j] for a, (i, j) in pairs)]

    def residuals(self, params: Params, root: Array, degree: int = 0) -> list[Array]:
        """The whitened residuals, and their derivatives up to a degree."""
        values, *rest = self.linked(params, degree)
        return [self.whiten(vector, root) for vector in (values - self.target, *rest)]

    def unweighted_squares(self, params: Params) -> Array:
        """The sum of the squared residuals of y itself."""
        return sums([xp.square(self.keep(self.values(params) - self.y))])[0]

    def whiten(self, vector: Array, root: Array | None = None) -> Array:
        """Divide by the errors, given as the roots of weights if not the dataset's own."""
        root = self.root if root is None else root
        vector = xp.where(root == 0, 0, root * vector)
        return vector if self.mixing is None else product(self.mixing, vector[:, None])[:, 0]

    def log_weight(self) -> Array:
        """The logarithm of the determinant of `whiten`, and of any logarithm of y, at the data."""
        terms = [-self.target] if self.spec.errors == "log" else []
        if self.weighted or self.mixing is not None:
            terms.append(
                self.keep(log(self.root if self.mixing is None else diagonal(self.mixing)))
            )
        return sum(sums(terms), xp.zeros_like(self.y[0, :1]))


def _whitening(covariance: Array, used: Array) -> Array:
    unit = identity(len(used))
    matrix = xp.where(used & used[:, None], covariance, unit)
    scale = xp.sqrt(diagonal(matrix))
    symmetric = (abs(matrix - transpose(matrix)) <= 1e-5 * scale * scale[:, None]).all((0, 1))
    return xp.where(symmetric, solve_lower(cholesky(matrix), unit), xp.nan)
