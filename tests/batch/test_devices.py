"""An accelerator, and several devices, which JAX can only be given in a new process."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from support import assert_same_fit

import jaxfit as jf

SCRIPT = """
import jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import jaxfit as jf

x = np.linspace(0, 1, 30)
y = np.random.default_rng(0).normal(size=(1200, 30)).astype(np.float32)
y[5, 3] = np.nan
used = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: used.append(event))
with jax.default_device(jax.devices()[1]):
    one = jf.fit_curve("linear", x, y, weights=1 + y * y)
alone = sum(event.endswith("backend_compile_duration") for event in used)
both = jf.fit_curve("linear", x, y, weights=1 + y * y)
assert sum(event.endswith("backend_compile_duration") for event in used) == 3 * alone
np.testing.assert_array_equal(both.cov, one.cov)

mesh = jax.sharding.Mesh(jax.devices(), "rows")
sharded = jax.device_put(y, jax.NamedSharding(mesh, jax.P("rows")))
weights, copied, convert = 1 + sharded * sharded, [], np.asarray
np.asarray = lambda a, *rest, **more: (copied.append(a is sharded), convert(a, *rest, **more))[1]
there = jf.fit_curve("linear", x, sharded, weights=weights)
assert not any(copied)
np.testing.assert_allclose(there.cov, one.cov, 1e-5)
np.testing.assert_allclose(there[:9].residuals, one[:9].residuals, atol=1e-6)
"""

# The first fits are made inside the mesh, so that whatever they keep meets the calls outside it.
ON_A_MESH = """
import sys, jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import jaxfit as jf

x = np.linspace(0, 1, 30)
y = (3 + 2 * x + np.random.default_rng(0).normal(0, 0.1, (8, 30))).astype(np.float32)
mesh = jax.make_mesh((2,), ("rows",))

def split(array, *spec):
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*spec)))

def line(y):
    return jf.fit_curve("linear", x, y)

def slopes(y):
    return line(y).params["A"]

def following(fit):
    return fit.params, fit.predict(x), fit.confint(method="wald")

def plain(y):
    return following(line(y)), line(y).residuals, line(y).bootstrap(20, seed=0).stderr

def one(y):
    return jax.jit(jax.vmap(lambda row: row * line(x * x).params["A"]))(y)

def gradient(y):
    return jax.jit(jax.grad(lambda y: (slopes(y) * y[:, 0]).sum()))(y)

def mapped(y):
    inside = jax.jit(jax.vmap(lambda row: following(line(row))))(y)
    return inside, following(jax.jit(jax.vmap(line))(y))

def replicates(y):
    return jax.jit(lambda y: line(y).bootstrap(20, seed=jax.random.key(0)).stderr)(y)

def held(y):
    return jax.jit(lambda B: jf.fit_curve("linear", x, y, fixed={"B": B}).params)(3.0)

def family(y):
    return jax.jit(lambda y: jf.fit_distribution("gumbel", y, search=False).quantile(0.5))(y)

np.testing.assert_allclose(slopes(split(y, None, "rows")), np.polyfit(x, y.T, 1)[0])
for call in map(globals().get, sys.argv[1:]):
    with jax.set_mesh(mesh):
        inside = call(split(y, "rows"))
    outside, expected = call(split(y, "rows")), call(y)
    for found in (inside, outside):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), found, expected)
"""


def test_many_chunks_on_an_accelerator_give_the_same_fits_every_time():
    if jax.default_backend() == "cpu":
        pytest.skip("there is no accelerator")
    rng = np.random.default_rng(0)
    lives, ends = rng.weibull(2, (300_000, 100)), rng.uniform(0.5, 2, (300_000, 100))
    times, censored = np.minimum(lives, ends), lives > ends
    first = jf.fit_distribution("weibull", times, right_censored=censored)
    # The likelihood equation of the scale.
    scale, shape = first.params["scale"][:, None], first.params["shape"][:, None]
    np.testing.assert_allclose(((times / scale) ** shape).sum(1), (~censored).sum(1), 1e-5)
    with jax.enable_x64():
        there = jax.device_put(times)
    for sample in [times, there] * 20:
        assert_same_fit(jf.fit_distribution("weibull", sample, right_censored=censored), first, 0)


def test_a_batch_spreads_over_devices_and_stays_on_them():
    run = subprocess.run(
        [sys.executable, "-W", "error", "-c", SCRIPT], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    "calls",
    [
        "plain one",
        pytest.param("gradient mapped replicates held family", marks=pytest.mark.exhaustive),
    ],
)
def test_arrays_and_calls_on_a_mesh_with_explicit_axes(calls):
    command = [sys.executable, "-W", "error", "-c", ON_A_MESH, *calls.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
