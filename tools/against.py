"""Hold a checkout against an earlier commit on many public calls, and list what differs.

    python tools/against.py                      # every call, against 675c304
    python tools/against.py 'curve/*' '*/gev'    # the calls that match
    python tools/against.py --base main --checkout ../other --list

Each side runs in processes of its own. The commit's answers are kept in .baselines/, and are used
again for as long as calls.py and the libraries are the same. The exit status is 1 if any differ.
"""

import argparse
import fnmatch
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "pandas")
# JAX keeps what it has compiled until Linux has no memory map left, so a process makes few calls.
CALLS_TO_A_PROCESS = 12


def flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The arrays in nested dicts and tuples, by path. A function stands for what it gives."""
    if callable(value):
        try:
            yield from flatten(value(), path)
        except Exception as error:
            # Callers catch the built-in class, whatever a subclass of it is called.
            kinds = (kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            yield f"{path}.raises", next(kinds).__name__
            yield f"{path}.message", str(error)
    elif isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten(part, f"{path}.{key}")
    else:
        yield path, np.asarray(value).tolist()


def record(tree: Path, folder: Path, names: list[str]) -> None:
    """Make some calls with the jaxfit in `tree`, and write a file of answers for each."""
    sys.path.insert(0, str(tree))
    from calls import CALLS

    if (found := Path(sys.modules["jaxfit"].__file__).parent.parent) != tree:
        sys.exit(f"jaxfit was imported from {found}, not from {tree}")
    for name in names:
        with warnings.catch_warnings(record=True, action="always") as caught:
            answers = dict(flatten(CALLS[name], ""))
        answers[".warnings"] = " ".join(sorted({w.category.__name__ for w in caught}))
        unfinished = folder / "unfinished"
        unfinished.write_text(json.dumps(answers))
        unfinished.replace(file_for(folder, name))


def file_for(folder: Path, name: str) -> Path:
    return folder / f"{quote(name, safe='')}.json"


def answers_of(tree: Path, folder: Path, names: list[str]) -> dict[str, dict]:
    """Each call's answers, from `folder` if they are there. A call that kills Python has none."""
    folder.mkdir(parents=True, exist_ok=True)
    due = [name for name in names if not file_for(folder, name).exists()]
    while due:
        part = due[:CALLS_TO_A_PROCESS]
        subprocess.run([sys.executable, __file__, "--record", tree, folder, *part], check=False)
        lost = [name for name in part if not file_for(folder, name).exists()]
        due = lost[1:] + due[len(part) :]
    files = {name: file_for(folder, name) for name in names}
    return {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}


def export(commit: str) -> Path:
    """A folder that holds the package as it was at a commit."""
    git = ["git", "-C", ROOT]
    sha = subprocess.check_output([*git, "rev-parse", "--verify", commit], text=True).strip()
    tree = ROOT / ".baselines" / sha
    if not (tree / "jaxfit").exists():
        archive = subprocess.check_output([*git, "archive", sha, "jaxfit"])
        tree.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    return tree


def circumstances() -> str:
    """A hash of what the answers depend on, besides the commit."""
    parts = (HERE / "calls.py").read_text(), os.getenv("XLA_FLAGS"), *map(version, LIBRARIES)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def differences(old: dict, new: dict, rtol: float) -> Iterator[str]:
    """A line for each answer of a call that has changed."""
    for path in dict.fromkeys([*old, *new]):
        before, after = (np.array(side.get(path, "(absent)")) for side in (old, new))
        if before.shape != after.shape:
            sides = (f"shape {a.shape}" if a.ndim else repr(a.item()) for a in (before, after))
            yield f"{path[1:]}: {' -> '.join(sides)}"
            continue
        numeric = before.dtype.kind in "bif" and after.dtype.kind in "bif"
        same = np.isclose(after, before, rtol, 0, equal_nan=True) if numeric else before == after
        if not same.all():
            first = tuple(np.argwhere(~same)[0].tolist())
            where = f" at {list(first)}, {np.sum(~same)} of {same.size}" if before.ndim else ""
            yield f"{path[1:]}: {before[first].item()!r} -> {after[first].item()!r}{where}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], help="shell patterns of calls")
    parser.add_argument("--base", default="675c304", help="the commit to compare with")
    parser.add_argument("--checkout", type=Path, default=ROOT, help="by default, this one")
    parser.add_argument("--rtol", type=float, default=1e-4, help="for any number")
    parser.add_argument("--messages", action="store_true", help="compare the text of errors too")
    parser.add_argument("--list", action="store_true", help="only name the calls")
    options = parser.parse_args()

    base = export(options.base)
    sys.path.insert(0, str(base))
    from calls import CALLS

    for pattern in options.patterns:
        if not fnmatch.filter(CALLS, pattern):
            parser.error(f"no call matches {pattern!r}; --list names them")
    names = [name for name in CALLS if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    if options.list:
        print(*names, sep="\n")
        return 0

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        trees, folders = (base, options.checkout.resolve()), (base / circumstances(), Path(scratch))
        old, new = pool.map(answers_of, trees, folders, [names] * 2)

    changed = 0
    for name in names:
        sides = [
            {k: v for k, v in side[name].items() if options.messages or not k.endswith(".message")}
            for side in (old, new)
            if name in side
        ]
        died = f"Python died in the {'checkout' if name in old else 'base'}"
        if lines := list(differences(*sides, options.rtol)) if len(sides) == 2 else [died]:
            changed += 1
            print(name, *lines, sep="\n    ")
    print(f"{changed} of {len(names)} calls differ from {options.base}")
    return int(changed > 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--record"]:
        record(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
    else:
        sys.exit(main())
