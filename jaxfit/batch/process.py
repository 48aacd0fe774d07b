"""What holds for a whole process: the cache on disk, and whether JAX can still be used."""

import os
from pathlib import Path

import jax

_user: list[int] = []
"""The process in which JAX was first seen to run."""


def cache_compilations(folder: str | os.PathLike) -> None:
    """Keep compiled code in a folder, so that a later process finds it there.

    This sets two of JAX's global options, so it holds for all of this process's JAX programs.
    Anyone who can write to the folder can run code in the processes that use it.
    """
    jax.config.update("jax_compilation_cache_dir", str(Path(folder).expanduser()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def refuse_after_fork() -> None:
    """A forked child has none of XLA's threads, and would wait for them for ever."""
    _user[:] = _user or [os.getpid()]
    if _user != [os.getpid()]:
        raise RuntimeError(
            "jaxfit cannot run in a process that was forked after JAX had been used. Pass the "
            "whole batch in one call, which uses every core, or start workers with "
            'multiprocessing.get_context("spawn").'
        )


def _before_fork() -> None:
    """Note any use of JAX by other code. Its one public sign is that this option is then fixed."""
    option = "jax_num_cpu_devices"
    count = getattr(jax.config, option)
    try:
        jax.config.update(option, abs(count) + 1)
    except RuntimeError:
        _user[:] = _user or [os.getpid()]
    else:
        jax.config.update(option, count)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
