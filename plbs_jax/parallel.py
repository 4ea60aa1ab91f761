"""Compiling a search or a training step with the options that suit the device."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import jax
from jax._src import config as jax_config

_DISABLED_PASSES = "xla_disable_hlo_passes"
OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        "xla_backend_optimization_level": 1,  # Compiles 20% faster than 3; same run time.
        "xla_cpu_enable_fast_min_max": True,  # One instruction; may not propagate NaN.
        # XLA's rewriting of long sums into trees keeps them from being fused. The other pass would
        # remove each `optimization_barrier` before it can stop a fusion. A kept barrier must not be
        # inside a loop of under 1 kB, which XLA compiles as one kernel.
        _DISABLED_PASSES: "tree_reduction_rewriter,cse_barrier_expander",
    },
    # A level is many small kernels. As a graph, a loop runs them without waiting for the host.
    "gpu": {
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL",
        "xla_gpu_graph_min_graph_size": 1,
    },
}


def jit(function: Callable[..., Any], *, all_cores: bool = False, **options: Any) -> Any:
    """`jax.jit` for a whole search or training step. The result cannot be nested in a `jit`.

    With `all_cores`, a CPU splits each large operation over its cores. That is faster only if a
    level takes a millisecond or more, and the other cores are idle.
    """
    # With `keep_unused`, the lowered text determines the signature, as a cache key requires.
    compiler_options = get_compiler_options(all_cores)
    return jax.jit(function, compiler_options=compiler_options, keep_unused=True, **options)


def get_compiler_options(all_cores: bool = False) -> dict[str, Any]:
    """Returns the options that `jit` passes to XLA on the default device.

    They only affect speed. So the user's `XLA_FLAGS` take precedence, and an option that the
    installed XLA rejects is omitted.
    """
    check_not_forked()
    device = get_default_device()
    options = dict(OPTIONS.get(device.platform, {}))
    if device.platform == "cpu" and not all_cores:
        options[_DISABLED_PASSES] += ",cpu-parallel-task-assigner"
    if jax.config.values["jax_disable_most_optimizations"]:
        options.pop("xla_backend_optimization_level", None)
    for name, value in re.findall(r"--(\w+)(?:=(\S*))?", os.getenv("XLA_FLAGS", "")):
        if name == _DISABLED_PASSES and name in options:
            options[name] += "," + value.strip("'\"")
        else:
            options.pop(name, None)
    return {name: value for name, value in options.items() if _is_supported(device, name, value)}


def get_default_device() -> Any:
    """Returns the device on which this thread runs programs, as `jax.default_device` sets it."""
    device = jax.default_device.value
    if device is None or isinstance(device, str):
        return jax.local_devices(backend=device)[0]
    return device


def check_not_forked() -> None:
    """Raises an error where JAX would hang: in a fork of a process whose threads have started."""
    if _get_first_pid() != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a process that was forked after a solve. Use "
            "multiprocessing.get_context('spawn'), or solve_many, which uses all cores."
        )


_get_first_pid = functools.cache(os.getpid)


@functools.cache
def _is_supported(device: Any, option: str, value: Any) -> bool:
    """Whether XLA compiles an empty program for `device` with this option."""
    try:
        with jax.default_device(device), jax_config.enable_compilation_cache(False):
            jax.jit(lambda: None).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
