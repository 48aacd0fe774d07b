"""Showing text safely, and saying why a column holds it where numbers were wanted."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

_NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)\s*", re.I | re.A)
_DECIMAL_COMMA = re.compile(r"\s*[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+(e[+-]?\d+)?\s*", re.I)
_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*(\.\d*)?\s*")  # noqa: RUF001
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\s*(\d{{1,4}}([-/.])(\d{{1,2}}|[a-z]{{3,9}})\2\d{{1,4}}|\d{{1,2}} {_MONTH} \d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}}|\d{{1,2}}:\d\d(:\d\d(\.\d+)?)?"
    rf"|(19|20)\d\d[-/](0[1-9]|1[0-2])|{_MONTH}[ -]\d{{4}})([ T].*)?",
    re.I,
)
# A number with a currency, a percent sign or a unit. With digits after letters it is an id.
_AMOUNT = re.compile(
    r"\s*[-+−(]?([$€£¥]?)\s*[-+−]?\d[\d.,]*\)?"
    r"(\s*[%$€£¥°].*|\s+[^\W\d]\S*|[^\W\d]+(?:/[^\W\d]+)?)?\s*"
)
_YES_OR_NO = re.compile(r"\s*(y|yes|t|true|n|no|f|false)\s*", re.I)
# What a terminal would act on: control characters, line separators and changes of direction.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LIMIT = re.compile(r"\s*[<>≤≥]=?\s*[+-]?[\d.,]+\s*")
_DIGIT = re.compile(r"\d")
# Enough cells to judge by, from the first that is no number on.
_EXAMINED = 1000
_LISTED = 10

# How each library's read_csv spells an option.
_OPTIONS = {
    "pandas": {
        "decimal": 'decimal=","',
        "thousands": "thousands={!r}",
        "missing": "na_values=[{!r}]",
        "units": "skiprows=[1]",
        "dates": "parse_dates=[...] and its date_format",
    },
    "polars": {
        "decimal": "decimal_comma=True",
        "missing": "null_values=[{!r}]",
        "units": "skip_rows_after_header=1",
        "dates": "try_parse_dates=True",
    },
    "pyarrow": {
        "decimal": 'ConvertOptions(decimal_point=",")',
        "missing": "ConvertOptions(null_values=['', {!r}])",
        "units": "ReadOptions(skip_rows_after_names=1)",
        "dates": "ConvertOptions(timestamp_parsers=[...])",
    },
}


def printable(text: str) -> str:
    """The text with its control characters written as escapes."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def explain_text(cells: np.ndarray, library: str, is_mask: bool = False) -> str:
    """The first cell of a vector of objects that is to blame, and the likely remedy."""
    texts = ((row, cell) for row, cell in enumerate(cells) if isinstance(cell, str))
    first = next(((row, cell) for row, cell in texts if not _NUMBER.fullmatch(cell)), None)
    if first is None:
        rows = [row for row, cell in enumerate(cells) if isinstance(cell, str)]
        row = next((row for row in rows if cells[row] != cells[row].strip()), rows[0])
        cell = str(cells[row])
        remedy = "convert the column, or do not tell read_csv that it is text"
        if cell != cell.strip():
            remedy = "strip the spaces and convert the column"
        return f"row {row} is the text {cell!r:.60}. Every cell reads as a number, so {remedy}."
    row, cell = first
    examined = [str(c) for c in cells[row : row + _EXAMINED] if isinstance(c, str)]
    labels = list(dict.fromkeys(str(c) for c in cells if isinstance(c, str)))
    words = [label for label in labels if label.strip()]
    if words and (is_mask or all(map(_YES_OR_NO.fullmatch, words))):
        remedy = (
            f"The labels are {_listed(labels)}. To make booleans, map each one to True or False, "
            "and keep nulls as nulls: == would make them False, and every other spelling too."
        )
    elif words and not any(map(_has_digit, cells)):
        remedy = (
            f"The column seems to hold labels: {_listed(labels)}. Is it the one that you meant?"
        )
    else:
        remedy = _remedy(row, examined, _OPTIONS.get(library, _OPTIONS["pandas"]))
    return f"row {row} is the text {str(cell)!r:.60}. {remedy}"


def is_misread(cells: np.ndarray) -> bool:
    """Whether some text is more likely to be numbers that were read wrongly than categories."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    kinds = Counter[str]()
    for cell, count in Counter(texts).items():
        spelt = _DECIMAL_COMMA.fullmatch(cell) or _THOUSANDS.fullmatch(cell)
        if _NUMBER.fullmatch(cell):
            kinds["plain" if cell == cell.strip() else "spelt"] += count
        else:
            kinds["spelt" if spelt else "other"] += count
    return kinds["plain"] < len(texts) and kinds["other"] < len(texts) / 2


def quantity_in(labels: Sequence) -> str:
    """ "numbers" or "dates" if that is what most of some distinct labels spell, and else ""."""
    texts = [label for label in labels[:_EXAMINED] if isinstance(label, str)]
    amounts = filter(None, map(_AMOUNT.fullmatch, texts))
    units = Counter((found[1], (found[2] or "").strip()) for found in amounts)
    counts = {
        "dates": sum(bool(_DATE.fullmatch(text)) for text in texts),
        "numbers": max([sum(bool(_NUMBER.fullmatch(text)) for text in texts), *units.values()]),
    }
    return next((kind for kind, count in counts.items() if 2 * count > max(len(texts), 2)), "")


def _listed(labels: list[str]) -> str:
    more = f" and {len(labels) - _LISTED:,} more" * (len(labels) > _LISTED)
    return ", ".join(f"{label!r:.60}" for label in labels[:_LISTED]) + more


def _has_digit(cell: object) -> bool:
    return bool(_DIGIT.search(str(cell)))


def _remedy(row: int, cells: list[str], options: dict[str, str]) -> str:
    cell, bad = cells[0], [cell for cell in cells if not _NUMBER.fullmatch(cell)]

    def read_with(option: str, value: str = "") -> str:
        if option not in options:
            return "remove it and convert the column"
        return f"give read_csv {options[option].format(value[:60])}"

    if _DATE.fullmatch(cell):
        return f"If these are dates, {read_with('dates')}."
    grouped = _THOUSANDS.fullmatch(cell)
    separator = f"separates thousands, {read_with('thousands', grouped[1])}" if grouped else ""
    if _DECIMAL_COMMA.fullmatch(cell):
        unclear = all(_THOUSANDS.fullmatch(c) for c in bad if _DECIMAL_COMMA.fullmatch(c))
        also = f" If it {separator}." if unclear else ""
        return f"If the comma is a decimal mark, {read_with('decimal')}.{also}"
    if grouped:
        return f"If {grouped[1]!r} {separator}."
    if not cell.strip():
        return f"It is blank. To leave it out, {read_with('missing', cell)}."
    if _LIMIT.fullmatch(cell):
        return "For a limit of detection, give the number and mark it as censored."
    if 2 * sum(not _DIGIT.search(c) for c in bad) > len(cells) > 1 and len(set(bad)) > 2:
        return "The column seems to hold labels. Is it the one that you meant?"
    if row == 0 and cells.count(cell) == 1 and 2 * len(bad) <= len(cells):
        return (
            f"If that row holds units, {read_with('units')}. If the cell marks a missing value, "
            f"{read_with('missing', cell)}."
        )
    if _DIGIT.search(cell) and not cell.startswith("#"):
        return "Remove any unit or sign that is no part of a plain number, and convert the column."
    units = f" If it is a unit, {read_with('units')}." * (row == 0)
    return f"If it marks a missing value, {read_with('missing', cell)}.{units}"
