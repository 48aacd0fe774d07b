"""JAX's primitives as NumPy functions, on values that end in an axis of points and one of datasets.

Each entry takes the types of the arguments and the settings of the primitive, and gives a function
of the arguments. It raises `NotImplementedError` for settings that it cannot follow.
"""

import importlib
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

Types = Sequence[tuple[tuple[int, ...], np.dtype]]
PRIMITIVES: dict[str, Callable[..., Callable]] = {}

_ELEMENTWISE: dict[str, Callable] = {
    **{
        name: getattr(np, name)
        for name in (
            *(
                "add",
                "abs",
                "sign",
                "square",
                "sqrt",
                "cbrt",
                "exp",
                "exp2",
                "expm1",
                "log",
                "log1p",
            ),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
            *("asinh", "acosh", "atanh", "floor", "ceil", "real", "imag", "conj", "nextafter"),
        )
    },
    **{"add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "is_finite": np.isfinite},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "shift_left": np.left_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"copy": np.asarray, "stop_gradient": np.asarray, "optimization_barrier": lambda *a: a},
    "shift_right_arithmetic": np.right_shift,
    "pow": lambda base, exponent: np.power(base, exponent, dtype=base.dtype),
    "rem": lambda a, b: (
        np.fmod(a, b) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b))
    ),
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": lambda x, *rising: reduce(lambda total, c: total * x + c, rising[::-1]),
    "shift_right_logical": lambda a, b: (a.view(f"u{a.itemsize}") >> b.view(f"u{b.itemsize}")).view(
        a.dtype
    ),
    "log2": np.log2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "complex": lambda real, imaginary: real + 1j * imaginary,
    "le_to": lambda a, b: (a <= b) | (b != b),
    "lt_to": lambda a, b: (a < b) | ((b != b) & (a == a)),
}
_IN_SCIPY = {
    **{"erf": "erf", "erfc": "erfc", "erf_inv": "erfinv", "lgamma": "gammaln", "digamma": "psi"},
    **{"polygamma": "polygamma", "bessel_i0e": "i0e", "bessel_i1e": "i1e"},
}
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _primitive(*names: str) -> Callable:
    """Enter a function of the settings and then the arguments, which needs no types."""

    def enter(function: Callable) -> Callable:
        for name in names:
            PRIMITIVES[name] = lambda types, **settings: partial(function, settings)
        return function

    return enter


def _in_scipy(name: str, types: Types, **_: Any) -> Callable:
    # Imported late: it takes longer than all of jaxfit.
    function = getattr(importlib.import_module("scipy.special"), name)
    return lambda *args: function(*args).astype(types[-1][1], copy=False)


def _reduction(combine: np.ufunc, types: Types, axes: Sequence[int], **_: Any) -> Callable:
    if not all(types[0][0]):
        raise NotImplementedError("an empty array")
    return partial(combine.reduce, axis=tuple(axes), dtype=types[0][1])


def _accumulation(combine: np.ufunc, types: Types, axis: int, reverse: bool) -> Callable:
    turn = partial(np.flip, axis=axis) if reverse else np.asarray
    return lambda x: turn(combine.accumulate(turn(x), axis, types[0][1]))


def _divide(types: Types, **_: Any) -> Callable:
    if types[0][1].kind in "fc":
        return np.divide
    return lambda top, bottom: np.where(
        bottom == 0, ~(0 * top), (top - np.fmod(top, bottom)) // bottom
    )


def _windows(shape: tuple, index: np.ndarray, sizes: Sequence[int], numbers: Any) -> tuple:
    """The places in an array that a gather or a scatter visits, and which need no clamping."""
    inner, dropped, indexed, paired, partners = numbers[:5]
    rank = index.ndim - 1 + len(inner)
    outer, following = [axis for axis in range(rank - 2) if axis not in inner], iter(inner)

    def steps(size: int, axis: int) -> np.ndarray:
        return np.arange(size).reshape(-1, *[1] * (rank - 1 - axis))

    places, within = [], np.True_
    for axis, size in enumerate(sizes):
        place: Any = np.zeros([1] * rank, int)
        if axis in paired:
            place = place + steps(shape[axis], outer[partners[paired.index(axis)]])
        elif axis not in dropped:
            place = place + steps(size, next(following))
        if axis in indexed:
            start = np.expand_dims(index[..., indexed.index(axis), :, :], inner).astype(int)
            clamped = start.clip(0, shape[axis] - size)
            place, within = place + clamped, within & (clamped == start)
        places.append(place)
    return (*places, steps(shape[-2], rank - 2), steps(shape[-1], rank - 1)), within


@_primitive("gather")
def _gather(settings: dict, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    places, within = _windows(
        x.shape, index, settings["slice_sizes"], settings["dimension_numbers"]
    )
    found = np.broadcast_to(
        x[places], np.broadcast_shapes(*map(np.shape, places), index.shape[-2:])
    )
    if "FILL" in settings["mode"].name:
        return np.where(within, found, np.asarray(settings["fill_value"], x.dtype))
    return found


def _scatter(combine: Any, types: Types, dimension_numbers: Any, mode: Any, **_: Any) -> Callable:
    inner, dropped, _, paired = dimension_numbers[:4]
    lengths = (types[2][0][axis] for axis in inner)
    sizes = [
        1 if axis in (*dropped, *paired) else next(lengths) for axis in range(len(types[0][0]))
    ]

    def scatter(*arrays: np.ndarray) -> np.ndarray:
        x, index, updates = _alike(arrays)
        places, within = _windows(x.shape, index, sizes, dimension_numbers)
        kept = np.broadcast_to(within | (mode.name == "CLIP"), updates.shape)
        at = np.broadcast_to(np.ravel_multi_index(places, x.shape), updates.shape)[kept]
        result = x.flatten()
        (combine.at if combine else np.put)(result, at, updates[kept])
        return result.reshape(x.shape)

    return scatter


def _dot(types: Types, dimension_numbers: Any, **_: Any) -> Callable:
    (summed, paired), ranks = dimension_numbers, [len(shape) for shape, _ in types]
    left, right = list(range(ranks[0])), list(range(ranks[0], sum(ranks)))
    for one, other in (*zip(*summed, strict=True), *zip(*paired, strict=True)):
        right[other] = one
    free = [axis for axis in left + right if (axis in left) != (axis in right)]
    result = [*paired[0], *free, ...]
    axes: Any = [*left, ...], [*right, ...], result
    return lambda a, b: np.einsum(a, axes[0], b, axes[1], axes[2], optimize=True)


PRIMITIVES |= {name: partial(lambda f, *_, **__: f, f) for name, f in _ELEMENTWISE.items()}
PRIMITIVES |= {name: partial(_in_scipy, other) for name, other in _IN_SCIPY.items()}
PRIMITIVES |= {f"cum{name}": partial(_accumulation, f) for name, f in _REDUCTIONS.items()}
PRIMITIVES |= {
    f"reduce_{name}": partial(_reduction, f)
    for name, f in (_REDUCTIONS | {"and": np.bitwise_and, "or": np.bitwise_or}).items()
}
PRIMITIVES |= {"div": _divide, "dot_general": _dot}
PRIMITIVES |= {"scatter": partial(_scatter, None), "scatter-add": partial(_scatter, np.add)}


@_primitive("integer_pow")
def _integer_power(settings: dict, x: np.ndarray) -> np.ndarray:
    # NumPy takes the general, slow way for any exponent above two.
    power = reduce(np.multiply, [x] * abs(settings["y"]) or [np.ones_like(x)])
    return power if settings["y"] >= 0 else 1 / power


@_primitive("platform_index")
def _platform(settings: dict) -> np.ndarray:
    branches = enumerate(settings["platforms"])
    return np.full(
        (1, 1), next(i for i, names in branches if not names or "cpu" in names), np.int32
    )


@_primitive("round")
def _round(settings: dict, x: np.ndarray) -> np.ndarray:
    return np.rint(x) if settings["rounding_method"] else np.trunc(x + np.copysign(0.5, x))


@_primitive("select_n")
def _select(_: dict, which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    return (
        np.where(which, *cases[::-1]) if len(cases) == 2 else np.choose(which, cases, mode="clip")
    )


@_primitive("convert_element_type")
def _convert(settings: dict, x: np.ndarray) -> np.ndarray:
    dtype = settings["new_dtype"]
    x = x if dtype.kind in "cb" else x.real
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype, copy=False)
    # XLA takes the nearest whole number in range, and zero for NaN. NumPy leaves those undefined.
    limits = np.iinfo(dtype)
    inside = np.where(x != x, 0, x.clip(limits.min, limits.max)).astype(dtype)
    return np.where(x >= limits.max, dtype.type(limits.max), inside)


@_primitive("bitcast_convert_type")
def _bitcast(settings: dict, x: np.ndarray) -> np.ndarray:
    return x.view(settings["new_dtype"])


@_primitive("broadcast_in_dim")
def _broadcast(settings: dict, x: np.ndarray) -> np.ndarray:
    sizes = dict(zip(settings["broadcast_dimensions"], x.shape, strict=False))
    core = [sizes.get(axis, 1) for axis in range(len(settings["shape"]))]
    return np.broadcast_to(x.reshape(*core, *x.shape[-2:]), (*settings["shape"], *x.shape[-2:]))


@_primitive("iota")
def _iota(settings: dict) -> np.ndarray:
    return np.indices(settings["shape"], settings["dtype"])[settings["dimension"], ..., None, None]


@_primitive("transpose")
def _transpose(settings: dict, x: np.ndarray) -> np.ndarray:
    return x.transpose(*settings["permutation"], -2, -1)


@_primitive("reshape")
def _reshape(settings: dict, x: np.ndarray) -> np.ndarray:
    x = x.transpose(*settings["dimensions"], -2, -1) if settings["dimensions"] else x
    return x.reshape(*settings["new_sizes"], *x.shape[-2:])


@_primitive("squeeze")
def _squeeze(settings: dict, x: np.ndarray) -> np.ndarray:
    return x.squeeze(tuple(settings["dimensions"]))


@_primitive("rev")
def _reverse(settings: dict, x: np.ndarray) -> np.ndarray:
    return np.flip(x, settings["dimensions"])


@_primitive("slice")
def _slice(settings: dict, x: np.ndarray) -> np.ndarray:
    strides = settings["strides"] or [1] * x.ndim
    return x[tuple(map(slice, settings["start_indices"], settings["limit_indices"], strides))]


@_primitive("pad")
def _pad(settings: dict, x: np.ndarray, filling: np.ndarray) -> np.ndarray:
    x, filling = _alike([x, filling])
    for axis, (before, after, between) in enumerate(settings["padding_config"]):
        size, x = x.shape[axis], np.moveaxis(x, axis, 0)
        places = before + (between + 1) * np.arange(size)
        length = before + size + between * max(size - 1, 0) + after
        inside = (places >= 0) & (places < length)
        padded = np.broadcast_to(filling, (length, *x.shape[1:])).copy()
        padded[places[inside]] = x[inside]
        x = np.moveaxis(padded, 0, axis)
    return x


@_primitive("dynamic_slice")
def _dynamic_slice(settings: dict, x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    for axis, (start, size) in enumerate(zip(starts, settings["slice_sizes"], strict=True)):
        steps = np.arange(size).reshape([-1 if k == axis else 1 for k in range(x.ndim)])
        x = np.take_along_axis(x, start.clip(0, x.shape[axis] - size) + steps, axis)
    return x


def _alike(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    batch = np.broadcast_shapes(*(array.shape[-2:] for array in arrays))
    return [np.broadcast_to(array, array.shape[:-2] + batch) for array in arrays]


@_primitive("concatenate")
def _concatenate(settings: dict, *arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(_alike(arrays), settings["dimension"])


@_primitive("stack")
def _stack(settings: dict, *arrays: np.ndarray) -> np.ndarray:
    return np.stack(_alike(arrays), settings["axis"])


@_primitive("unstack")
def _unstack(settings: dict, x: np.ndarray) -> Any:
    return np.moveaxis(x, settings["axis"], 0)


@_primitive("split")
def _split(settings: dict, x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, np.cumsum(settings["sizes"])[:-1], settings["axis"])


@_primitive("argmax")
def _argmax(settings: dict, x: np.ndarray) -> np.ndarray:
    return x.argmax(*settings["axes"]).astype(settings["index_dtype"])


@_primitive("argmin")
def _argmin(settings: dict, x: np.ndarray) -> np.ndarray:
    return x.argmin(*settings["axes"]).astype(settings["index_dtype"])


@_primitive("sort")
def _sort(settings: dict, *arrays: np.ndarray) -> list[np.ndarray]:
    whole, axis = _alike(arrays), settings["dimension"]
    order = np.lexsort(whole[: settings["num_keys"]][::-1], axis)
    return [np.take_along_axis(array, order, axis) for array in whole]
