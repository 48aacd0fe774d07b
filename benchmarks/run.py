"""Run the benchmarks, or those named, and print their tables: python benchmarks/run.py [name ...]

Each runs in a process of its own, so that a first call finds nothing compiled.
"""

import importlib
import multiprocessing
import platform
import sys

NAMES = ("peaks", "models", "samples", "scaling", "starts", "losses", "linear")


def run(name):
    module = importlib.import_module(name)
    print(f"\n### {name}: {module.__doc__.splitlines()[0]}\n", flush=True)
    module.main()


if __name__ == "__main__":
    chosen = sys.argv[1:] or NAMES
    if unknown := set(chosen) - set(NAMES):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; the choices are {', '.join(NAMES)}")
    from importlib.metadata import version

    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy"))
    print(f"Python {platform.python_version()}, {packages}", flush=True)
    for name in chosen:
        process = multiprocessing.get_context("spawn").Process(target=run, args=(name,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{name} failed")
