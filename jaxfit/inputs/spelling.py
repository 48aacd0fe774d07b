"""Keys and levels that are blank, or that are one label spelt in two ways."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

# Spaces and control characters but NUL, which parts the labels; and those beyond ASCII.
_ASCII_INVISIBLE = bytes([*range(1, 33), 127])
_INVISIBLE = re.compile(r"[\s\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# The zeros that 01, 1.0 and 1.50 have beyond 1 and 1.5.
_LEADING_ZEROS = re.compile(r"0(?<![\w.]0)(?<!\d,0)0*(?=\d)")
_TRAILING_ZEROS = re.compile(r"(?<![\d.])(\d+)(?:\.0+|(\.\d*[1-9])0+)(?![\d.])")
# A number that only spaces part from the next, as in "1 11".
_PARTED = re.compile(r"(?<!\d)(\d+)\s+(?=\d)")


class Spellings:
    """Some labels as they read: without spaces, letter case, Unicode form or idle zeros."""

    def __init__(self, labels: Sequence) -> None:
        self._labels = labels
        self._forms: list[str] = []
        if any(isinstance(label, str | bytes) for label in labels):
            text = unicodedata.normalize("NFKC", _visible(labels)).casefold()
            text = _TRAILING_ZEROS.sub(r"\1\2", text) if "." in text else text
            self._forms = _LEADING_ZEROS.sub("", text).split("\0")
        self._distinct = set(self._forms)

    @property
    def blank(self) -> np.ndarray:
        """Which are text with nothing to see."""
        if "" not in self._distinct:
            return np.zeros(len(self._labels), bool)
        return np.array([not form for form in self._forms])

    def lookalikes(self, only: Any = None) -> str:
        """Words for the first two that differ but read alike, or "" if none do.

        Any further pairs are counted. With `only`, that label must be one of the two.
        """
        count = len(self._distinct)
        if count == len(self._forms) or count == len(set(self._labels)):
            return ""
        first: dict[tuple, Any] = {}
        pairs: dict[tuple, None] = {}
        for form, label in zip(self._forms, self._labels, strict=True):
            parted = (digits.lstrip("0") for digits in _PARTED.findall(_text(label)))
            other = first.setdefault((form, *parted), label)
            if form and other != label and only in (None, label, other):
                pairs[other, label] = None
        if not pairs:
            return ""
        more = len(pairs) - 1
        rest = f" ({more:,} more {'pair reads' if more == 1 else 'pairs read'} alike)"
        return _difference(*next(iter(pairs))) + rest * bool(more)


def _text(label: Any) -> str:
    """Bytes read as the text that they spell, unless they are binary."""
    if (
        isinstance(label, bytes)
        and (text := label.decode(errors="surrogateescape")).strip().isprintable()
    ):
        return text
    return str(label)


def _visible(labels: Sequence) -> str:
    """The labels without their spaces, joined by NUL: one long text is many times faster."""
    if any(issubclass(kind, bytes) for kind in set(map(type, labels))):
        labels = list(map(_text, labels))
    text = "\0".join(map(str, labels))
    if text.count("\0") >= len(labels):
        text = "\0".join(str(label).replace("\0", "") for label in labels)
    encoded = text.encode(errors="surrogatepass").translate(None, _ASCII_INVISIBLE)
    text = encoded.decode(errors="surrogatepass")
    return text if text.isascii() else _INVISIBLE.sub("", text)


def _difference(one: Any, other: Any) -> str:
    first, second = _visible([one]), _visible([other])
    forms = [unicodedata.normalize("NFKC", text) for text in (first, second)]
    if _text(one) == _text(other):
        cause = "in that one is text"
    elif first == second:
        cause = "by spaces or invisible characters"
    elif forms[0] == forms[1]:
        return f"{str(one)!a:.80} and {str(other)!a:.80} differ only in their Unicode form"
    elif forms[0].casefold() == forms[1].casefold():
        cause = "in letter case"
    else:
        cause = "in how a number is written as text"
    shown = [str(label) if isinstance(label, str) else label for label in (one, other)]
    return f"{shown[0]!r:.80} and {shown[1]!r:.80} differ only {cause}"
