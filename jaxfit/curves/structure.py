"""What a model's operations say about its parameters: which are linear, and which are alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxfit.expressions.program import Program
from jaxfit.expressions.rewrite import whole_exponent
from jaxfit.inputs.parameters import Layout

MOVES_VALUES = {"neg", "broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}
SUMS = {"add", "add_any", "sub"}
_LINEAR = MOVES_VALUES | SUMS | {
    *("concatenate", "cumsum", "dynamic_slice", "expand_dims", "fft", "gather", "pad", "real"),
    *("reduce_sum", "rev", "select_n", "slice", "stack", "transpose"),
}  # fmt: skip
_BILINEAR = {"mul", "dot_general", "conv_general_dilated"}
_NONLINEAR = 2


class Phase(NamedTuple):
    """A parameter that only shifts the argument of a sine or cosine."""

    param: int
    angle: int
    """The node of that argument."""
    amplitude: int | None
    """The linear parameter that half a period negates."""


class Term(NamedTuple):
    """A part of a sum, which can be added to the parts before it."""

    heights: tuple[int, ...]
    """The linear parameters that scale it."""
    params: tuple[int, ...]
    """Its nonlinear parameters, but for any that an earlier term has too."""


class Structure:
    """The roles of the free parameters, which are numbered here as the solver numbers them."""

    def __init__(self, program: Program, layout: Layout) -> None:
        self.program, self.layout, self.nodes = program, layout, program.nodes
        self.consumers: dict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(self.nodes):
            for arg in dict.fromkeys(node.args):
                self.consumers[arg].append(index)
        # In a * (x - b) either could be linear, but not both. The outer one is the amplitude,
        # unless it stands in the way of several, as a continuum does that multiplies some dips.
        order = sorted(range(len(layout.free)), key=self._depth)
        chosen = max(self._affine_among(order), self._affine_among(order[1:]), key=len)
        self.linear = tuple(sorted(chosen))
        """Parameters in which, all together, the model is affine."""
        self.nonlinear = tuple(i for i in range(len(layout.free)) if i not in chosen)

    def node_of(self, param: int) -> int:
        return self.program.inputs + self.layout.free[param]

    def free_in(self, node: int) -> set[int]:
        """The free parameters that a node depends on."""
        used = self.program.params_of(node)
        return {i for i, param in enumerate(self.layout.free) if param in used}

    def varies(self, node: int) -> bool:
        """Whether a node depends on a predictor."""
        return bool(self.program.inputs_of(node))

    @cached_property
    def angles(self) -> tuple[int, ...]:
        """The arguments of sines and cosines that depend on a predictor and a parameter."""
        found = (node.args[0] for node in self.nodes if node.op in ("sin", "cos"))
        return tuple(dict.fromkeys(a for a in found if self.varies(a) and self.free_in(a)))

    @cached_property
    def shapes(self) -> dict[int | None, frozenset[int]]:
        """For each linear parameter, the nonlinear ones in what it multiplies.

        Under None are those of any part of the model that no linear parameter multiplies.
        """
        parts: list[dict[int | None, frozenset[int]]] = []
        for index, node in enumerate(self.nodes):
            free = frozenset(self.free_in(index))
            found: dict[int | None, frozenset[int]] = {}
            if free.isdisjoint(self.linear):
                found = {} if node.op == "literal" and not np.any(node.apply) else {None: free}
            elif node.op == "param":
                found = {min(free): frozenset()}
            else:
                # The first argument of a selection is its condition, which shapes every branch.
                summed = node.args[node.op == "select_n" :] if node.op in _LINEAR else ()
                scaled = summed or [a for a in node.args if self.free_in(a) & set(self.linear)]
                common = frozenset().union(*(self.free_in(a) for a in node.args if a not in scaled))
                for key, shape in (item for arg in scaled for item in parts[arg].items()):
                    found[key] = found.get(key, common) | shape
            parts.append(found)
        return dict.fromkeys(self.linear, frozenset()) | parts[self.program.output]

    @property
    def offset(self) -> frozenset[int] | None:
        """The parameters of the part that no linear one multiplies, or None if there is none."""
        return self.shapes.get(None)

    @cached_property
    def heights(self) -> tuple[int, ...]:
        """The linear parameters that scale a term whose shape is fitted too."""
        return tuple(param for param in self.linear if self.shapes[param])

    @cached_property
    def baseline(self) -> tuple[int, ...]:
        """The other linear parameters."""
        return tuple(param for param in self.linear if not self.shapes[param])

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The model beyond its baseline as a sum, with the simplest terms first."""
        # What no height scales cannot be left out, so it goes with the first term.
        unscaled = set(self.nonlinear).difference(*(self.shapes[h] for h in self.heights))
        waiting, seen = unscaled | (self.offset or set()), set[int]()
        terms: list[Term] = []
        for height in sorted(self.heights, key=lambda height: len(self.shapes[height])):
            if new := (self.shapes[height] | waiting) - seen:
                terms.append(Term((height,), tuple(sorted(new))))
            else:
                terms[-1] = terms[-1]._replace(heights=(*terms[-1].heights, height))
            seen |= new
        return tuple(terms) or (Term((), self.nonlinear),)

    @cached_property
    def phases(self) -> tuple[Phase, ...]:
        found: dict[int, Phase] = {}
        for angle in self.angles:
            for param in sorted(self.free_in(angle)):
                if self._only_shifts(angle, param):
                    found.setdefault(param, Phase(param, angle, self._amplitude(param)))
        return tuple(found.values())

    @cached_property
    def twins(self) -> tuple[tuple[tuple[int, ...], ...], ...]:
        """Pairs of lists of nonlinear parameters that fill the same places in like terms."""
        shapes: list[Hashable] = []
        holds: list[tuple[int, ...]] = []
        alike: dict[Hashable, dict[tuple[int, ...], None]] = defaultdict(dict)
        for index, node in enumerate(self.nodes):
            own = tuple(self.free_in(index) & set(self.nonlinear)) if node.op == "param" else ()
            detail = None if node.op == "param" else node.detail
            shapes.append(hash((node.op, detail, *(shapes[arg] for arg in node.args))))
            holds.append(tuple(dict.fromkeys(own + sum((holds[arg] for arg in node.args), ()))))
            if holds[-1] and self.varies(index):
                alike[shapes[-1]][holds[-1]] = None
        pairs = set()
        for one, other in (
            pair for lists in alike.values() for pair in combinations(sorted(lists), 2)
        ):
            differing = [pair for pair in zip(one, other, strict=False) if pair[0] != pair[1]]
            if len(one) == len(other) and len(set(sum(differing, ()))) == 2 * len(differing):
                pairs.add(tuple(differing))
        largest = [pair for pair in sorted(pairs) if not any(set(pair) < set(p) for p in pairs)]
        return tuple(tuple(zip(*pair, strict=True)) for pair in largest)

    def _affine_among(self, params: list[int]) -> set[int]:
        """Those of some parameters, taken in turn, in which together the model stays affine."""
        chosen: set[int] = set()
        for param in params:
            if self._degrees(chosen | {param})[self.program.output] < _NONLINEAR:
                chosen.add(param)
        return chosen

    def _depth(self, param: int) -> int:
        level, depth = {self.node_of(param)}, 0
        while level and self.program.output not in level:
            level = {consumer for node in level for consumer in self.consumers[node]}
            depth += 1
        return depth

    def _degrees(self, params: set[int]) -> list[int]:
        """Each node's degree as a polynomial in these parameters, counted up to two."""
        leaves = set(map(self.node_of, params))
        degrees: list[int] = []
        for index, node in enumerate(self.nodes):
            args = [degrees[arg] for arg in node.args]
            if not any(args):
                degree = int(index in leaves)
            elif node.op in _LINEAR or (node.op == "integer_pow" and whole_exponent(node) == 1):
                degree = max(args)
            elif node.op in _BILINEAR or (node.op == "div" and not args[1]):
                degree = sum(args)
            else:
                degree = _NONLINEAR
            degrees.append(min(degree, _NONLINEAR))
        return degrees

    def _below(self, node: int, param: int) -> Iterator[int]:
        """The nodes on the way from a parameter up to a node."""
        above = {node}
        for index in range(node, -1, -1):
            if index in above and param in self.free_in(index):
                above.update(self.nodes[index].args)
                yield index

    def _only_shifts(self, angle: int, param: int) -> bool:
        products = (
            self.nodes[i] for i in self._below(angle, param) if self.nodes[i].op in ("mul", "div")
        )
        factors = (arg for node in products for arg in node.args if param not in self.free_in(arg))
        return self._degrees({param})[angle] == 1 and not any(map(self.varies, factors))

    def _amplitude(self, phase: int) -> int | None:
        for node in self.nodes:
            if node.op == "mul":
                for wave, factor in (node.args, node.args[::-1]):
                    linear = self.free_in(factor) & set(self.linear)
                    if phase in self.free_in(wave) and len(linear) == 1:
                        return linear.pop()
        return None


@lru_cache(maxsize=128)
def structure_of(program: Program, layout: Layout) -> Structure:
    """The structure of a model, worked out once."""
    return Structure(program, layout)
