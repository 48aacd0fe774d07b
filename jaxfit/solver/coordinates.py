"""The map from the vector that the solver moves to the free parameters that are reported."""

from jaxfit.arrays.backend import Array
from jaxfit.arrays.columns import Batched


class Coordinates(Batched):
    """The identity. A link or a warp overrides it, and J is then the Jacobian of `leave`."""

    def enter(self, values: Array) -> Array:
        """The solver's parameters, from the reported ones."""
        return values

    def leave(self, params: Array) -> Array:
        """The reported parameters, from the solver's."""
        return params

    def push(self, params: Array, moves: Array) -> Array:
        """J @ moves. For a root of the covariance C, that is a root of J C J'."""
        return moves

    def pull(self, params: Array, gradient: Array, hessian: Array = None) -> tuple[Array, Array]:
        """The gradient and any Hessian of a function of the reported parameters, in the solver's.

        A parameter in which the gradient is zero adds nothing, even where J is infinite.
        """
        return gradient, hessian

    def reported(self, determined: Array) -> Array:
        """Which of the reported parameters have an error, given which of the solver's have."""
        return determined
