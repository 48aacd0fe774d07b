"""scipy's robust losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxfit.arrays.backend import using_numpy
from jaxfit.curves.losses.robust import ROBUST, Robust
from jaxfit.inputs.options import choose

_NAMES = ("linear", "soft_l1", "huber", "cauchy", "arctan")


class Loss(NamedTuple):
    name: str | None
    """What `fit_curve` calls it, if it has it."""
    robust: Robust
    scale: float

    def at(self, part: str, residuals: np.ndarray) -> np.ndarray:
        """A function of `Robust`, by its name, at some residuals."""
        with using_numpy():
            return np.asarray(getattr(self.robust, part)(np.square(residuals / self.scale)))


def read_loss(loss: Any, scale: Any) -> Loss | None:
    """The loss that scipy means by `loss` and `f_scale`, or None for squares."""
    if not callable(loss) and choose("loss", loss, _NAMES) == "linear":
        return None
    if not 0 < scale < np.inf:
        raise ValueError(f"f_scale must be positive, not {scale}")
    if not callable(loss) and loss in ROBUST:
        return Loss(loss, ROBUST[loss], scale)
    return Loss(None, _from_derivatives(loss if callable(loss) else _arctan), scale)


def _arctan(z: np.ndarray) -> list[np.ndarray]:
    slope = 1 / (1 + z**2)
    return [np.arctan(z), slope, -2 * z * slope**2]


def _from_derivatives(function: Callable) -> Robust:
    """From a function of a vector z, whose three rows are the loss and two derivatives."""

    def rows(z: np.ndarray) -> np.ndarray:
        found = np.asarray(function(z.ravel()), float)
        if found.shape != (3, z.size):
            raise ValueError(f"loss must return shape {(3, z.size)}, not {found.shape}")
        return found.reshape(3, *z.shape)

    def curvature(z: np.ndarray) -> np.ndarray:
        _, slope, second = rows(z)
        return slope + 2 * z * second

    parts: list[Any] = [lambda z: rows(z)[0], lambda z: rows(z)[1], curvature]
    return Robust(parts[0], parts[1], parts[2], tuning=1)
