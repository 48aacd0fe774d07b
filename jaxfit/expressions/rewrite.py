"""Swapping the operations of a graph for faster ones with safe derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.expressions import elementary
from jaxfit.graphs.graph import Node, Nodes, ancestors

_REPLACED: dict[str, Callable] = {
    "exp": elementary.exp,
    "log": elementary.log,
    "sin": elementary.sin,
    "cos": elementary.cos,
}
_FLAT_AT_INFINITY = {"tanh", "logistic", "erf", "erfc", "atan", "expm1", "exp2", "log1p", "cosh"}
_POLE_AT_ZERO = {"sqrt", "rsqrt", "cbrt"}


def rewrite(nodes: Sequence[Node], output: int) -> tuple[tuple[Node, ...], int]:
    """The nodes that the output needs, rewritten. Inputs and parameters keep their places."""
    needed, result = ancestors(nodes, [output]), _Rewritten()
    place: dict[int, int] = {}
    for index, node in enumerate(nodes):
        if index in needed or node.op in ("input", "param"):
            place[index] = result.rewrite(
                replace(node, args=tuple(map(place.__getitem__, node.args)))
            )
    return tuple(result.nodes), place[output]


class _Rewritten(Nodes):
    def __init__(self) -> None:
        super().__init__()
        self._leaves: dict[int, set[str]] = {}
        """For each node, which of "input" and "param" it depends on."""

    def add(self, node: Node) -> int:
        index = super().add(node)
        own = {node.op} & {"input", "param"}
        self._leaves[index] = own.union(*(self._leaves[arg] for arg in node.args))
        return index

    def rewrite(self, node: Node) -> int:
        if node.type and getattr(node.type[1], "kind", "") == "c":
            # The replacements hold for real numbers alone, and "pow" names the one for a power.
            return self.add(replace(node, op="complex_pow") if node.op == "pow" else node)
        if node.op == "pow" and (simple := self._simple_power(*node.args)):
            return self.add(simple)
        if node.op == "log" and self.nodes[node.args[0]].op == "exp":
            return self.nodes[node.args[0]].args[0]
        if node.op == "conv_general_dilated":
            return self.add(replace(node, apply=partial(_contained, node.apply)))
        if not any("param" in self._leaves[arg] for arg in node.args):
            # What depends on the data alone is computed once, and never differentiated.
            return self.add(_safe(node) if node.op == "log" else node)
        if node.op == "pow":
            return self._power(*node.args)
        varies = ["input" in self._leaves[arg] for arg in node.args]
        if node.op == "div" and varies == [True, False]:
            shared = partial(_on_reals, elementary.scale_down, node.apply)
            return self.add(replace(node, apply=shared))
        return self.add(_safe(node))

    def _power(self, base: int, exponent: int) -> int:
        """exp(b ln a), with the logarithm as a node of its own."""
        general = (base, self._log_size(base), exponent)
        return self.add(Node("pow", general, (), elementary.power))

    def _simple_power(self, base: int, exponent: int) -> Node | None:
        """A root or a product, if the exponent is a half or a small whole number."""
        value = (
            float(self.nodes[exponent].apply) if self.nodes[exponent].op == "literal" else np.nan
        )
        if value == 0.5:
            return _safe(Node("sqrt", (base,), (), jnp.sqrt))
        if value.is_integer() and abs(value) <= 64:
            return Node("integer_pow", (base,), (("y", int(value)),), partial(_whole, int(value)))
        return None

    def _log_size(self, base: int) -> int:
        """In (x / a)^b, taking ln x apart from ln a lets it leave the loop."""
        node = self.nodes[base]
        kinds = sorted(sorted(self._leaves[arg]) for arg in node.args)
        if node.op in ("mul", "div") and kinds == [["input"], ["param"]]:
            logs = tuple(map(self._log_size, node.args))
            return self.add(
                Node("log_size", logs, node.op, jnp.add if node.op == "mul" else jnp.subtract)
            )
        return self.add(Node("log_size", (base,), (), elementary.log_size))


def _safe(node: Node) -> Node:
    if node.op in _REPLACED:
        safe = _REPLACED[node.op]
    elif node.op == "div":
        safe = elementary.divide
    elif node.op == "integer_pow":
        safe = partial(_whole, whole_exponent(node))
    elif node.op in _FLAT_AT_INFINITY | _POLE_AT_ZERO:
        safe = elementary.guarded(lambda value: node.apply(value), node.op in _POLE_AT_ZERO)
    else:
        return node
    return replace(node, apply=partial(_on_reals, safe, node.apply))


def _contained(convolve: Callable, *operands: Any) -> Any:
    """Under vmap, XLA spreads an infinity in one dataset's convolution to all the others."""
    sound = [jnp.abs(operand) < jnp.finfo(operand.dtype).max ** 0.6 for operand in operands]
    result = convolve(*(jnp.where(ok, a, 0) for ok, a in zip(sound, operands, strict=True)))
    return jnp.where(sound[0].all() & sound[1].all(), result, jnp.nan)


def whole_exponent(node: Node) -> int:
    """The exponent of an "integer_pow" node."""
    return dict(node.detail)["y"]


def _whole(exponent: int, base: Any) -> Any:
    result = lax.integer_pow(base, abs(exponent))
    return result if exponent >= 0 else elementary.divide(jnp.ones_like(result), result)


def _on_reals(safe: Any, original: Any, *args: Any) -> Any:
    real = all(np.issubdtype(arg.dtype, np.floating) for arg in args)
    return safe(*map(jnp.asarray, args)) if real else original(*args)
