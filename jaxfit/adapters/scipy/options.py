"""Checking all the arguments of `curve_fit` but its data."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfit.adapters.scipy.losses import Loss, read_loss
from jaxfit.inputs.arrays import broadcasts_to, is_traced, numbers
from jaxfit.inputs.options import choose, not_among
from jaxfit.inputs.parameters import refuse

OPEN = -np.inf, np.inf
_COMMON = ("ftol", "xtol", "gtol", "maxfev")
_OF_LM = (*_COMMON, "col_deriv", "epsfcn", "factor", "diag")
_OF_THE_OTHERS = (
    *_COMMON,
    *("max_nfev", "loss", "f_scale", "x_scale", "diff_step", "tr_solver", "tr_options"),
    *("jac_sparsity", "verbose", "workers", "callback"),
)


class Options(NamedTuple):
    """The arrays have the parameters on their last axis."""

    start: np.ndarray | None
    lower: np.ndarray
    upper: np.ndarray
    method: str
    loss: Loss | None
    """None for squares."""
    most_passes: float

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.lower.shape[-1]

    @property
    def first(self) -> np.ndarray:
        """The start values, or else scipy's: one, moved to well inside any bounds."""
        if self.start is not None:
            return self.start
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        lower, upper = np.where(below, self.lower, 0), np.where(above, self.upper, 0)
        return np.select([below & above, above], [lower / 2 + upper / 2, upper - 1], lower + 1)


def floats(value: Any, name: str, dtype: Any = float) -> np.ndarray:
    """An argument as a NumPy array of doubles, or with `dtype=None` of the numbers that it has."""
    array = numbers(value, name)
    if is_traced(array):
        raise TypeError("curve_fit cannot run inside jit, vmap or grad. Use fit_curve, which can.")
    return np.asarray(array, dtype)


def read_options(
    f: Any, batched: bool, p0: Any, bounds: Any, method: Any, jac: Any, keywords: Mapping
) -> Options:
    """Raise as scipy does for options that are unknown, or that contradict each other."""
    if not callable(f):
        raise TypeError(
            f"f must be a function, not a {type(f).__name__}. For a built-in model or an "
            "expression, use fit_curve."
        )
    start = None if p0 is None else np.atleast_1d(floats(p0, "p0"))
    start = start if batched or start is None else start.ravel()
    lower, upper = _read_bounds(bounds, _count_parameters(f) if start is None else start.shape[-1])
    if start is not None and not ((lower < start) & (start < upper)).all():
        refuse(~np.isfinite(start), "p0 is not finite", each="parameter")
        refuse((start < lower) | (start > upper), "p0 lies outside the bounds", each="parameter")

    bounded = bounds is not OPEN and (np.isfinite(lower) | np.isfinite(upper)).any()
    method = choose("method", method, (None, "lm", "trf", "dogbox")) or ("trf" if bounded else "lm")
    if method == "lm" and bounded:
        raise ValueError('method="lm" takes no bounds: use "trf", or leave the method out')
    if not callable(jac):
        choose("jac", jac, (None, "2-point", "3-point", "cs"))
    _check_keywords(keywords, method)
    loss = read_loss(keywords.get("loss", "linear"), keywords.get("f_scale", 1.0))
    return Options(start, lower, upper, method, loss, _most_passes(keywords, method))


def _count_parameters(f: Callable) -> int:
    listed = inspect.signature(f).parameters.values()
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in listed) - 1
    if count < 1:
        raise ValueError("the signature of f does not show its number of parameters: give p0")
    return count


def _read_bounds(bounds: Any, size: int) -> tuple[np.ndarray, ...]:
    if bounds is OPEN:
        return np.full(size, -np.inf), np.full(size, np.inf)
    pair = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    if isinstance(pair, Mapping) or len(pair) != 2:
        raise ValueError("bounds must be (lower, upper), each a number or one for each parameter")
    ends = [floats(end, "bounds") for end in pair]
    for end in ends:
        if not broadcasts_to(end.shape[-1:], (size,)):
            raise ValueError(f"bounds has {end.shape[-1]} values for {size} parameters")
    lower, upper, _ = np.broadcast_arrays(*ends, np.empty(size))
    message = "each lower bound must lie below its upper one (np.inf is open), and does not"
    refuse(~(lower < upper), message, each="parameter")
    return lower, upper


def _check_keywords(keywords: Mapping, method: str) -> None:
    if "args" in keywords:
        raise ValueError("curve_fit takes no args: bind them to f with functools.partial")
    known, other = (_OF_LM, _OF_THE_OTHERS) if method == "lm" else (_OF_THE_OTHERS, _OF_LM)
    for name in keywords.keys() - known:
        if name in other:
            needed = "trf" if method == "lm" else "lm"
            raise TypeError(f'method="{method}" takes no keyword {name!r}; method="{needed}" does')
        raise TypeError(f"curve_fit: {not_among('keyword', name, known)}")
    if keywords.get("callback") is not None:
        raise ValueError("the iterations run in compiled code, which cannot call a callback")


def _most_passes(keywords: Mapping, method: str) -> float:
    limit = keywords.get("max_nfev", keywords.get("maxfev"))
    if limit is None or (limit == 0 and method == "lm"):
        return np.inf
    if not limit > 0:
        raise ValueError(f"the number of evaluations must be positive, not {limit}")
    return limit
