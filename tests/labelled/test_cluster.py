"""From a Zarr store to a Zarr store, on a cluster of two processes on this machine."""

import importlib
import sys
import threading
import time

import jax
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_worker
from support import START, X, peaks

import jaxfit as jf

# Blocks of 10 rows, and a last one of a single row.
ROWS, BLOCK = 121, 10


def watch(dask_worker):
    """Count this process's compilations, and the threads that its fits run on."""
    # These blocks are small, and stand for ones that are worth compiling.
    importlib.import_module("jaxfit.batch.host").WORTH_COMPILING = 0
    dask_worker.seen = seen = {"compiled": 0, "threads": 0, "blocks": 0}

    def on_compile(event, duration, **_):
        seen["compiled"] += event.endswith("backend_compile_duration")

    def on_thread(frame, event, argument):
        names = [thread.name for thread in threading.enumerate()]
        pools = [int(name.split("_")[1]) + 1 for name in names if name.startswith("jaxfit_")]
        seen["threads"] = max([seen["threads"], *pools])
        sys.setprofile(None)

    jax.monitoring.register_event_duration_secs_listener(on_compile)
    threading.setprofile(on_thread)


def gate(block, opened):
    """Let each worker read three blocks, and hold it there until a file exists."""
    seen = get_worker().seen
    seen["blocks"] += 1
    while seen["blocks"] > 3 and not opened.exists():
        time.sleep(0.02)
    return block


def seen_by(client):
    return client.run(lambda dask_worker: dask_worker.seen)


# distributed leaves some of its sockets and coroutines to the collector when a worker dies.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.exhaustive
@pytest.mark.usefixtures("compiled")
def test_a_run_survives_the_loss_of_a_worker(tmp_path):
    def model(x, a, mu, s, c):
        return a * jax.numpy.exp(-((x - mu) ** 2) / (2 * s**2)) + c

    cube = xr.DataArray(peaks(ROWS, 30), dims=("row", "col", "t"), coords={"t": X})
    cube = cube.assign_coords(row=np.arange(ROWS) / 2)
    stores, opened = [tmp_path / "in.zarr", tmp_path / "out.zarr"], tmp_path / "opened"
    cube.chunk(row=BLOCK).to_dataset(name="y").to_zarr(stores[0], consolidated=False)
    expected = jf.fit_curve(model, "t", cube, start=START).to_xarray()

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path),
    )
    with cluster, Client(cluster) as client:
        client.run(watch)
        stack = xr.open_zarr(stores[0], consolidated=False)["y"]
        stack.data = stack.data.map_blocks(gate, opened, meta=stack.data._meta)
        found = jf.fit_curve(model, "t", stack, dim="t", start=START).to_xarray()
        writing = client.compute(found.to_zarr(stores[1], consolidated=False, compute=False))

        deadline = time.monotonic() + 120
        while min(seen["blocks"] for seen in seen_by(client).values()) <= 3:
            assert time.monotonic() < deadline
            assert not writing.done()
            time.sleep(0.1)
        before = seen_by(client)
        victim = cluster.workers[0]
        del before[victim.worker_address]
        cluster.sync(victim.close, timeout=1)
        opened.touch()
        writing.result(timeout=120)
        ((survivor, after),) = seen_by(client).items()

    assert after["blocks"] > 7
    assert after["compiled"] == before[survivor]["compiled"] == 1
    assert after["threads"] <= 1
    written = xr.open_zarr(stores[1], consolidated=False).compute()
    xr.testing.assert_allclose(written, expected, rtol=1e-12, atol=0)
