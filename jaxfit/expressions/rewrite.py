"""Swapping the operations of a graph for faster ones with safe derivatives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.expressions import elementary
from jaxfit.expressions.graph import Node, ancestors

_REPLACED = {
    "exp": elementary.exp,
    "log": elementary.log,
    "sin": lambda x: elementary.sincos(x)[0],
    "cos": lambda x: elementary.sincos(x)[1],
}
_FLAT_AT_INFINITY = {"tanh", "logistic", "erf", "erfc", "atan", "expm1", "exp2", "log1p", "cosh"}
_POLE_AT_ZERO = {"sqrt", "rsqrt", "cbrt"}


def rewrite(nodes: Sequence[Node], output: int) -> tuple[tuple[Node, ...], int]:
    """The nodes that the output needs, rewritten. Inputs and parameters keep their places."""
    needed = ancestors(nodes, [output])
    result: list[Node] = []
    place: dict[int, int] = {}
    varies: set[int] = set()
    for index, node in enumerate(nodes):
        if index not in needed and node.op not in ("input", "param"):
            continue
        if node.op == "param" or varies.intersection(node.args):
            varies.add(index)
        node = replace(node, args=tuple(place[arg] for arg in node.args))
        if index in varies and node.op == "pow":
            node = _power(node, result)
        result.append(_safe(node) if index in varies else node)
        place[index] = len(result) - 1
    return tuple(result), place[output]


def _power(node: Node, nodes: list[Node]) -> Node:
    """A product for a small whole exponent; else exp(b ln a), with the logarithm as its own node."""
    base, exponent = node.args
    if nodes[exponent].op == "literal":
        value = float(nodes[exponent].apply)
        if value == 0.5:
            return Node("sqrt", (base,), (), jnp.sqrt)
        if value.is_integer() and abs(value) <= 64:
            return Node("integer_pow", (base,), (("y", int(value)),), partial(_whole, int(value)))
    nodes.append(Node("log_size", (base,), (), elementary.log_size))
    return Node("pow", (base, len(nodes) - 1, exponent), (), elementary.power)


def _safe(node: Node) -> Node:
    if node.op in _REPLACED:
        safe = _REPLACED[node.op]
    elif node.op == "div":
        safe = elementary.divide
    elif node.op == "integer_pow":
        safe = partial(_whole, whole_exponent(node))
    elif node.op in _FLAT_AT_INFINITY | _POLE_AT_ZERO:
        safe = elementary.guarded(partial(_apply_to_one, node.apply), node.op in _POLE_AT_ZERO)
    else:
        return node
    return replace(node, apply=partial(_on_reals, safe, node.apply))


def whole_exponent(node: Node) -> int:
    """The exponent of an "integer_pow" node."""
    return dict(node.detail)["y"]  # type: ignore[call-overload]


def _whole(exponent: int, base: Any) -> Any:
    result = lax.integer_pow(base, abs(exponent))
    return result if exponent >= 0 else elementary.divide(jnp.ones_like(result), result)


def _apply_to_one(function: Any, value: Any) -> Any:
    return function(value)


def _on_reals(safe: Any, original: Any, *args: Any) -> Any:
    real = all(np.issubdtype(arg.dtype, np.floating) for arg in args)
    return safe(*map(jnp.asarray, args)) if real else original(*args)
