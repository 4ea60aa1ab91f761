"""A persistent cache of compiled programs.

A *program* entry is a serialized executable. Its key covers the program's text, the arrays that it
captures, the devices and the compiler's settings. Computing that key requires tracing. So a program
that is built from plbs_jax code alone also gets a *trace record*, keyed by that source code and its
arguments, with which the next process skips tracing.

Entries share no index and no lock, so a corrupt one costs one compilation, which replaces it. They
are executed as code, so only those that no other user can have written are read.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import platform
import re
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np
from jax._src import config as jax_config
from jax.experimental import serialize_executable
from jax.sharding import Mesh
from jax.stages import Compiled, Lowered

from plbs_jax import parallel
from plbs_jax.backend import cache_files, resources

# Part of every key. The keys of release 0.3.0 had no version, and omitted captured arrays.
_KEY_VERSION = 2
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# JAX settings that change neither the traced program nor its machine code.
_IRRELEVANT_SETTINGS = re.compile("cache|_log_|logging|traceback|num_cpu_devices")


class UncacheableError(Exception):
    """Raised when the key of a record contains an object defined outside plbs_jax."""


def compile_async(lowered: Lowered, mesh: Mesh | None, key: str) -> Future[Compiled]:
    """Loads or compiles a program in another thread. `key` comes from `compute_program_key`."""
    devices = _get_devices(mesh)  # `jax.default_device` is local to the calling thread.
    pool = resources.get_thread_pool(resources.get_core_count())
    return pool.submit(_load_or_compile, lowered, devices, key)


def compute_program_key(lowered: Lowered, mesh: Mesh | None, all_cores: bool = False) -> str:
    """Returns the key of a program that was lowered with `parallel.jit`."""
    # The text lists captured arrays over 1 kB as arguments, but the executable holds their values.
    captured = list(map(_hash_array, lowered._lowering.const_args))
    options = parallel.get_compiler_options(all_cores)
    return _compute_key(options, _get_devices(mesh), captured, lowered.as_text())


def load_program(key: str, in_tree: Any, out_tree: Any, mesh: Mesh | None) -> Compiled | None:
    """Returns a cached program, or `None` if its entry is missing or invalid."""
    return _load_on_devices(key, in_tree, out_tree, _get_devices(mesh))


def read_trace_record(key_parts: tuple) -> Any:
    """Returns what `write_trace_record` stored for `key_parts`, or `None`."""
    with contextlib.suppress(UncacheableError, OSError):
        return json.loads(cache_files.read_entry(_compute_record_key(key_parts)))


def write_trace_record(key_parts: tuple, content: Any) -> None:
    """Stores JSON values that depend only on `key_parts` and on the source code of plbs_jax.

    It does nothing if `key_parts` contain a user's code, or if the source changed since import.
    """
    with contextlib.suppress(UncacheableError, OSError):
        key = _compute_record_key(key_parts)
        if _hash_source() == _SOURCE_HASH_AT_IMPORT:
            cache_files.write_entry(key, json.dumps(content).encode())


def _load_or_compile(lowered: Lowered, devices: list, key: str) -> Compiled:
    if cache_files.get_directory() is None:
        return lowered.compile()
    if cached := _load_on_devices(key, lowered.in_tree, lowered.out_tree, devices):
        return cached
    # An executable that comes from JAX's own cache cannot be serialized again.
    with jax_config.enable_compilation_cache(False):
        compiled = lowered.compile()
    with contextlib.suppress(Exception):  # A full disk, or a program with host callbacks.
        cache_files.write_entry(key, serialize_executable.serialize(compiled)[0])
    return compiled


def _load_on_devices(key: str, in_tree: Any, out_tree: Any, devices: list) -> Compiled | None:
    with contextlib.suppress(Exception):  # Compiling replaces any invalid entry.
        return serialize_executable.deserialize_and_load(
            cache_files.read_entry(key), in_tree, out_tree, devices[0].client, devices
        )
    return None


def _compute_record_key(key_parts: tuple) -> str:
    versions = flax.__version__, np.__version__
    serialized = _serialize_key(key_parts)
    return "note-" + _compute_key(_SOURCE_HASH_AT_IMPORT, versions, jax.devices(), serialized)


def _serialize_key(value: Any) -> Any:
    """Returns plain values that, with the source code of plbs_jax, determine `value`."""
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if type(value) is tuple:
        return list(map(_serialize_key, value))
    definition = value if hasattr(value, "__qualname__") else type(value)
    module = getattr(definition, "__module__", None) or ""
    is_local = "<" in definition.__qualname__
    if not module.startswith("plbs_jax.") or is_local:
        raise UncacheableError
    if definition is value and not hasattr(value, "__self__"):
        return module, definition.__qualname__
    if isinstance(value, tuple):
        fields = tuple(value)
    elif dataclasses.is_dataclass(value):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    else:
        raise UncacheableError
    return _serialize_key(definition), _serialize_key(fields)


def _hash_source() -> str:
    files = sorted(_PACKAGE_DIRECTORY.rglob("*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


_SOURCE_HASH_AT_IMPORT = _hash_source()


def _hash_array(array: Any) -> str:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()


def _get_devices(mesh: Mesh | None) -> list:
    return list(mesh.devices.flat) if mesh else [parallel.get_default_device()]


def _compute_key(*parts: Any) -> str:
    """Hashes `parts` with the compiler, its settings and the hardware."""
    settings = sorted(
        item for item in jax.config.values.items() if not _IRRELEVANT_SETTINGS.search(item[0])
    )
    hardware = _describe_hardware(parallel.get_default_device())
    flags = os.getenv("XLA_FLAGS"), os.getenv("LIBTPU_INIT_ARGS")
    versions = _KEY_VERSION, jax.__version__, jax.lib.__version__
    return hashlib.sha256(repr((versions, hardware, flags, settings, parts)).encode()).hexdigest()


@functools.cache
def _describe_hardware(device: Any) -> tuple:
    """Identifies the processor too, since the hosts of a cluster may share a home directory."""
    cpu_info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    cpu_features = re.findall(r"(?m)^(?:flags|Features).*", cpu_info)[:1] or platform.processor()
    return cpu_features, device.device_kind, device.client.platform_version
