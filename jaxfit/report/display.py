"""Showing a summary: as text in a terminal, and as HTML in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from jaxfit.inputs.text import printable
from jaxfit.solver.status import Status

# Translucent, so that the text keeps its contrast on a light page and on a dark one.
_TINTS = {Status.OK: "#2ca02c40", Status.AT_BOUND: "#e6a80040"}
_FAILED = "#d6272840"


class Verdict(NamedTuple):
    """A status, as it is headed and as it is explained."""

    status: Status
    head: str
    words: str


class Summary(NamedTuple):
    """All of it is plain text."""

    head: str
    verdicts: Sequence[Verdict] = ()
    table: Sequence[Sequence[str]] = ()
    """Its first row and its first column are headings."""
    foot: Sequence[str] = ()


class Summarised:
    """A result that is shown as its summary."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return _as_text(self._summary())

    def _repr_html_(self) -> str:
        return _as_html(self._summary())


def _as_text(summary: Summary) -> str:
    """Lines for a terminal, with no control character of the caller's."""
    verdicts = [f"{v.head}: {v.words}" if v.words else v.head for v in summary.verdicts]
    foot = [f"  {line}" for line in summary.foot]
    table = _table([list(map(printable, row)) for row in summary.table])
    return "\n".join(map(printable, [summary.head, *verdicts, *table, *foot]))


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in rows
    ]


def _as_html(summary: Summary) -> str:
    """A fragment with no script or style sheet, in which all the text is escaped."""
    parts = [f"<div><b>{escape(summary.head)}</b></div>", *map(_verdict, summary.verdicts)]
    if summary.table:
        head, *rows = summary.table
        body = "".join(_row(row, "td") for row in rows)
        parts.append(f"<table><thead>{_row(head, 'th')}</thead><tbody>{body}</tbody></table>")
    parts += [f"<div>{escape(line)}</div>" for line in summary.foot]
    # These classes keep MathJax from reading what lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _verdict(verdict: Verdict) -> str:
    style = f"background:{_TINTS.get(verdict.status, _FAILED)};padding:0 .4em;border-radius:.3em"
    badge = f'<span style="{style}">{escape(verdict.head)}</span>'
    return f'<div style="margin:.3em 0">{badge} {escape(verdict.words)}</div>'


def _row(cells: Sequence[str], tag: str) -> str:
    first, *rest = map(escape, cells)
    figures = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in rest)
    return f'<tr><th style="text-align:left">{first}</th>{figures}</tr>'
