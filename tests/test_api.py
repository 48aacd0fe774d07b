"""The API reference has every public name, member and keyword, and no keyword that is gone."""

import inspect
import re
from pathlib import Path

import pytest

import jaxfit as jf
import jaxfit.sklearn
from jaxfit.compare import RatioTest
from jaxfit.distributions.distribution import Moments
from jaxfit.inference.distances import Distances
from jaxfit.inference.empirical import Empirical
from jaxfit.inference.frequencies import Frequencies
from jaxfit.result.lazy import LazyFit

PAGE = (Path(__file__).parent.parent / "docs" / "api.md").read_text(encoding="utf-8")
PUBLIC = {
    name: getattr(module, name)
    for module in (jf, jf.special, jf.objectives, jaxfit.sklearn)
    for name in module.__all__
}
# Each class whose members are listed, with the heading that they are under.
RESULTS = {
    **{
        PUBLIC[name]: f"`{name}`"
        for name in ("Fit", "Distribution", "Bootstrap", "Comparison", "Study", "Status")
    },
    **dict.fromkeys((Distances, Frequencies, Empirical), "`Fit`"),
    LazyFit: "`LazyFit`",
    Moments: "`Distribution`",
    RatioTest: "`Comparison`",
}
ESTIMATORS = {PUBLIC[name]: "scikit-learn" for name in jaxfit.sklearn.__all__}
# For JAX and for the library's own use.
INTERNAL = {"tree_flatten", "tree_unflatten"}


def calls(name, text):
    """The arguments of each call of that name that the text shows."""
    return [set(re.findall(r"\w+", call)) for call in re.findall(rf"`{name}\((.*?)\)`", text)]


def arguments(function):
    return set(inspect.signature(function).parameters) - {"self"}


def members(kind):
    """Those that jaxfit defines, leaving out what scikit-learn adds to any estimator."""
    bases = [kind] if kind is LazyFit else kind.__mro__  # The rest of that are listed for `Fit`.
    own = [base for base in bases if base.__module__.startswith("jaxfit.")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if kind in ESTIMATORS:
        names = {name for name in names - arguments(kind) if not name.endswith("_request")}
    return {name for name in names - INTERNAL if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_listed_with_its_arguments(name):
    value = PUBLIC[name]
    if value is jf.Family:
        assert calls(name, PAGE)[0] <= arguments(value)
    elif callable(value) and value not in (*RESULTS, jf.FitWarning):
        assert calls(name, PAGE) == [arguments(value)]
    else:
        assert f"`{name}`" in PAGE


@pytest.mark.parametrize(("kind", "heading"), (RESULTS | ESTIMATORS).items())
def test_the_members_of_a_class_are_listed_with_their_arguments(kind, heading):
    (section,) = [part for part in PAGE.split("\n## ") if part.startswith(heading)]
    assert members(kind)
    for name in members(kind):
        if inspect.isfunction(method := getattr(kind, name, None)):
            assert arguments(method) in calls(name, section), name
        else:
            assert f"`{name}`" in section
