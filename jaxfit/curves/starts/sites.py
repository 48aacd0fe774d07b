"""Finding, for each nonlinear parameter, the place in a model where its size shows.

In exp(-(x - m)^2 / s^2), m must cancel some x, and then s must make the exponent about one.
Such rules give start values in the data's own units without knowing what the parameters mean.
"""

from collections import deque
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from jaxfit.curves.structure import MOVES_VALUES, SUMS, Structure
from jaxfit.expressions.rewrite import whole_exponent

_POWERS = MOVES_VALUES | {"abs", "sqrt", "rsqrt", "cbrt", "square", "integer_pow", "select_n"}
_COMPARISONS = {"lt", "le", "gt", "ge", "max", "min"}
_FUNCTIONS = {
    *("exp", "exp2", "expm1", "log", "log1p", "logistic", "tanh", "sinh", "cosh", "tan", "erf"),
    *("erfc", "atan", "asinh", "asin", "acos", "atanh", "lgamma", "custom_jvp_call", "pow"),
}
_SWITCHES = _COMPARISONS | {"abs", "sign"}
_FEATURES = _SWITCHES | {
    *("square", "exp", "logistic", "tanh", "cosh", "erf", "erfc", "atan"),
    "custom_jvp_call",
}


class Kind(IntEnum):
    """What a site asks of its term, in the order in which parameters are best settled."""

    EXPONENT = 0
    """The parameter is a power of something."""
    BALANCE = 1
    """The term is added to, or compared with, another of like size."""
    ANGLE = 2
    """The term turns through the cycles that the data's spectrum shows."""
    ARGUMENT = 3
    """The term enters a function whose features are about one wide."""
    BASE = 4
    """The parameter is raised to a predictor."""
    OUTPUT = 5
    """Only the size of y tells the size of the parameter."""
    UNKNOWN = 6


class Site(NamedTuple):
    """Where and how one parameter is pinned down."""

    kind: Kind
    param: int
    term: int
    """The node to bring to the right size. It goes as a power of the parameter, after `link`."""
    other: int
    """The node that the term balances, for a `BASE` the exponent, for an `ANGLE` any set phase."""
    cancels: int = -1
    """The ratio of the term to the other at which they meet."""
    link: str | None = None
    """"exp" or "log", if the parameter enters through that."""


@lru_cache(maxsize=128)
def sites_of(structure: Structure) -> tuple[Site, ...]:
    """A site for each nonlinear parameter, in an order in which each needs only those before."""
    settled: list[Site] = []
    while waiting := sorted(set(structure.nonlinear) - {site.param for site in settled}):
        known = {site.param for site in settled}
        found = [site for p in waiting for site in _walk(structure, p, known, loose=False)]
        # In k*x + c each waits for the other. The term that varies with x goes first.
        found = found or [site for p in waiting for site in _walk(structure, p, known, loose=True)]
        node = structure.node_of(waiting[0])
        fallback = Site(Kind.UNKNOWN, waiting[0], node, node)
        settled.append(min(found, key=lambda site: _rank(structure, site), default=fallback))
    return tuple(settled)


@lru_cache(maxsize=128)
def features_of(structure: Structure) -> frozenset[int]:
    """The locations at which something happens, such as a peak or a break, but not a pole."""

    def is_feature(node: int) -> bool:
        for consumer in structure.consumers[node]:
            op, args = structure.nodes[consumer].op, structure.nodes[consumer].args
            if op in _FEATURES or (op == "integer_pow" and _degree(structure, consumer) > 1):
                return True
            scales = op in MOVES_VALUES | {"mul"} or (op == "div" and node == args[0])
            if (scales or not structure.varies(node)) and is_feature(consumer):
                return True
        return False

    return frozenset(p for p in locations_of(structure) if is_feature(structure.node_of(p)))


@lru_cache(maxsize=128)
def fractions_of(structure: Structure) -> frozenset[int]:
    """The parameters p that appear as 1 - p, as in a mixture of two shapes."""
    differences = (node.args for node in structure.nodes if node.op == "sub")
    pairs = ((structure.nodes[first], second) for first, second in differences)
    taken = {second for first, second in pairs if first.op == "literal" and first.apply == 1}
    return frozenset(p for p in structure.nonlinear if structure.node_of(p) in taken)


@lru_cache(maxsize=128)
def peaks_of(structure: Structure) -> tuple[int, ...]:
    """The heights of the terms that have one, and a feature such as a peak or a step."""
    located = (t for t in structure.terms if not features_of(structure).isdisjoint(t.params))
    return tuple(term.heights[0] for term in located if len(term.heights) == 1)


@lru_cache(maxsize=128)
def unlike_peaks(structure: Structure) -> tuple[tuple[int, int], ...]:
    """The locations of each two peaks of different shapes, which fit nearly as well exchanged."""
    features = features_of(structure)
    peaks = (term for term in structure.terms if set(term.heights) & set(peaks_of(structure)))
    shapes: dict[int, list[str]] = {min(features & set(term.params)): [] for term in peaks}
    for index, node in enumerate(structure.nodes):
        if len(own := structure.free_in(index) & shapes.keys()) == 1 and node.op not in SUMS:
            shapes[own.pop()].append(node.op)
    return tuple((a, b) for a, b in combinations(shapes, 2) if shapes[a] != shapes[b])


@lru_cache(maxsize=128)
def switches_of(structure: Structure) -> tuple[tuple[int, ...], ...]:
    """Where the formula may change along x: pairs of nodes that cross, or one that changes sign."""
    moving = (
        n for i, n in enumerate(structure.nodes) if structure.varies(i) and structure.free_in(i)
    )
    return tuple(dict.fromkeys(node.args for node in moving if node.op in _SWITCHES))


@lru_cache(maxsize=128)
def breaks_of(structure: Structure) -> tuple[Site, ...]:
    """The sites of the locations at which the formula changes."""
    sides = {node for switch in switches_of(structure) for node in switch}

    def is_break(site: Site) -> bool:
        sums = {c for c in structure.consumers[site.term] if structure.nodes[c].op in SUMS}
        return site.param in locations_of(structure) and bool(sides & {site.term, *sums})

    return tuple(filter(is_break, sites_of(structure)))


def sharpness(structure: Structure, site: Site) -> int:
    """The power of the distance from a feature that a site's term scales or balances, or zero."""
    varying = site.term if structure.varies(site.term) else site.other
    located = structure.free_in(varying) & features_of(structure) - {site.param}
    return _degree(structure, varying) if located else 0


def _degree(structure: Structure, index: int) -> int:
    """A node's degree in the predictors. Any function but a polynomial counts as a predictor."""
    node = structure.nodes[index]
    if not structure.varies(index):
        return 0
    if node.op == "square":
        return 2 * _degree(structure, node.args[0])
    if node.op == "integer_pow":
        return max(whole_exponent(node), 1) * _degree(structure, node.args[0])
    if node.op in MOVES_VALUES | SUMS | {"mul", "div"}:
        degrees = [_degree(structure, arg) for arg in node.args]
        return sum(degrees) if node.op == "mul" else max(degrees)
    return 1


@lru_cache(maxsize=128)
def locations_of(structure: Structure) -> frozenset[int]:
    """The parameters that are themselves added to something that varies, as a peak's centre is."""

    def is_bare(site: Site) -> bool:
        term = structure.nodes[site.term]
        moved = term.op in MOVES_VALUES and term.args[0] == structure.node_of(site.param)
        return term.op == "param" or moved

    balanced = (site for site in sites_of(structure) if site.kind == Kind.BALANCE)
    return frozenset(s.param for s in balanced if is_bare(s) and structure.varies(s.other))


def leading_pair(
    structure: Structure, one: tuple[int, ...], other: tuple[int, ...]
) -> tuple[int, int]:
    """The parameters that best tell two like terms apart: their locations, if they have any."""
    phases, locations = {phase.param for phase in structure.phases}, locations_of(structure)
    pairs = zip(one, other, strict=True)
    return max(pairs, key=lambda pair: (pair[0] not in phases, pair[0] in locations))


def _rank(structure: Structure, site: Site) -> tuple:
    sees_data = structure.varies(site.term) or structure.varies(site.other)
    late = site.kind >= Kind.OUTPUT or not (sees_data or site.kind == Kind.EXPONENT)
    return late, site.kind, not _scales_data(structure, site.param)


def _scales_data(structure: Structure, param: int) -> bool:
    """Whether a parameter multiplies or divides something that varies, before it enters a sum."""
    level = {structure.node_of(param)}
    while level and not any(map(structure.varies, level)):
        consumers = {consumer for node in level for consumer in structure.consumers[node]}
        level = {c for c in consumers if structure.nodes[c].op not in SUMS}
    return bool(level)


def _walk(structure: Structure, param: int, known: set[int], loose: bool) -> Iterator[Site]:
    """Follow a parameter up through products and powers, to each place where that ends.

    A `loose` walk also passes sums and products with parameters that are not known yet.
    """
    queue: deque[tuple[int, str | None]] = deque([(structure.node_of(param), None)])
    seen = set()
    while queue:
        term, link = queue.popleft()
        if term in seen:
            continue
        seen.add(term)
        if term == structure.program.output:
            yield Site(Kind.OUTPUT, param, term, term, link=link)
        for consumer in structure.consumers[term]:
            op, args = structure.nodes[consumer].op, structure.nodes[consumer].args
            other = next(
                (arg for arg in args[::-1] if arg != term and param not in structure.free_in(arg)),
                term,
            )
            ready = structure.free_in(other) <= known | {param}
            is_base = op == "pow" and term == args[0]
            constant = not structure.varies(term)
            if is_base and constant and structure.varies(other):
                yield Site(Kind.BASE, param, term, other, link=link)
            elif (
                op == "pow"
                and not is_base
                and term == args[2]
                and constant
                and structure.program.sources[args[0]]
            ):
                yield Site(Kind.EXPONENT, param, term, term, link=link)
            elif (
                op in SUMS
                and consumer in structure.angles
                and ready
                and not (constant or structure.varies(other))
            ):
                yield Site(Kind.ANGLE, param, term, other, link=link)
            elif op in SUMS | _COMPARISONS and other != term and ready:
                yield Site(
                    Kind.BALANCE, param, term, other, -1 if op in ("add", "add_any") else 1, link
                )
            elif op in _POWERS or ((op in SUMS | {"mul", "div"} or is_base) and (ready or loose)):
                queue.append((consumer, link))
            elif op in ("exp", "pow", "log") and not is_base and constant and link is None:
                queue.append((consumer, "log" if op == "log" else "exp"))
            elif op in ("sin", "cos"):
                yield Site(Kind.ARGUMENT if constant else Kind.ANGLE, param, term, term, link=link)
            elif op in _FUNCTIONS and not is_base:
                yield Site(Kind.ARGUMENT, param, term, term, link=link)
