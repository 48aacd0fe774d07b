"""Run the benchmarks, or those named, and print their tables: python benchmarks/run.py [name ...]

Each runs in a process of its own, so that a first call finds nothing compiled. Words after colons
choose a part, as in families:gev:gamma or matrix:bootstrap.
"""

import importlib
import multiprocessing
import platform
import sys
from pathlib import Path

HERE = Path(__file__).parent
NAMES = [path.stem for path in sorted(HERE.glob("*.py")) if "\ndef main(" in path.read_text()]
# The families in scipy's terms are shared with the tests.
sys.path.append(str(HERE.parent / "tests"))


def run(choice):
    name, *parts = choice.split(":")
    module = importlib.import_module(name)
    print(f"\n### {name}: {module.__doc__.splitlines()[0]}\n", flush=True)
    module.main(*parts)


if __name__ == "__main__":
    chosen = sys.argv[1:] or NAMES
    if unknown := {choice.split(":")[0] for choice in chosen} - set(NAMES):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; the choices are {', '.join(NAMES)}")
    from importlib.metadata import version

    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy"))
    print(f"Python {platform.python_version()}, {packages}", flush=True)
    failed = []
    for name in chosen:
        process = multiprocessing.get_context("spawn").Process(target=run, args=(name,))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
