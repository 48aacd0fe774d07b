"""The built-in families."""

from types import MappingProxyType

from jaxfit.distributions.families import counts, extremes, gamma, lifetimes, sizes, symmetric
from jaxfit.distributions.family import BUILT_IN

BUILT_IN.update(
    (family.name, family.identified(family.name))
    for module in (symmetric, lifetimes, sizes, gamma, extremes, counts)
    for family in module.FAMILIES
)
FAMILIES = MappingProxyType(BUILT_IN)
