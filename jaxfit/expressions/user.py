"""Tracing a user's Python function, and saying what to change when that cannot be done."""

import dis
import pickle
import traceback
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import errors

from jaxfit.arrays.backend import using_numpy
from jaxfit.batch.slots import slots
from jaxfit.expressions.bridge import UnsupportedError, call_bridged
from jaxfit.expressions.copies import LIBRARIES, is_users, references
from jaxfit.expressions.jet import Jet
from jaxfit.expressions.program import Traced, trace
from jaxfit.expressions.tape import Tape, for_tape

Example = Callable[[], list[np.ndarray] | None]
"""Gives the arrays of one dataset, if there is one, to check a trace on."""

_ADVICE: dict[type[Exception], str] = {
    errors.TracerBoolConversionError: (
        "it branches on the value of the data or of a parameter. Replace `if` with "
        "np.where(condition, a, b), `max` and `min` with np.maximum and np.minimum, and `and` and "
        "`or` with & and |"
    ),
    errors.NonConcreteBooleanIndexError: (
        "it selects values with a mask, as in y[x > 0]. Use np.where(x > 0, a, b) instead"
    ),
    errors.TracerArrayConversionError: (
        "it passes the data or a parameter to code that needs a real NumPy array. Use the "
        "counterpart of that call in jax.numpy or jax.scipy, or for an ODE jax.experimental.ode"
    ),
    errors.TracerIntegerConversionError: (
        "it uses the data or a parameter as a Python integer. Loops and sizes must be fixed"
    ),
    errors.ConcretizationTypeError: (
        "it needs the data or a parameter as a Python number, as float() does. Leave the "
        "conversion out, and use NumPy's functions on whole arrays"
    ),
    UnsupportedError: (
        "it calls a function that JAX lacks. Write that in terms of others, or for an ODE use "
        "jax.experimental.ode.odeint"
    ),
}
# The points at which a pointwise function is compared with its trace.
_CHECKED = 64
_TYPE_TESTS = ("isinstance", "type", "isscalar")
# The trace that goes with each tape.
_known = slots(256)


class UserFunction:
    """Calls a function on traced values, through the NumPy bridge if it needs that."""

    def __init__(self, function: Callable) -> None:
        self.function, self.bridged = function, False

    def __reduce__(self) -> tuple:
        # Plain pickle takes a function by its name. A lambda has none, and another process does
        # not know that of a function in a script or a notebook.
        import cloudpickle

        try:
            return _unpickled, (cloudpickle.dumps(self.function),)
        except (TypeError, pickle.PicklingError):
            return UserFunction, (self.function,)  # It refers to a lock, an open file or the like.

    @property
    def may_differ(self) -> bool:
        """Whether its trace might not be what it computes with NumPy arrays."""
        reached = filter(is_users, references(self.function, {}).values())
        return self.bridged or any(
            map(_may_act_otherwise, map(_code_of, (self.function, *reached)))
        )

    def __call__(self, *args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        if (function := for_tape(self.function, leaves[0])) is not None:
            return function(*args)
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self.function(*args)
        if not self.bridged:
            try:
                return self.function(*args)
            except (TypeError, ValueError, IndexError):
                self.bridged = True
        try:
            return call_bridged(self.function, *args)
        except (TypeError, ValueError, IndexError) as error:
            # NumPy reports some failed conversions as its own error, with JAX's as the cause.
            for kind, advice in _ADVICE.items():
                if isinstance(error, kind) or isinstance(error.__cause__, kind):
                    detail = f" ({error})" if kind is UnsupportedError else ""
                    raise TypeError(
                        f"the function cannot be traced: {advice}{detail}.{_where(error)}"
                    ) from error
            raise


def _unpickled(function: bytes) -> UserFunction:
    return UserFunction(pickle.loads(function))


def trace_user(
    function: Callable,
    users: Sequence[UserFunction],
    keys: tuple[str, ...] | None,
    params: int,
    length: int,
    example: Example = lambda: None,
    packed: bool = False,
) -> Traced:
    """Trace `function(data, *params)`, which calls the `users`. With `keys` the data are a dict."""
    flat, inputs = flatten(function, keys), len(keys or "x")
    record = partial(Tape, flat, [user.function for user in users], inputs + params)
    tape = None if packed else record()
    known = _known(tape.key, inputs, jax.enable_x64.value) if tape and tape.key else None
    if known:
        return Traced(known[0].program, known[0].consts, (length,) * len(known[0].shape))
    if tape and tape.hides_errors:
        # It would hide from a tracer, too, that it needs the bridge.
        for user in users:
            user.bridged = True
    traced = trace(flat, inputs, params, length, packed)
    concrete = not any(isinstance(const, jax.core.Tracer) for const in traced.consts)
    if concrete and traced.shape in ((), (length,)):
        if any(user.may_differ for user in users):
            _check(flat, params, length, example, traced)
        if known is not None and tape and traced.program.pointwise and record().key == tape.key:
            known.append(traced)
    return traced


def trace_by_name(function: Callable, layout: Any) -> Traced:
    """Trace a user's function of a dict of the parameters. The program takes them as a vector."""
    user, count = UserFunction(function), len(layout.names)
    try:
        return trace(lambda params: user(layout.by_name(params)), 0, count, None, packed=True)
    except KeyError as error:
        names = [tree.name for tree in layout.trees] or layout.names
        raise KeyError(
            f"{error} is not among the parameters, {', '.join(map(repr, names))}"
        ) from None


def _check(function: Callable, params: int, length: int, example: Example, traced: Traced) -> None:
    size = _CHECKED if traced.program.pointwise else length
    # Near one, most models are finite for any parameters. The real data reach their branches.
    near_one = np.linspace([0.5] * traced.program.inputs, 1.5, size).T
    _compare_with_numpy(function, traced, params, near_one)
    if (real := example()) is not None and len(real[0]) == length:
        picked = np.arange(size) * length // size
        _compare_with_numpy(function, traced, params, np.array([array[picked] for array in real]))


def flatten(function: Callable, keys: tuple[str, ...] | None) -> Callable:
    """The function of each array of the data, and then the parameters, as separate arguments."""
    if keys is None:
        return function
    return lambda *args: function(dict(zip(keys, args, strict=False)), *args[len(keys) :])


def _compare_with_numpy(function: Callable, traced: Traced, count: int, inputs: np.ndarray) -> None:
    """A change in place through a view is lost in a trace, with no error. So try both ways once."""
    program, dtype = traced.program, jnp.result_type(float)
    inputs = inputs.astype(dtype)
    params = np.random.default_rng(0).uniform(0.5, 1.5, count).astype(dtype)
    try:
        with np.errstate(all="ignore"):
            expected = np.asarray(
                function(*inputs.copy(), *([params] if program.packed else params))
            )
    except (ArithmeticError, TypeError, ValueError, AttributeError, IndexError):
        return  # It takes no NumPy arrays, or not these values.
    with using_numpy():
        consts = [np.asarray(const)[..., None] for const in traced.consts]
        found = Jet(program, list(inputs[..., None]), consts).values(list(params[:, None]))[:, 0]
    both = np.isfinite(expected) & np.isfinite(found)
    scale = np.abs(np.where(both, expected, 0)).max(initial=0)
    if (np.abs(np.where(both, found, 0) - np.where(both, expected, 0)) > 1e-3 * scale).any():
        raise TypeError(
            "the function gives other values when traced than with NumPy arrays. The usual cause "
            "is a change in place through a second name, as in `v = y[:2]; v *= 2`: build new "
            "arrays instead. It must also not depend on the type of x, or change between calls."
        )


def _code_of(function: Callable) -> CodeType | None:
    """That of a function, of what a `partial` wraps, or of an object's `__call__`."""
    if isinstance(function, partial):
        return _code_of(function.func)
    return getattr(function, "__code__", getattr(type(function).__call__, "__code__", None))


@lru_cache(maxsize=256)
def _may_act_otherwise(code: CodeType | None) -> bool:
    """Whether some code, or any inside it, changes a value in place or asks for its type."""
    if code is None:
        return False
    inner = (const for const in code.co_consts if isinstance(const, CodeType))
    return any(map(_may_act_otherwise, inner)) or any(
        i.argrepr.endswith("=") if i.opname == "BINARY_OP" else i.argval in _TYPE_TESTS
        for i in dis.get_instructions(code)
    )


def _where(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f
        for f in frames
        if f.line and not any(f"/{name}/" in f.filename.replace("\\", "/") for name in LIBRARIES)
    ]
    return f"\n    line {own[-1].lineno}: {own[-1].line}" if own else ""
