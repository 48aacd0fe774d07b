"""The suite spends nearly all its time compiling small programs, so that is made cheaper."""

import gc
import os

# LLVM's optimisations change no result beyond rounding. The benchmarks check their answers with
# them on, as does `XLA_FLAGS= pytest`.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Tracing makes millions of objects, which the collector would keep walking.
gc.set_threshold(100_000)
