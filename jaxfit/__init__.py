"""Fit curves and distributions to one dataset or a million in one call."""

from jaxfit import objectives, special
from jaxfit.adapters.scipy import curve_fit
from jaxfit.api import fit_curve, fit_distribution, fit_likelihood
from jaxfit.batch.process import cache_compilations
from jaxfit.compare import Comparison, compare, likelihood_ratio_test
from jaxfit.curves.model import Model
from jaxfit.distributions.distribution import Distribution, distribution
from jaxfit.distributions.families import FAMILIES as families
from jaxfit.distributions.family import Family
from jaxfit.distributions.observations import Intervals
from jaxfit.distributions.starts import start_values
from jaxfit.result import Fit
from jaxfit.result.bootstrap import Bootstrap
from jaxfit.result.lazy import LazyFit
from jaxfit.result.warning import FitWarning
from jaxfit.solver.optimiser import Solver
from jaxfit.solver.status import Status
from jaxfit.study import Study, simulation_study

__version__ = "0.1.0"
__all__ = [
    "Bootstrap",
    "Comparison",
    "Distribution",
    "Family",
    "Fit",
    "FitWarning",
    "Intervals",
    "LazyFit",
    "Model",
    "Solver",
    "Status",
    "Study",
    "cache_compilations",
    "compare",
    "curve_fit",
    "distribution",
    "families",
    "fit_curve",
    "fit_distribution",
    "fit_likelihood",
    "likelihood_ratio_test",
    "objectives",
    "simulation_study",
    "special",
    "start_values",
]
