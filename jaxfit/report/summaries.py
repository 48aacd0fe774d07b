"""What the summaries say, whether they are then set as text or as HTML."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfit.fitting.estimates import Estimates
from jaxfit.inputs.parameters import Layout
from jaxfit.report.display import Summary, Verdict
from jaxfit.report.statuses import Advice, meaning, tally
from jaxfit.solver.status import Status

_FIGURES = ("rss", "rmse", "r2", "loglik")
# A batch up to this size is listed. Of a larger one, a few datasets are named for each failure.
_LISTED, _NAMED = 12, 3
_COLUMNS, _ROWS = 8, 40
# Outside these powers of ten, a number is written with an exponent.
_SMALLEST, _LARGEST = -6, 9


def of_fit(
    title: str, layout: Layout, found: Estimates, advice: Advice, label: Callable[[int], str]
) -> Summary:
    """The estimates of one fit or a few, or how they are spread over a large batch.

    `label` names a dataset by its place in the flattened batch.
    """
    status = np.ravel(found.status)
    values, errors = (np.reshape(a, (len(status), len(layout.names))) for a in found[:2])
    verdicts, listed = [], 0 < len(status) <= _LISTED and len(layout.names) <= _COLUMNS
    for kind, count in tally(status).items():
        lacking = np.isnan(errors[status == kind]).any(axis=0)
        # Where a method gives no errors at all, their absence points to no parameter.
        named = [] if Status.OK in advice else np.array(layout.names)[lacking].tolist()
        words = meaning(kind, advice, named)
        if kind > Status.AT_BOUND and found.status.ndim and not listed:
            first = [label(row) for row in np.flatnonzero(status == kind)[:_NAMED].tolist()]
            words += f". See {'; '.join(first)}{'; ...' * (count > _NAMED)}"
        head = f"{count:,} {kind.name}" if found.status.ndim else kind.name
        verdicts.append(Verdict(kind, head, words))

    if not found.status.ndim:
        statistics = found.statistics
        head = f"{title}, fitted to {float(statistics['n_obs']):,.12g} observations"
        if status[0] >= Status.TOO_FEW_POINTS:
            return Summary(head, verdicts)
        return Summary(
            head,
            verdicts,
            _estimates(layout, values[0], errors[0], status[0]),
            [", ".join(f"{k} {float(statistics[k]):.6g}" for k in _FIGURES if k in statistics)],
        )
    shape = f" of shape {found.status.shape}" if found.status.ndim > 1 else ""
    ok = status <= Status.AT_BOUND
    if listed:
        table = _listing(layout, values, errors, status, label)
    else:
        table = _spread(layout, values[ok], errors[ok]) if ok.any() else []
    return Summary(f"{title}, fitted to {len(status):,} datasets{shape}", verdicts, table)


def _estimates(layout: Layout, values: Any, errors: Any, status: int) -> list[list[str]]:
    rows = [["parameter", "estimate" if status <= Status.UNIDENTIFIED else "stopped at", "stderr"]]
    for slot, name in enumerate(layout.names):
        error = _two_digits(errors[slot]) if slot in layout.free else "fixed"
        rows.append([name, _rounded(values[slot], errors[slot]), error])
    return _shortened(rows)


def _listing(
    layout: Layout, values: Any, errors: Any, status: Any, label: Callable[[int], str]
) -> list[list[str]]:
    rows = [["dataset", *layout.names, "status"]]
    for row, kind in enumerate(map(Status, status)):
        cells = list(map(_with_error, values[row], errors[row]))
        cells = cells if kind <= Status.UNIDENTIFIED else ["-"] * len(cells)
        rows.append([label(row), *cells, kind.name])
    return rows


def _spread(layout: Layout, values: Any, errors: Any) -> list[list[str]]:
    rows = [["ok fits", "5%", "median", "95%", "median stderr"]]
    for slot, name in enumerate(layout.names):
        error = _median(errors[:, slot])
        spread = np.quantile(values[:, slot], [0.05, 0.5, 0.95], method="nearest")
        last = _two_digits(error) if slot in layout.free else "fixed"
        rows.append([name, *(_rounded(value, error) for value in spread), last])
    return _shortened(rows)


def of_bootstrap(
    title: str,
    kind: str,
    names: Sequence[str],
    status: np.ndarray,
    figures: Sequence[np.ndarray],
    remedy: str,
) -> Summary:
    """The estimates, biases and errors of one dataset, or for a batch their medians.

    Those `figures` have the parameters on their last axis.
    """
    count, n = math.prod(status.shape[:-1]), status.shape[-1]
    each = f" of each of {count:,} datasets (medians)" if status.ndim > 1 else ""
    rows = [["parameter", "estimate", "bias", "stderr"]]
    for slot, name in enumerate(names):
        value, bias, error = (_median(figure[..., slot]) for figure in figures)
        rows.append([name, _rounded(value, error), _rounded(bias, error), _two_digits(error)])
    foot = f"Replicates that are not ok are left out. If they are many, use {remedy}."
    return Summary(
        f"{title}, {n:,} {kind} replicates{each}",
        _counted(tally(status)),
        _shortened(rows),
        [foot] if (status > Status.AT_BOUND).any() else [],
    )


def of_study(figures: Sequence[Mapping[str, Any]]) -> Summary:
    """The main figures of a study, or of a long one its first and last rows."""
    keys = ["parameter", "n", "censoring", "method"]
    errors = {"mean": "bias", "bias": "bias", "mse": "mse", "coverage": "coverage"}
    rows = [
        [
            *(str(row[key]) for key in keys),
            f"{row['truth']:.6g}",
            *(_rounded(row[name], row[f"{error}_mcse"]) for name, error in errors.items()),
            f"{row['n_ok']:,}",
        ]
        for row in figures
    ]
    # Each scenario has a row for each of its parameters, and its fits must count once.
    scenarios = {(row["n"], row["censoring"], row["method"]): row for row in figures}.values()
    counts = {
        kind: round(sum(row[f"share_{kind.name.lower()}"] * row["replicates"] for row in scenarios))
        for kind in Status
    }
    return Summary(
        f"{figures[0]['replicates']:,} replicates of each scenario",
        _counted(counts),
        _shortened([[*keys, "truth", *errors, "ok"], *rows]),
        ["The figures count the fits that are ok, and are rounded to their Monte Carlo errors."],
    )


def of_ranking(
    names: Sequence[str],
    criterion: str,
    status: np.ndarray,
    scores: np.ndarray,
    rank: np.ndarray,
    weight: np.ndarray,
) -> Summary:
    """The candidates for one dataset, or how each has fared in a batch."""
    failed = _counted(tally(status, Status.UNIDENTIFIED))
    if status.ndim == 1:
        rows = [["candidate", "rank", criterion, "weight", "status"]]
        shares = _shares(np.nan_to_num(weight))
        for i in np.argsort(rank):
            figures = [f"{rank[i]:.0f}", f"{scores[i]:.2f}", shares[i]]
            rows.append([names[i], *(figures if rank[i] > 0 else "---"), Status(status[i]).name])
        return Summary(f"1 dataset, ranked by {criterion}", failed, rows)
    rank, weight = rank.reshape(-1, len(names)), weight.reshape(-1, len(names))
    wins, unranked = (rank == 1).sum(0), np.isnan(rank).sum(0)
    shares = _shares(np.nansum(weight, 0))
    rows = [["candidate", "best in", "mean weight", "not ranked in"]]
    rows += [[names[i], f"{wins[i]:,}", shares[i], f"{unranked[i]:,}"] for i in np.argsort(-wins)]
    return Summary(f"{len(rank):,} datasets, ranked by {criterion}", failed, rows)


def _shares(weights: np.ndarray) -> list[str]:
    """Each one's share to three places, rounded by largest remainder so that they add up to one."""
    if not weights.any():
        return ["-"] * len(weights)
    thousandths, remainders = np.divmod(1000 * weights / weights.sum(), 1)
    thousandths[np.argsort(-remainders, kind="stable")[: 1000 - int(thousandths.sum())]] += 1
    return [f"{share / 1000:.3f}" for share in thousandths]


def _shortened(table: list[list[str]]) -> list[list[str]]:
    if len(table) <= 1 + _ROWS:
        return table
    return [*table[:11], ["..."] * len(table[0]), *table[-10:]]


def _counted(counts: Mapping[Status, int]) -> list[Verdict]:
    return [Verdict(k, f"{n:,} {k.name}", meaning(k, {})) for k, n in counts.items() if n]


def _median(array: Any) -> float:
    known = np.asarray(array)[~np.isnan(array)]
    return float(np.median(known)) if known.size else math.nan


def _rounded(value: float, error: float) -> str:
    """A value down to the second digit of its error, or without one to six digits."""
    if not (0 < error < math.inf and math.isfinite(value)):
        return f"{value:.6g}"
    # The exponent is read after rounding, which may carry: 0.0996 is 0.10.
    last = _exponent(error, 2) - 1
    if value:
        last = max(last, _exponent(value, 15) - 14)
    value = round(float(value), -last) + 0.0
    first = _exponent(value, 15) if value else last
    if _SMALLEST <= max(first, last + 1) <= _LARGEST:
        return f"{value:.{max(-last, 0)}f}"
    return f"{value:.{first - last}e}" if value else "0"


def _two_digits(error: float) -> str:
    """An error, or a dash where there is none."""
    return "-" if math.isnan(error) else _rounded(error, error)


def _with_error(value: float, error: float) -> str:
    """Both in one cell."""
    return _rounded(value, error) + (f" +- {_two_digits(error)}" if error > 0 else "")


def _exponent(value: float, digits: int) -> int:
    return int(f"{value:.{digits - 1}e}".partition("e")[2])
