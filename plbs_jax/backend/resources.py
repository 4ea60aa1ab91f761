"""The memory and the cores that this process may use."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from plbs_jax import parallel
from plbs_jax.backend import cgroups

_RESERVED_BYTES = 400 * 2**20  # For the compiler, and for errors in memory estimates.


def get_available_memory() -> int:
    """Returns the bytes that a computation on the default device may still allocate."""
    parallel.check_not_forked()
    stats = parallel.get_default_device().memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    process = _get_process()
    usage = process.memory_info()
    available = [psutil.virtual_memory().available, cgroups.get_available_memory(usage.rss)]
    if psutil.LINUX:
        for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                available.append(limit - used_bytes)
    return int(max(min(available) - _RESERVED_BYTES, 0))


_get_process = functools.cache(psutil.Process)


@functools.cache
def keep_freed_memory() -> None:
    """Lets each search reuse the heap of the previous one, which can halve its time.

    glibc unmaps large freed blocks, so reallocating them causes page faults. Freeing a block raises
    that threshold to the block's size, up to 32 MiB.
    """
    np.empty(2**25 - 2**17, np.uint8)


def format_memory_error(required_bytes: float, available_bytes: float) -> str:
    """Returns the predicate of an error message about insufficient memory."""
    return (
        f"needs about {required_bytes / 2**30:,.2f} GiB of memory, "
        f"and {available_bytes / 2**30:,.2f} GiB is free"
    )


def get_core_count() -> int:
    """Returns how many cores this process may use, given its affinity and its CPU quota."""
    return math.ceil(min(os.process_cpu_count() or 1, cgroups.get_cpu_limit()))


@functools.cache
def get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Returns a persistent pool, whose threads reuse their heap arenas."""
    return ThreadPoolExecutor(thread_count)
