"""Fit curves and distributions to one dataset or a million in one call."""

from jaxfit.curves.model import Model
from jaxfit.fit import fit_curve, fit_distribution, fit_likelihood
from jaxfit.result import Fit, FitWarning
from jaxfit.solver.status import Status

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "FitWarning",
    "Model",
    "Status",
    "fit_curve",
    "fit_distribution",
    "fit_likelihood",
]
