"""The kind of processor that code is being traced for."""

import jax


def on_cpu() -> bool:
    """Whether it is a CPU. What suits its caches and registers only slows an accelerator."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"
