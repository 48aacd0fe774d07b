"""What a finished fit keeps in order to evaluate its distribution or its likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.elementwise import map_elements
from jaxfit.distributions.call import column_keys
from jaxfit.distributions.distribution import Distribution
from jaxfit.distributions.estimators.coordinates import Linking
from jaxfit.distributions.formulas.design import Design
from jaxfit.distributions.observations import Observed, Points, observe
from jaxfit.distributions.spec import SampleSpec
from jaxfit.distributions.structure import Part, Structure
from jaxfit.distributions.terms import Term
from jaxfit.expressions.program import Program, Traced
from jaxfit.inputs.arrays import namespace, numbers
from jaxfit.inputs.dataset import filled, present
from jaxfit.inputs.ragged import Ragged
from jaxfit.inputs.tables import Table
from jaxfit.solver.status import Status
from jaxfit.special.normal import Tails


@dataclass(frozen=True)
class FittedSample:
    """A family as it was fitted."""

    setting: SampleSpec
    designs: tuple[Design, ...]

    @property
    def varies(self) -> bool:
        """Whether the observations of one dataset have distributions of their own."""
        return self.setting.structure.regressed or self.setting.trials_vary

    @property
    def edge_slots(self) -> np.ndarray:
        """Which parameters set a threshold that the likelihood may draw up to the sample."""
        structure, spec = self.setting.structure, self.setting.coordinates
        edges = filter(spec.is_edge, structure.parts) if isinstance(spec, Linking) else ()
        return np.isin(np.arange(len(structure.names)), [s for part in edges for s in part.slots])

    def edge_reach(self, values: Any, sizes: Any) -> Any:
        """How far below the smallest value that threshold may well lie. NaN in a regression."""
        if self.varies:
            return np.nan * sizes
        member = distribution_of(self.setting.structure, values, {}, False)
        return member.quantile(1 - 0.05 ** (1 / sizes)) - values[..., self.edge_slots.argmax()]

    @property
    def needs_data(self) -> bool:
        return any(part.link or not part.slots for part in self.setting.structure.parts)

    @property
    def advice(self) -> dict[Status, str]:
        """What to tell the user beside some statuses."""
        method, family = self.setting.method, self.setting.structure.family
        if method != "mle":
            errors = (
                f"method={method!r} has no standard errors of its own; bootstrap the fit for them"
            )
            unmatched = {
                Status.NO_OPTIMUM: f"no {family.name} distribution has this sample's moments"
            }
            return {Status.OK: errors} | (unmatched if method.endswith("moments") else {})
        if self.setting.structure.regressed:
            return {
                Status.NO_OPTIMUM: "the fit improves without end, as when a category has no events "
                "or the covariates separate the outcomes. confint() then gives one-sided "
                "intervals; for estimates, merge categories or bound a coefficient"
            }
        if family.threshold is None or self.varies:
            return {}
        return {
            Status.NO_OPTIMUM: "the likelihood has no maximum inside the family, as when it grows "
            'while an end of the distribution meets the data. Try method="lmoments" or "spacings"'
        }

    def predict(self, values: Any, open_: Any, data: Any, trials: Any) -> Distribution:
        """The distributions of new rows. Those that a coefficient left `open_` affects are NaN."""
        structure, points = self.setting.structure, self.new_points(data, trials)
        flags = [1.0 * open_[..., i, None] for i in range(open_.shape[-1])]
        sizes = {
            name: 1.0 * (array != 0)
            for name, array in points.items()
            if not isinstance(array, Ragged)
        }
        found = distribution_of(structure, values, points, True)
        unknown = sum(part.combine(flags, sizes) for part in structure.parts if part.slots) > 0
        return jax.tree.map(
            lambda value: namespace(value, unknown).where(unknown, np.nan, value), found
        )

    def new_points(self, data: Any, trials: Any) -> dict[str, Any]:
        """The columns of the formulas for some new rows."""
        structure, table = self.setting.structure, Table(data)
        points: dict[str | None, Any] = {}
        pairs = zip(structure.family.names, structure.parts, strict=True)
        regressed = [name for name, part in pairs if part.link]
        for name, design in zip(regressed, self.designs, strict=True):
            columns = design.columns(table)
            points |= dict(zip(column_keys(name, columns), columns.values(), strict=True))
        if any(not part.slots for part in structure.parts):
            if trials is None:
                raise ValueError("give trials= for the new rows too; trials=1 gives the chance p")
            points["trials"] = numbers(table.lookup(trials, "trials"), "trials")
        return {name: array for name, array in points.items() if name}

    def loglik(self, points: Points, values: Array, consts: tuple) -> Array:
        """The log-likelihood of one dataset."""
        view = View.of(self.setting, points, values)
        terms = view.each(lambda seen, *params: view.term(seen, values[0], *params), view.seen)
        allowed = [
            part.domain.allows(part.domain.native(native)).all()
            for part, native in zip(self.setting.structure.parts, view.natives, strict=True)
        ]
        return jnp.where(jnp.stack(allowed).all(), _weighted_sum(view.weights, terms), jnp.nan)


def distribution_of(
    structure: Structure, values: Any, points: Points, by_row: bool
) -> Distribution:
    """The distributions of a batch of estimates, with a last axis of rows if `by_row`."""
    if any(isinstance(array, Ragged) for array in points.values()):
        raise ValueError("the rows of a ragged batch make no array: take one dataset, fit[i]")
    scalars = [values[..., i, None] for i in range(values.shape[-1])]
    found = []
    for part in structure.parts:
        with np.errstate(invalid="ignore"):
            eta = part.combine(scalars, points)
        value = map_elements(_Unlink(part), eta) if part.link else eta[..., None][..., 0]
        found.append(value if by_row or not value.ndim else value[..., 0])
    return Distribution(structure.family, tuple(found))


@dataclass(frozen=True)
class _Unlink:
    part: Part

    def __call__(self, eta: Array) -> Array:
        assert self.part.link is not None
        value = self.part.link.inverse(eta)
        return jnp.where(jnp.isfinite(eta) & self.part.domain.allows(value), value, jnp.nan)


class View(NamedTuple):
    """One dataset beside the distributions that some parameters give it."""

    term: Term
    seen: Observed
    weights: Array
    natives: list[Array]

    @classmethod
    def of(cls, setting: SampleSpec, points: Points, values: Array) -> "View":
        used, family = present(points), setting.structure.family
        weights = jnp.where(used, points.get("weights", 1), 0).astype(values.dtype)
        points = setting.flatten(filled(points, used))
        natives = setting.structure.natives(values, points)
        return cls(Term(family, setting.kinds), observe(points, family.values), weights, natives)

    def each(self, function: Callable, *arrays: Any) -> Any:
        """`function(*arrays, *parameters)` for each observation."""
        arguments = (*arrays, *self.natives)
        axes = jax.tree.map(lambda array: 0 if array.ndim else None, arguments)
        return jax.vmap(function, axes, axis_size=len(self.weights))(*arguments)

    def tails(self, x: Array) -> Tails:
        """Those of each observation's own distribution, truncation included."""
        return self.each(self.term.tails, x, self.seen)


@dataclass(frozen=True)
class FittedLikelihood:
    """A user's log-likelihood as it was when it was fitted."""

    program: Program
    inputs: tuple[str, ...]
    consts: tuple = field(compare=False)
    length: int
    dtype: Any

    def traced_for(self, length: int) -> Traced:
        if not self.program.pointwise and length != self.length:
            raise ValueError(
                "this log-likelihood is not pointwise, so it needs datasets of one length"
            )
        return Traced(self.program, self.consts, (length,))

    def __reduce__(self) -> tuple:
        # JAX's operations cannot be pickled, and the estimates are worth moving without them.
        return type(None), ()

    def loglik(self, points: Points, values: Array, consts: tuple) -> Array:
        """The log-likelihood of one dataset."""
        terms = self.program.bind([points[name] for name in self.inputs], consts)(values)
        return _weighted_sum(jnp.where(present(points), points.get("weights", 1), 0), terms)


def _weighted_sum(weights: Array, terms: Array) -> Array:
    return jnp.where(weights > 0, weights * terms, 0).sum()
