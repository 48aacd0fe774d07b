"""Reading and checking the arguments of `fit_distribution` and `fit_likelihood`."""

import numbers as numeric
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfit.distributions.checks import COLUMN
from jaxfit.distributions.domains import LINKS, TRIALS
from jaxfit.distributions.estimators.ranks import POSITIONS
from jaxfit.distributions.family import Family
from jaxfit.distributions.formulas.design import Design, learn_designs
from jaxfit.distributions.observations import HIGH, LOW, Intervals, Kinds
from jaxfit.distributions.spec import METHODS, SampleSpec
from jaxfit.distributions.structure import Part, Structure
from jaxfit.inputs.arrays import check_mask, namespace
from jaxfit.inputs.datasets import Datasets, read_together
from jaxfit.inputs.options import choose
from jaxfit.inputs.ragged import Ragged
from jaxfit.inputs.tables import Table
from jaxfit.inputs.text import printable


def sample_arrays(sample: Any, masks: dict[str, Any], truncate: Any) -> tuple[dict, dict]:
    """The values or the ends of a sample, and the arrays that say how it was observed."""
    masks = {name: mask for name, mask in masks.items() if mask is not None}
    leads = {"sample": sample}
    if isinstance(sample, Intervals):
        if masks:
            raise ValueError(
                f"with Intervals, leave out {next(iter(masks))}: an open end is infinite"
            )
        ends = {"lower": (sample.lower, -np.inf), "upper": (sample.upper, np.inf)}
        leads = {name: side if end is None else end for name, (end, side) in ends.items()}
    if truncate is not None:
        if not isinstance(truncate, tuple | list) or len(truncate) != 2:
            raise ValueError("truncate must be a pair (low, high), with None for an open end")
        ends_given = zip((LOW, HIGH), truncate, (-np.inf, np.inf), strict=True)
        masks |= {n: end for n, end, side in ends_given if not _is_open(end, side)}
    return leads, masks


def read_sample(sample: Any, masks: dict[str, Any], truncate: Any, others: dict) -> Datasets:
    """The batch of a sample's arrays."""
    leads, observed = sample_arrays(sample, masks, truncate)
    datasets = read_together(leads, observed | others)
    for name in masks.keys() & observed.keys():
        flags, values = datasets.arrays[name], datasets.arrays["sample"]
        alike = isinstance(flags, Ragged) == datasets.ragged
        check_mask(flags, values if alike else np.zeros(()), name)
    return datasets


def _is_open(end: Any, side: float) -> bool:
    is_one = isinstance(end, float) or (isinstance(end, np.ndarray) and not end.ndim)
    return is_one and end == side


def flat_names(datasets: Datasets) -> frozenset[str]:
    """The ends and trials that are the same for all the observations of a dataset."""
    return frozenset(
        name
        for name, array in datasets.arrays.items()
        if name in (LOW, HIGH, "trials", "lower", "upper")
        and not isinstance(array, Ragged)
        and array.shape[-1:] in ((), (1,))
    )


def has_one_limit(datasets: Datasets) -> bool:
    """Whether each dataset is censored on one side at one value, as by the end of a test."""
    arrays, kinds = datasets.arrays, Kinds.of(datasets.arrays)
    if kinds.between or kinds.left == kinds.right or datasets.ragged:
        return False
    if namespace(*arrays.values()) is not np:
        return False
    flags = arrays["left_censored" if kinds.left else "right_censored"].astype(bool, copy=False)
    lowest, highest = (
        extreme.reduce(arrays["sample"], axis=-1, dtype=float, where=flags, initial=np.nan)
        for extreme in (np.fmin, np.fmax)
    )
    return not np.any(lowest < highest)


def read_structure(
    family: Family, formulas: Any, links: Any, table: Table, has_trials: bool, sample: Any = None
) -> tuple[Structure, tuple[Design, ...], dict[str, Any]]:
    """How the family's parameters are made, the designs of their formulas, and the columns.

    Formulas need the `sample`, as `Datasets`, to know which rows have an observation.
    """
    open_to = [name for name in family.names if name != family.trials]
    formulas, links = _by_name(formulas, "formulas", open_to), _by_name(links, "links", open_to)
    for name in links.keys() - formulas.keys():
        raise ValueError(f"{name!r} has a link but no formula; for a constant write '~ 1'")
    learnt = learn_designs(formulas, table, sample) if formulas else {}
    names: list[str] = []
    columns: dict[str, Any] = {}
    parts, designs = [], []
    for name, domain in zip(family.names, family.domains, strict=True):
        if name not in formulas:
            given = has_trials and domain == TRIALS
            parts.append(Part(domain, () if given else (len(names),)))
            names += [] if given else [name]
            continue
        design, own = learnt[name]
        slots = tuple(range(len(names), len(names) + len(own)))
        keys = column_keys(name, own)
        link = LINKS[choose("link", links.get(name, domain.link), LINKS)]
        parts.append(Part(domain, slots, keys, link))
        names += [f"{name}:{label}" for label in own]
        designs.append(design)
        table.doubts.extend(design.doubts)
        columns |= {key: column for key, column in zip(keys, own.values(), strict=True) if key}
    return Structure(family, tuple(parts), tuple(names)), tuple(designs), columns


def column_keys(name: str, columns: Mapping[str, Any]) -> tuple[str | None, ...]:
    """What a parameter's columns are called among the arrays of a dataset."""
    # Errors show these names, so they are escaped, and in a way that keeps distinct ones apart.
    keys = (printable(f"{COLUMN}{name}:{label}".replace("\\", "\\\\")) for label in columns)
    return tuple(None if c is None else key for key, c in zip(keys, columns.values(), strict=True))


def _by_name(values: Any, what: str, names: list[str]) -> Mapping[str, Any]:
    if not isinstance(values, Mapping | None):
        raise TypeError(f'{what} must be a dict by parameter name, as in {{"{names[0]}": ...}}')
    return {choose(f"parameter in {what}:", name, names): v for name, v in (values or {}).items()}


def check_trials(family: Family, trials: Any, fixed: Any) -> None:
    """The number of trials is given in exactly one way, and only where it means something."""
    if family.trials is None:
        if trials is not None:
            raise ValueError(f"trials is for the binomial family, not for {family.name}")
    elif (trials is None) == (not isinstance(fixed, Mapping) or fixed.get(family.trials) is None):
        raise ValueError(
            f"{family.name} needs its number of trials once: as trials=, which may vary by "
            f'observation, or as fixed={{"{family.trials}": ...}}'
        )


def read_position(positions: Any, method: str) -> float:
    """The a of the plotting position (i - a) / (n + 1 - 2a)."""
    if method not in ("probability_plot", "cdf"):
        if positions is not None:
            raise ValueError('positions is for method="probability_plot" and method="cdf"')
        return 0.0
    if isinstance(positions, numeric.Real) and 0 <= float(positions) < 1:
        return float(positions)
    return POSITIONS[choose("positions", "cunnane" if positions is None else positions, POSITIONS)]


def check_method(setting: SampleSpec) -> None:
    """Refuse a method that has no meaning for this family or these observations."""
    method, kinds, family = (
        choose("method", setting.method, METHODS),
        setting.kinds,
        setting.structure.family,
    )
    if method == "mle":
        return
    matches = method.endswith("moments")
    varies = any(
        given and end not in setting.flat for end, given in ((LOW, kinds.low), (HIGH, kinds.high))
    )
    obstacles = {
        "formulas": setting.structure.regressed,
        "a number of trials for each observation": setting.trials_vary,
        "counts, which are mostly ties": family.values.discrete
        and method not in ("moments", "population_moments"),
        f"{family.name}, which has no mean": matches and not family.has_mean,
        "censored or truncated values": matches and any(kinds),
        "a truncation that varies by observation": varies,
        "left-censored values or intervals": kinds.left and method != "spacings",
    }
    for obstacle, holds in obstacles.items():
        if holds:
            raise ValueError(f'method={method!r} cannot take {obstacle}. Use method="mle".')
