"""The public calls."""

from jaxfit.api.curves import fit_curve
from jaxfit.api.likelihoods import fit_likelihood
from jaxfit.api.samples import fit_distribution

__all__ = ["fit_curve", "fit_distribution", "fit_likelihood"]
