"""The suite spends much of its time compiling small programs, so that is made cheaper."""

import gc
import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

# This is not the code that users get, and it hides any fault in the compiler's vector code. So
# .ci/run also runs the numerical core as `XLA_FLAGS= pytest`, with the compiler's own settings.
_FLAGS = "--xla_backend_optimization_level=0"
# Each core has a worker already, so to split a program for threads only adds work.
_FLAGS += " --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):
    # Only this version has the older code generator too, which takes half the time.
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
# Tracing makes millions of objects, which the collector would keep walking.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="compile every job, however small")


def pytest_configure(config):
    if config.getoption("--compiled"):
        from jaxfit.batch import host  # Not before the flags above are set.

        host.WORTH_COMPILING = 0


@pytest.fixture
def compiled(monkeypatch):
    """Every job is compiled, as a large one would be."""
    monkeypatch.setattr("jaxfit.batch.host.WORTH_COMPILING", 0)


@pytest.fixture(autouse=True)
def _no_work_done():
    """What one test has asked of NumPy does not make another compile."""
    from jaxfit.batch import host

    host._account.cache_clear()


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order(request):
    """A module's `RNG` is put back after each test, so that none draws what another left."""
    bits = getattr(request.module, "RNG", np.random.default_rng(0)).bit_generator
    state = bits.state
    yield
    bits.state = state


@pytest.fixture(autouse=True, scope="module")
def _room_for_compiled_code():
    """JAX keeps all that the tests have jitted, and aborts when Linux has no memory map left."""
    maps = Path("/proc/self/maps")
    if maps.exists() and len(maps.read_bytes().splitlines()) > 42_000:
        import jax  # Not before the flags above are set.

        jax.clear_caches()
        gc.collect()
