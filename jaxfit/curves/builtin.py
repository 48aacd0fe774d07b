"""The built-in models."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxfit.arrays.backend import Array
from jaxfit.curves.curve import Params
from jaxfit.curves.starts import guesses
from jaxfit.curves.starts.guesses import FWHM, Guess
from jaxfit.curves.starts.outline import Outline


class Builtin(NamedTuple):
    """A named expression, with what is known about fitting it."""

    formula: str
    guess: Guess | None = None
    """None for a model that is linear in its parameters."""
    names: str = ""
    """The parameters, if not in order of appearance."""
    offset: str | None = None
    """Its constant term. A sum of models keeps only one."""
    predictors: tuple[str, ...] = ("x",)
    limits: tuple[tuple[str, tuple[float, float]], ...] = ()
    ordered: tuple[str, str] | None = None
    """Two parameters that ascend in the canonical form."""
    simple: bool = True
    """Whether a fit that explains 99% of the variance is sure to be in the right basin."""
    draw: Callable[[Outline, Array], dict[str, Array]] | None = None
    """More candidates for the search: the nonlinear parameters, for numbers from zero to one."""
    spurious: Callable[[Outline, dict[str, Array]], Array] | None = None
    """Whether parameters make a curve of another kind, which a search must pass over."""
    doubtful: Callable[[Outline, dict[str, Array]], Array] | None = None
    """Whether parameters lie where the model has several optima."""


class BuiltinTerm(NamedTuple):
    """A built-in model, alone or as a term of a sum."""

    name: str
    places: tuple[tuple[str, int], ...]
    """Each of its parameters that the whole model keeps, with its place among the model's."""


def _pole_among_data(outline: Outline, params: dict[str, Array]) -> Array:
    """There is an optimum with the pole in each gap, and it fits the point beside it."""
    low, high = outline.span_of(outline.x, outline.used & (outline.x != 0))
    return (low < -params["km"]) & (-params["km"] < high)


def _unresolved(outline: Outline, params: dict[str, Array]) -> Array:
    """A peak that covers only one or two x has a narrower rival that passes as near to them."""
    covered = outline.used & (abs(outline.x - params["M"]) < 1.75 * params["S"])
    low, high = outline.span_of(outline.x, covered)
    return ~(covered & (low < outline.x) & (outline.x < high)).any(0)


BUILTINS = {
    "constant": Builtin("C", offset="C"),
    "proportional": Builtin("A*x"),
    "linear": Builtin("A*x + B", offset="B"),
    "quadratic": Builtin("A*x^2 + B*x + C", offset="C"),
    "cubic": Builtin("A*x^3 + B*x^2 + C*x + D", offset="D"),
    "quartic": Builtin("A*x^4 + B*x^3 + C*x^2 + D*x + F", offset="F"),
    "quintic": Builtin("A*x^5 + B*x^4 + C*x^3 + D*x^2 + F*x + G", offset="G"),
    "power": Builtin("A*x^B", guesses.power),
    "inverse": Builtin("A/x"),
    "inverse_square": Builtin("A/x^2"),
    "sinusoid": Builtin("A*sin(B*x + C) + D", guesses.sinusoid, offset="D"),
    "exponential": Builtin("A*B^x", guesses.exponential),
    "natural_exponential": Builtin("A*exp(B*x)", guesses.natural_exponential),
    "logarithmic": Builtin("A + B*log10(x)", offset="A"),
    "natural_logarithmic": Builtin("A + B*ln(x)", offset="A"),
    "gaussian": Builtin(
        "A*exp(-((x - B)/C)^2) + D", guesses.peak("B", C=math.sqrt(2) / FWHM), offset="D"
    ),
    "normalized_gaussian": Builtin(
        "exp(-((x - M)/S)^2/2)/(S*sqrt(2*pi))",
        guesses.density,
        names="S M",
        simple=False,
        draw=guesses.density_through_top,
        spurious=lambda _, params: params["S"] < 0,
        doubtful=_unresolved,
    ),
    "logistic": Builtin("A/(1 + exp(-B*x + C))", guesses.logistic),
    "weibull": Builtin(
        "c*(x/a)^(b - 1)*exp(-(x/a)^b)",
        guesses.weibull,
        names="a b c",
        limits=(("b", (0, math.inf)),),
    ),
    "exponential_decay": Builtin(
        "amplitude*exp(-x/tau) + offset",
        guesses.decay,
        offset="offset",
    ),
    "double_exponential": Builtin(
        "amplitude1*exp(-x/tau1) + amplitude2*exp(-x/tau2) + offset",
        guesses.two_decays,
        offset="offset",
        simple=False,
    ),
    "michaelis_menten": Builtin(
        "vmax*x/(km + x)",
        guesses.saturation,
        spurious=_pole_among_data,
    ),
    "dose_response": Builtin(
        "bottom + (top - bottom)/(1 + exp(hill*(ln(ec50) - ln(x))))",
        guesses.dose_response,
        names="bottom top ec50 hill",
        offset="bottom",
        ordered=("bottom", "top"),
    ),
    "lorentzian": Builtin(
        "height/(1 + ((x - center)/hwhm)^2) + offset",
        guesses.peak("center", hwhm=0.5),
        offset="offset",
    ),
    "voigt": Builtin(
        "area*voigt(x - center, sigma, gamma) + offset",
        guesses.peak("center", sigma=0.28, gamma=0.26),
        offset="offset",
        limits=(("gamma", (0, math.inf)),),
    ),
    "damped_sinusoid": Builtin(
        "amplitude*exp(-decay*x)*sin(omega*x + phase) + offset",
        guesses.damped_sinusoid,
        offset="offset",
    ),
    "gaussian_2d": Builtin(
        "amplitude*exp(-((x - x0)^2 + (y - y0)^2)/(2*sigma^2)) + offset",
        guesses.spot,
        offset="offset",
        predictors=("x", "y"),
    ),
}


def lone_builtin(spec: Any) -> Builtin | None:
    """The built-in model, if a curve is just one."""
    whole = len(spec.builtins) == 1 and len(spec.builtins[0].places) == len(spec.layout.names)
    return BUILTINS[spec.builtins[0].name] if whole else None


def by_name(outline: Outline, params: Params) -> dict[str, Array]:
    """All the parameters of such a model, from the free ones."""
    merged = outline.curve.merged(params)
    return {name: merged[place] for name, place in outline.spec.builtins[0].places}


def by_place(spec: Any, named: dict[str, Array]) -> list[Array]:
    """The values of its free nonlinear parameters, in order."""
    names = {place: name for name, place in spec.builtins[0].places}
    return [named[names[spec.layout.free[param]]] for param in spec.structure.nonlinear]
