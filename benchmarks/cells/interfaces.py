"""One curve and one family through each interface, for few datasets and for many."""

from functools import partial

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pandas as pd
import xarray as xr
from scipy import stats

import jaxfit as jf
from cells import LOOPED, Cell, Peer, at_counts, loop, unbatched
from cells.jobs import (
    GROWTH,
    START,
    curve_loop,
    growth,
    maxima,
    scipy_curve,
    scipy_gumbel,
    with_errors,
)

X = GROWTH.x
fit_growth = partial(jf.fit_curve, GROWTH.expression, start=START)
fit_gumbel = partial(jf.fit_distribution, "gumbel")


def curve_array(count):
    y = growth(count)
    return Cell(partial(fit_growth, X, unbatched(y)), [curve_loop(y)])


def family_array(count):
    samples = maxima(count)
    return Cell(partial(fit_gumbel, unbatched(samples)), [loop("scipy", scipy_gumbel, samples)])


def curve_fit(count):
    y = growth(count)

    def check(ours, theirs):
        found = np.stack(ours, axis=-2).reshape(count, 2, -1)[: len(theirs)]
        assert (np.abs(found - theirs) < 0.01 * found[:, 1:]).all()

    given = GROWTH.function, X, unbatched(y), list(START.values())
    return Cell(lambda: with_errors(*jf.curve_fit(*given)), [curve_loop(y)], check)


def exported(fit, to):
    getattr(fit, to)()
    return fit


def table_cell(y, ours, fit_group):
    """From a long frame to a frame of estimates."""
    wells = pd.Series([f"well {i}" for i in range(len(y))]).repeat(len(X)).array
    frame = pd.DataFrame({"well": wells, "t": np.tile(X, len(y)), "y": y.ravel()})
    head = frame[: LOOPED * len(X)]

    def theirs():
        fits = {well: fit_group(group) for well, group in head.groupby("well", sort=False)}
        pd.DataFrame(map(np.concatenate, fits.values()), index=list(fits))
        return list(fits.values())

    return Cell(
        lambda: exported(ours(data=frame, by="well"), "to_frame"),
        [Peer("`groupby`, scipy", theirs, len(head) / len(frame))],
    )


def curve_table(count):
    return table_cell(
        growth(count),
        partial(fit_growth, "t", "y"),
        lambda group: scipy_curve(group["y"].to_numpy(), group["t"].to_numpy()),
    )


def curve_columns():
    frame = pd.DataFrame({"t": X, "y": growth(1)[0]})
    peer = Peer("scipy", lambda: [scipy_curve(frame["y"].to_numpy(), frame["t"].to_numpy())])
    return Cell(partial(fit_growth, "t", "y", data=frame), [peer])


def family_table(count):
    return table_cell(
        maxima(count), partial(fit_gumbel, "y"), lambda group: scipy_gumbel(group["y"].to_numpy())
    )


def labelled(y):
    return xr.DataArray(y, coords={"well": np.arange(len(y)), "t": X})


def curve_xarray(count):
    cube = labelled(growth(count))
    head = cube[:LOOPED]

    def check(fit, found):
        parts = found["curvefit_coefficients"].values, found["curvefit_covariance"].values
        harness.check(fit, *with_errors(*parts))

    curvefit = partial(head.curvefit, "t", GROWTH.function, p0=START)
    return Cell(
        lambda: exported(fit_growth("t", cube, dim="t"), "to_xarray"),
        [Peer("`curvefit`", curvefit, len(head) / count)],
        check,
    )


def family_xarray(count):
    cube = labelled(maxima(count))
    head = cube[:LOOPED]

    def theirs():
        axes = {"input_core_dims": [["t"]], "output_core_dims": [[], []]}
        return xr.apply_ufunc(stats.gumbel_r.fit, head, **axes, vectorize=True)

    return Cell(
        lambda: exported(fit_gumbel(cube, dim="t"), "to_xarray"),
        [Peer("`apply_ufunc`, scipy", theirs, len(head) / count)],
        lambda fit, found: harness.check(fit, np.transpose(found)),
    )


def optimistix_growth(y):
    def residuals(p, _):
        return p[0] * jnp.exp(-p[1] * jnp.exp(-p[2] * X)) - y

    solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
    start = jnp.array(list(START.values()))
    params = optimistix.least_squares(residuals, solver, start, throw=False).value
    slopes = jax.jacfwd(residuals)(params, None)
    variance = jnp.sum(residuals(params, None) ** 2) / (len(y) - len(params))
    return params, jnp.sqrt(variance * jnp.diag(jnp.linalg.inv(slopes.T @ slopes)))


def optimistix_gumbel(sample):
    def objective(p, _):
        z = (sample - p[0]) / p[1]
        return jnp.sum(jnp.log(p[1]) + z + jnp.exp(-z))

    scale = 0.78 * sample.std()
    start = jnp.array([sample.mean() - 0.58 * scale, scale])
    solver = optimistix.BFGS(rtol=1e-6, atol=1e-6)
    params = optimistix.minimise(objective, solver, start, throw=False).value
    return params, jnp.sqrt(jnp.diag(jnp.linalg.inv(jax.hessian(objective)(params, None))))


def jit_cell(y, ours, theirs):
    """From a JAX array to JAX arrays of estimates and errors, in float64."""

    def compiled(function):
        jitted = jax.jit(function)

        def call():
            with jax.enable_x64():
                return jax.block_until_ready(jitted(data))

        return call

    def estimates(y):
        fit = ours(y)
        return [jnp.stack(list(part.values()), axis=-1) for part in (fit.params, fit.stderr)]

    def check(found, expected):
        found, expected = np.array(found), np.array(expected)
        assert (np.abs(found - expected) < 0.01 * expected[1]).all(axis=(0, -1)).mean() > 0.99

    with jax.enable_x64():
        data = jnp.asarray(unbatched(y))
    peer = Peer("optimistix", compiled(jax.vmap(theirs) if len(y) > 1 else theirs))
    return Cell(compiled(estimates), [peer], check)


def curve_jit(count):
    return jit_cell(growth(count), partial(fit_growth, X, search=False), optimistix_growth)


def family_jit(count):
    return jit_cell(maxima(count), fit_gumbel, optimistix_gumbel)


CELLS = {
    **at_counts("curve, array", curve_array, 1, 30, 3_000, 1_000_000),
    **at_counts("curve, `curve_fit`", curve_fit, 1, 30, 3_000),
    "curve, two columns": curve_columns,
    **at_counts("curve, table", curve_table, 1, 30, 3_000, 1_000_000),
    **at_counts("curve, xarray", curve_xarray, 1, 30, 3_000, 1_000_000),
    **at_counts("curve, `jit`", curve_jit, 1, 3_000),
    **at_counts("Gumbel, array", family_array, 1, 30, 3_000, 1_000_000),
    **at_counts("Gumbel, table", family_table, 1, 3_000),
    **at_counts("Gumbel, xarray", family_xarray, 1, 3_000),
    **at_counts("Gumbel, `jit`", family_jit, 3_000),
}
