"""The last step of every call: making the `Fit`, and warning of failures and concerns."""

from dataclasses import replace

from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.inference.concerns import with_concerns
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.keeping import keep
from jaxfit.inputs.parameters import ByName, Parameters
from jaxfit.inputs.tables import Table
from jaxfit.result import Fit


def finish(
    kind: Kind,
    estimates: Estimates,
    datasets: Datasets,
    parameters: Parameters,
    extras: ByName = None,
    *,
    table: Table,
    searched: bool = False,
) -> Fit:
    if kind.curve:
        start = parameters.start if parameters.started and not searched else None
        estimates = with_concerns(kind, estimates, datasets, start, extras or {})
    bounds = parameters.box._asdict() if parameters.box else {}
    kept = keep(datasets, {**bounds, **(extras or {})})
    legend = replace(table.legend, whole=datasets.shape) if datasets.shape else table.legend
    fit = Fit(kind, estimates, kept, _labels=legend)
    fit._warn_of_failures(4)
    return fit
