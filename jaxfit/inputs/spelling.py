"""Keys and levels that are blank, or that are one label spelt in two ways."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

# Control characters but NUL, the soft hyphen, and the marks of no width.
_INVISIBLE = re.compile("[\x01-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# The zeros that 01 and 1.0 have beyond 1.
_LEADING_ZEROS = re.compile(r"0(?<![\w.]0)0*(?=\d)")
_TRAILING_ZEROS = re.compile(r"\.0+(?=\0|$)")


def are_blank(labels: Sequence) -> np.ndarray:
    """Which labels are text with nothing to see."""
    blank = np.array([isinstance(label, str) for label in labels], bool)
    if blank.any():
        blank &= [not text for text in _visible(labels).split("\0")]
    return blank


def lookalikes(labels: Sequence, only: Any = None) -> str:
    """Words for the first two of some distinct labels that read alike, or "" if none do.

    With `only`, that label must be one of the two.
    """
    if not any(isinstance(label, str) for label in labels):
        return ""
    text = unicodedata.normalize("NFKC", _visible(labels)).casefold()
    folded = _TRAILING_ZEROS.sub("", _LEADING_ZEROS.sub("", text)).split("\0")
    if len(set(folded)) == len(folded):
        return ""
    first: dict[str, Any] = {}
    for form, label in zip(folded, labels, strict=True):
        if (other := first.setdefault(form, label)) is not label and only in (None, label, other):
            return _difference(other, label)
    return ""


def _visible(labels: Sequence) -> str:
    """The labels without their spaces, joined by NUL: one long text is many times faster."""
    joined = "\0".join([str(label).replace("\0", "") for label in labels])
    return "".join(_INVISIBLE.sub("", joined).split())


def _difference(one: Any, other: Any) -> str:
    first, second = _visible([one]), _visible([other])
    forms = [unicodedata.normalize("NFKC", text) for text in (first, second)]
    if str(one) == str(other):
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
