"""Reading `xdata`, `ydata` and `sigma` as scipy does, for a batch too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxfit.adapters.scipy.options import Options, floats
from jaxfit.batch.settings import precision
from jaxfit.curves.options import check_correlated
from jaxfit.inputs.arrays import broadcasts_to
from jaxfit.inputs.options import choose
from jaxfit.result import Fit

# A longer first axis of xdata holds datasets, without any need to try it on the function.
_MOST_PREDICTORS = 256


class Columns(dict):
    """A table's columns as arrays, by key or by attribute. A series takes no traced operand."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"xdata reaches f as its columns by name, and {name!r} is none")
        return self[name]


@dataclass(frozen=True)
class Data:
    """At most one of `sigma` and `covariance` is set."""

    x: Any
    y: np.ndarray
    own_x: bool
    """Whether x ends in the axes of y, and so differs between datasets."""
    sigma: np.ndarray | None = None
    covariance: np.ndarray | None = None
    counted: Any = True
    """Which points have no NaN, if some have."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the batch."""
        return self.y.shape[:-1]

    @property
    def length(self) -> int:
        return self.y.shape[-1]

    @property
    def has_points(self) -> bool:
        """Whether the last axis of x is that of the observations."""
        return isinstance(self.x, np.ndarray) and self.x.shape[-1:] == (self.length,)

    @cached_property
    def factor(self) -> np.ndarray:
        """Cholesky's, of the covariance with the points that do not count set apart."""
        matrix: Any = self.covariance
        if self.counted is not True:
            pairs = self.counted[..., None] & self.counted[..., None, :]
            matrix = np.where(pairs, matrix, np.eye(self.length))
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError as error:
            raise ValueError("as a covariance, sigma must be positive definite") from error

    def whiten(self, columns: np.ndarray) -> np.ndarray:
        """Divide some columns by the errors. Points that do not count become zero."""
        with np.errstate(all="ignore"):
            columns = columns if self.sigma is None else columns / self.sigma[..., None]
        columns = np.where(np.asarray(self.counted)[..., None], columns, 0)
        return columns if self.covariance is None else np.linalg.inv(self.factor) @ columns

    def residuals(self, fit: Fit) -> np.ndarray:
        """y less the curves of a fit, over the errors."""
        return self.whiten(fit.residuals[..., None])[..., 0]

    def take(self, index: tuple) -> "Data":
        """The errors and observations of some datasets."""

        def pick(array: Any, axes: int = 1) -> Any:
            if np.ndim(array) <= axes:
                return array
            return np.broadcast_to(array, self.shape + array.shape[-axes:])[index]

        parts = pick(self.sigma), pick(self.covariance, 2), pick(self.counted)
        return Data(None, pick(self.y), False, *parts)


def read_data(
    f: Callable,
    xdata: Any,
    ydata: Any,
    sigma: Any,
    check_finite: bool | None,
    nan_policy: Any,
    options: Options,
) -> Data:
    """Check the arrays, and leave out the points that no dataset has."""
    choose("nan_policy", nan_policy, (None, "raise", "omit"))
    x, y = _read_x(xdata), floats(ydata, "ydata", None)
    if not y.size:
        raise ValueError("ydata is empty")
    if y.size == 1 and y.ndim < 2:
        # As in scipy, one number stands for all, so that f may return residuals.
        y = np.broadcast_to(y, np.atleast_1d(_try_out(f, x, options)).shape[-1:])
    data = _with_sigma(Data(x, y, _is_own(f, x, y, options)), sigma)

    named = {"xdata": x, "ydata": y, "sigma": data.sigma}
    checks = nan_policy is None if check_finite is None else check_finite
    # An infinite sigma gives a point no weight.
    flawed = {
        name: np.isnan(array) if name == "sigma" or not checks else ~np.isfinite(array)
        for name, array in named.items()
        if isinstance(array, np.ndarray)
    }
    flawed = {name: where for name, where in flawed.items() if where.any()}
    if nan_policy and isinstance(x, Columns):
        flawed |= _gaps_in_columns(f, data, options)
    for name, where in flawed.items():
        if checks or nan_policy == "raise" or (name == "xdata" and not data.has_points):
            raise ValueError(
                f"{name} must not contain infs or NaNs, and has one at "
                f'{np.argwhere(where)[0].tolist()}. nan_policy="omit" leaves out points with a NaN.'
            )
    data = _omit(data, flawed) if flawed else data
    if data.length < options.size:
        hint = " Any axes of ydata before its last are a batch." if data.shape else ""
        raise TypeError(f"{data.length} points are too few for {options.size} parameters.{hint}")
    if data.covariance is not None and data.covariance.ndim == 2 and data.counted is True:
        data.factor  # noqa: B018, as every dataset would fail without one.
    return data


def _read_x(xdata: Any) -> Any:
    """Arrays as arrays of doubles, and anything else as it is."""
    if hasattr(xdata, "columns"):
        return Columns({name: np.asarray(xdata[name]) for name in xdata.columns})
    if isinstance(xdata, Mapping):
        return Columns({name: _column(value, name) for name, value in xdata.items()})
    is_array = isinstance(xdata, list | tuple | range) or hasattr(xdata, "__array__")
    return floats(xdata, "xdata") if is_array and not np.isscalar(xdata) else xdata


def _column(value: Any, name: str) -> Any:
    if np.ma.isMaskedArray(value):
        return floats(value, f"xdata[{name!r}]")
    return np.asarray(value) if np.ndim(value) == 1 else value


def _try_out(f: Callable, x: Any, options: Options) -> Any:
    with precision(float), np.errstate(all="ignore"):
        return f(x, *options.first.reshape(-1, options.size)[0])


def _gaps_in_columns(f: Callable, data: Data, options: Options) -> dict[str, np.ndarray]:
    """Where the columns that f reads have a NaN. A table may hold others, which drop no point."""
    gaps = {
        name: column != column
        for name, column in data.x.items()
        if isinstance(column, np.ndarray) and column.dtype.kind == "f"
        if column.shape[-1:] == (data.length,) and np.isnan(column).any()
    }
    read = set()

    class Watched(Columns):
        def __getitem__(self, name: Any) -> Any:
            read.add(name)
            return super().__getitem__(name)

    if gaps:
        _try_out(f, Watched(data.x), options)
    return {
        f"xdata[{name!r}]": where.reshape(-1, data.length).any(axis=0)
        for name, where in gaps.items()
        if name in read or not read
    }


def _is_own(f: Callable, x: Any, y: np.ndarray, options: Options) -> bool:
    """Whether each dataset has its own x. A (k, M) x that makes one curve is k predictors."""
    if y.ndim == 1 or not isinstance(x, np.ndarray) or x.shape[-y.ndim :] != y.shape:
        return False
    if x.ndim > 2 or len(x) > _MOST_PREDICTORS:
        return True
    try:
        return np.shape(_try_out(f, x, options)) != y.shape[-1:]
    except (TypeError, ValueError, IndexError):
        return True


def _with_sigma(data: Data, sigma: Any) -> Data:
    if sigma is None:
        return data
    array, square = floats(sigma, "sigma", None), (data.length,) * 2
    deviations = array.size == 1 or broadcasts_to(array.shape, data.y.shape)
    matrices = array.shape[-2:] == square and broadcasts_to(array.shape[:-2], data.shape)
    # With as many datasets as points, only the values can tell which is meant.
    if matrices and (not deviations or (_is_symmetric(array) and array.min() < array.max())):
        check_correlated(data.length)
        return replace(data, covariance=floats(array, "sigma"))
    if not deviations:
        raise ValueError(
            f"sigma has shape {array.shape}, but must broadcast to ydata's {data.y.shape}, or be a "
            f"covariance of shape {square}"
        )
    array = floats(array, "sigma")
    return replace(data, sigma=array.reshape(()) if array.size == 1 else array)


def _is_symmetric(matrix: np.ndarray) -> bool:
    return np.allclose(matrix, matrix.mT, rtol=1e-5, atol=1e-9 * np.abs(matrix).max())


def _omit(data: Data, nans: dict[str, np.ndarray]) -> Data:
    missing = np.zeros(data.y.shape, bool)
    for name, where in nans.items():
        kept_axes = data.y.ndim if data.own_x or name != "xdata" else 1
        missing |= where.any(axis=tuple(range(where.ndim - kept_axes)))
    kept = ~missing.all(axis=tuple(range(len(data.shape))))
    if not kept.any():
        raise ValueError("every point has a NaN, so none is left to fit")
    if not data.has_points or kept.all():
        return replace(data, counted=~missing)

    def cut(array: Any) -> Any:
        return array[..., kept] if np.shape(array)[-1:] == kept.shape else array

    covariance = None if data.covariance is None else cut(cut(data.covariance).mT).mT
    counted = ~cut(missing) if cut(missing).any() else True
    return Data(cut(data.x), cut(data.y), data.own_x, cut(data.sigma), covariance, counted)
