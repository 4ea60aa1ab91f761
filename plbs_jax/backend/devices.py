"""Which kind of device a program is traced for, and the control flow that suits it.

A CPU branches and loops almost for free, so it skips work. An accelerator pays for each kernel
launch and each branch, so it runs straight-line code and lets XLA fuse as much as it can.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax


def is_cpu() -> bool:
    """Whether this thread's default device is a CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def has_cheap_branches() -> bool:
    """Whether a data-dependent loop or branch within a level costs less than the work it skips."""
    return is_cpu()


def stop_fusion[Tree](tree: Tree) -> Tree:
    """Returns `tree`. A CPU computes it in its own loop, which XLA can then vectorise."""
    return lax.optimization_barrier(tree) if is_cpu() else tree


def skip_unless[Result](
    is_needed: jax.Array, compute: Callable[[], Result], default: Callable[[], Result]
) -> Result:
    """Returns `compute()`, which must equal the cheaper `default()` unless `is_needed`."""
    return lax.cond(is_needed, compute, default) if has_cheap_branches() else compute()


def find_host_device() -> Any | None:
    """Returns a CPU device, for sequential programs; `None` if `JAX_PLATFORMS` excludes the CPU."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
