"""Drawing datasets from a known truth, and fitting them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxfit.api import fit_curve, fit_distribution
from jaxfit.batch.settings import precision
from jaxfit.curves.fitted import FittedCurve
from jaxfit.curves.model import resolve
from jaxfit.distributions.call import read_structure
from jaxfit.distributions.distribution import check_values
from jaxfit.distributions.fitted import distribution_of
from jaxfit.distributions.formulas.factors import Factor
from jaxfit.distributions.resolve import resolve_family
from jaxfit.inputs.arrays import numbers
from jaxfit.inputs.datasets import read_datasets
from jaxfit.inputs.options import not_among, uniforms
from jaxfit.inputs.tables import Table
from jaxfit.result import Fit

Arrays = dict[str, np.ndarray]


class Drawing:
    """The random numbers for one block of datasets of n observations, padded to a width."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, int], n: int) -> None:
        self.rng, self.shape, self.n = rng, shape, n

    def of(self, source: Any, name: str) -> np.ndarray:
        """The values of a sampler `(key, shape)`, or fixed ones: one, or one for each of the n."""
        if callable(source):
            with precision(float):
                values = np.asarray(source(jax.random.key(self.rng.integers(1 << 62)), self.shape))
            if values.shape != self.shape:
                raise ValueError(f"the sampler for {name} must return the shape that it is given")
            return values
        values = np.asarray(source)
        if values.shape not in ((), (self.n,)):
            raise ValueError(
                f"{name} has shape {values.shape}, but n is {self.n}: give a sampler or n values"
            )
        return np.resize(values, self.shape[1])

    def padded(self, y: np.ndarray) -> np.ndarray:
        return np.where(np.arange(self.shape[1]) < self.n, y, np.nan)


def true_values(truth: Any, names: tuple[str, ...]) -> np.ndarray:
    """The truth in the order of the names."""
    if not isinstance(truth, Mapping):
        raise TypeError(f"the truth must be a dict with a value for each of {', '.join(names)}")
    for name in truth.keys() - set(names):
        raise ValueError(f"truth: {not_among('parameter', name, names)}")
    if absent := [name for name in names if name not in truth]:
        raise ValueError(f"the truth needs a value for {', '.join(map(repr, absent))}")
    values = [numbers(truth[name], f"truth[{name!r}]") for name in names]
    if any(value.ndim or np.isnan(value) for value in values):
        raise ValueError("each true value must be one number")
    return np.array(values, float)


class SampleWorld:
    """Samples from a family, whose parameters may depend on covariates."""

    def __init__(
        self, family: Any, truth: Any, covariates: Mapping, options: dict[str, Any]
    ) -> None:
        self.family, self.truth, self.covariates = resolve_family(family), truth, covariates
        self.options = options
        if self.family.trials and isinstance(truth, Mapping) and self.family.trials in truth:
            fixed = {self.family.trials: truth[self.family.trials], **(options.get("fixed") or {})}
            self.options = options | {"fixed": fixed}
        if "truncate" in options or "weights" in options or "trials" in options:
            raise ValueError(
                "a study takes no truncate, weights or trials; a binomial's n is in the truth"
            )

    def draw(self, drawing: Drawing) -> tuple[Arrays, np.ndarray]:
        """The covariates and the observations."""
        data = {name: drawing.of(source, name) for name, source in self.covariates.items()}
        formulas, links = self.options.get("formulas"), self.options.get("links")
        rows = read_datasets({"sample": drawing.padded(np.zeros(drawing.shape))}, "sample")
        structure, designs, columns = read_structure(
            self.family, formulas, links, Table(data), False, rows
        )
        for design in designs:
            self._check_scale([factor for term in design.terms for factor in term])
        check_values(structure.domains, self.truth, "truth[{!r}]")
        member = distribution_of(structure, true_values(self.truth, structure.names), columns, True)
        return data, drawing.padded(member.quantile(uniforms(drawing.rng, drawing.shape)))

    def _check_scale(self, factors: list[Factor]) -> None:
        """`poly` scales its columns by the rows that it sees, which would be a whole block's."""
        drawn = any(callable(self.covariates[name]) for f in factors for name in f.columns)
        if drawn and any(f.transform == "poly" and not f.settings["raw"] for f in factors):
            raise ValueError(
                "with a sampler among its covariates, the coefficients of poly have no fixed "
                "meaning. Pass it raw=True, or give fixed values."
            )

    def fit(self, data: Arrays, y: np.ndarray, options: dict[str, Any]) -> Fit:
        return fit_distribution(self.family, y, data=data, **self.options | options)

    @staticmethod
    def named(method: str) -> dict[str, Any]:
        return {"method": method}


class CurveWorld:
    """A curve with noise: added, multiplied if `errors` is "log", or Poisson."""

    def __init__(self, model: Any, truth: Any, x: Any, noise: Any, options: dict[str, Any]) -> None:
        self.model, self.x, self.noise, self.options = model, x, noise, options
        if (noise is None) != (options.get("errors") == "poisson"):
            raise ValueError(
                'a curve needs noise=, its standard deviation or a sampler, or errors="poisson"'
            )
        keys = tuple(sorted(x)) if isinstance(x, Mapping) else None
        self.formula = resolve(model, keys, truth if isinstance(truth, Mapping) else None, None)
        self.values = true_values(truth, self.formula.names)

    def draw(self, drawing: Drawing) -> tuple[Any, np.ndarray]:
        """x and y."""
        if isinstance(self.x, Mapping):
            x: Any = {name: self._axis(drawing, source, name) for name, source in self.x.items()}
        else:
            x = self._axis(drawing, self.x, "x")
        with precision(float):
            traced = self.formula.trace(drawing.shape[1])
        curve = FittedCurve(self.formula, traced, drawing.shape[1], np.dtype(float), centred=False)
        mean = curve.predict(x, self.values)
        if self.noise is None:
            return x, drawing.padded(drawing.rng.poisson(mean, drawing.shape))
        noise = drawing.of(self.noise, "noise")
        if not callable(self.noise):
            noise = noise * drawing.rng.standard_normal(drawing.shape)
        return x, drawing.padded(
            mean * np.exp(noise) if self.options.get("errors") == "log" else mean + noise
        )

    @property
    def paddable(self) -> bool:
        with precision(float):
            return self.formula.trace(16).program.pointwise

    def fit(self, x: Any, y: np.ndarray, options: dict[str, Any]) -> Fit:
        return fit_curve(self.model, x, y, **self.options | options)

    @staticmethod
    def named(loss: str) -> dict[str, Any]:
        return {"loss": loss}

    @staticmethod
    def _axis(drawing: Drawing, source: Any, name: str) -> np.ndarray:
        spaced = isinstance(source, tuple) and len(source) == 2
        return drawing.of(np.linspace(source[0], source[1], drawing.n) if spaced else source, name)
