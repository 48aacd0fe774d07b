"""An image stack against xarray's `curvefit`, and a Zarr store streamed through two workers.

`cubes:stack` and `cubes:stream` run one of the two. The store takes 27 GB of temporary disk.
"""

import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from curves import CASES
from distributed import Client, LocalCluster
from harness import check, header, peak_bytes, rate, row, timed

import jaxfit as jf

CASE = CASES["decay with offset"]
START = {"a": 3.0, "tau": 2.0, "c": 0.7}
SIDE, LOOPED_ROWS = 512, 4
WORKERS, LIMIT, BLOCK_ROWS = 2, 1.25e9, 32


def as_stack(y):
    return xr.DataArray(y, dims=("row", "col", "t"), coords={"t": CASE.x}, name="y")


def stack():
    cube = as_stack(CASE.simulate(SIDE**2)[0].reshape(SIDE, SIDE, -1))
    frames = cube.transpose("t", ...).copy(data=np.ascontiguousarray(cube.transpose("t", ...)))
    theirs = timed(lambda: cube[:LOOPED_ROWS].curvefit("t", CASE.function, p0=START), repeats=1)
    params = theirs.result["curvefit_coefficients"].values.reshape(-1, len(START))
    looped = LOOPED_ROWS * SIDE

    header(f"{SIDE} x {SIDE} pixels, {len(CASE.x)} frames", "fits/s", "x `curvefit`", "first call")
    for name, data, model, start in [
        ("the same function and start", cube, CASE.function, START),
        ("stored frame by frame", frames, CASE.function, START),
        ("built-in model, no start", cube, CASE.builtin, None),
    ]:

        def fit(data=data, model=model, start=start):
            found = jf.fit_curve(model, "t", data, dim="t", start=start)
            found.to_xarray()
            return found

        ours = timed(fit, repeats=3)
        check(ours.result[np.ones((SIDE, SIDE), bool)], params)
        gain = theirs.warm / looped / (ours.warm / SIDE**2)
        row(name, rate(SIDE**2, ours.warm), f"{gain:.0f}", f"{ours.first:.1f} s")
    row("xarray's `curvefit`", rate(looped, theirs.warm), 1, "")


def stream():
    block = CASE.simulate(BLOCK_ROWS * SIDE)[0].reshape(BLOCK_ROWS, SIDE, -1)
    blocks = int(np.ceil(10 * WORKERS * LIMIT / block.nbytes))
    # Each block has its own scale, so that a result in the wrong place would show.
    scale = 1 + da.arange(blocks, chunks=1).repeat(BLOCK_ROWS)[:, None, None] / blocks
    cube = as_stack(
        da.tile(da.from_array(block, chunks=-1), (blocks, 1, 1)) * scale.rechunk(BLOCK_ROWS)
    )
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.zarr"), Path(folder, "out.zarr")
        options = {"n_workers": WORKERS, "threads_per_worker": 1, "memory_limit": LIMIT}
        with LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as cluster:
            cube.to_zarr(source, consolidated=False, encoding={"y": {"compressors": None}})
            with Client(cluster) as client:
                stored, began = xr.open_zarr(source, consolidated=False)["y"], time.perf_counter()
                fit = jf.fit_curve(CASE.expression, "t", stored, dim="t", start=START)
                workers = set(client.nthreads())
                fit.to_xarray().to_zarr(target, consolidated=False)
                seconds = time.perf_counter() - began
                peaks = client.run(peak_bytes)
                assert set(peaks) == workers, "a worker ran out of memory and was restarted"
        found, rows = xr.open_zarr(target, consolidated=False), slice(None, None, 997)
        assert (found["status"] == jf.Status.OK).mean() > 0.995
        plain = jf.fit_curve(CASE.expression, "t", stored[rows].load(), dim="t", start=START)
        xr.testing.assert_allclose(found.isel(row=rows).load(), plain.to_xarray(), rtol=1e-9)

    header("store", "workers' limit", "a worker's peak", "time", "fits/s")
    sizes = f"{cube.nbytes / 1e9:.1f} GB", f"{WORKERS} x {LIMIT / 1e9:.1f} GB"
    peak = f"{max(peaks.values()) / 1e9:.2f} GB"
    row(*sizes, peak, f"{seconds:.0f} s", rate(cube.size / len(CASE.x), seconds))


def main(*parts):
    for part in parts or ("stream", "stack"):
        {"stack": stack, "stream": stream}[part]()
        print()
