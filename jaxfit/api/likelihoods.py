"""`fit_likelihood`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jaxfit.api.finish import finish
from jaxfit.distributions.estimators.custom import LikelihoodSpec, is_wide, trace_loglik
from jaxfit.distributions.fitted import FittedLikelihood
from jaxfit.fitting.call import Call, solve
from jaxfit.fitting.kind import Kind
from jaxfit.fitting.tuning import read_tuning
from jaxfit.inputs.datasets import Datasets, Keys, label_arrays, read_together
from jaxfit.inputs.parameters import ByName, Parameters, names_of, read_parameters
from jaxfit.inputs.trees import Tree
from jaxfit.labelled.call import labelled
from jaxfit.result import Fit

_MOST_PARAMETERS = 10_000


@labelled
def fit_likelihood(
    loglik: Callable,
    observations: Any,
    *,
    data: Any = None,
    by: Any = None,
    dim: Any = None,
    start: ByName = None,
    bounds: ByName = None,
    fixed: ByName = None,
    weights: Any = None,
    penalty: Callable | None = None,
    solver: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Maximise any smooth log-likelihood, for one dataset or for a batch.

    >>> fit_likelihood(lambda obs, mean, sd: norm.logpdf(obs, mean, sd), sample,
    ...                start={"mean": 0, "sd": 1})

    Args:
        loglik: `loglik(observations, a, b, ...)` gives the log-likelihood of each observation of
            one dataset. It may be NaN where the parameters are not allowed.
        observations: An array shaped as `y` is in `fit_curve`, or a dict of arrays that broadcast
            together. They reach `loglik` as floating-point numbers.
        start: A start value for every parameter that is not fixed. A parameter takes the form of
            its start: a number, an array, or a nested container of arrays. A bare array that
            broadcasts to the batch holds a number for each dataset, if `loglik` can take a number.
        weights: How many times each observation was made.

    The other keywords are those of `fit_curve`.
    """
    if not callable(loglik):
        raise TypeError(f"loglik must be a function, not a {type(loglik).__name__}")
    keys, arrays = label_arrays(observations, "observations")
    datasets = read_together(arrays, {"weights": weights})
    parameters = _read_parameters(loglik, keys, datasets, start, bounds, fixed)
    layout = parameters.layout
    if solver is None and is_wide(layout):
        import optax  # Imported late: a plain fit does not need it.

        solver = optax.lbfgs()
    specify = partial(LikelihoodSpec, layout=layout, inputs=tuple(arrays))
    trace = partial(trace_loglik, loglik, keys, layout)
    call = Call(specify, datasets, parameters, trace, tuning=read_tuning(solver, penalty))
    call, estimates = solve(call, dtype, progress)
    traced = call.traced
    fitted = FittedLikelihood(
        traced.program, tuple(arrays), traced.consts, datasets.longest, estimates.values.dtype
    )
    title = getattr(loglik, "__name__", "likelihood")
    kind = Kind(title, layout, likelihood=fitted, tuning=call.tuning)
    return finish(kind, estimates, datasets, parameters, table=data)


def _read_parameters(
    loglik: Callable, keys: Keys, datasets: Datasets, start: Any, bounds: Any, fixed: Any
) -> Parameters:
    names = names_of(loglik, start, fixed)
    given = {
        name: value
        for values in (start, fixed)
        for name, value in (values.items() if isinstance(values, Mapping) else ())
        if value is not None
    }

    def read(batch: tuple[int, ...] | None) -> Parameters:
        trees = [Tree.of(name, given.get(name, 0), batch) for name in names]
        return read_parameters(names, datasets.shape, start, bounds, fixed, trees=trees)

    parameters = read(datasets.shape)
    if absent := [name for name in names if name not in given]:
        raise ValueError(f"fit_likelihood needs a start value for {', '.join(map(repr, absent))}")
    if len(parameters.layout.names) > _MOST_PARAMETERS:
        raise ValueError(
            f"{len(parameters.layout.names):,} parameters are too many for a covariance matrix. "
            f"The most is {_MOST_PARAMETERS:,}: train a larger model with optax alone."
        )
    forms = [[Tree.of(k, v, batch) for k, v in given.items()] for batch in (datasets.shape, None)]
    if forms[0] != forms[1]:
        try:
            trace_loglik(loglik, keys, parameters.layout, max(datasets.longest, 1))
        except (TypeError, ValueError, IndexError):
            # The vector has the length of the batch by chance, and is one parameter.
            return read(None)
    return parameters
