import contextlib
import gc
import importlib
import io
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import hypothesis
import pytest
lazy import jax

lazy from plbs_jax.backend import cache, devices
lazy from plbs_jax.solving import compiled, cost_model

ROOT = Path(__file__).parent.parent
PROCESS_TIMEOUT_SECONDS = 600
MAX_MEMORY_MAP_COUNT = 30_000

# All test processes, and the commands that they start, share one compilation cache and one GPU.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


class CommandOutput(NamedTuple):
    out: str
    err: str


class CommandRunner:
    """Runs `plbs` commands with `directory` as the working directory."""

    def __init__(self, directory):
        self.directory = directory

    def run(self, *args, stdin=None, status=0, **process_options):
        """Runs a command in this process, on one device, and asserts its exit status.

        Options that need a new process, such as `env` or `preexec_fn`, select `run_process`.
        """
        if process_options:
            return self.run_process(*args, stdin=stdin, status=status, **process_options)
        streams = {
            name: io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)
            for name, text in {"stdin": stdin or "", "stdout": "", "stderr": ""}.items()
        }
        with (
            contextlib.chdir(self.directory),
            isolate_imports(self.directory),
            mock.patch.multiple(sys, argv=["plbs", *map(str, args)], **streams),
            # The device count is fixed once JAX has started.
            mock.patch("experiments.devices.split_cpu"),
            pytest.raises(SystemExit) as exit_info,
        ):
            sys.exit(importlib.import_module("experiments.__main__").main() or 0)
        out, err = (streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr"))
        exit_code = exit_info.value.code
        if isinstance(exit_code, str):  # Python prints such a code, and exits with status 1.
            err, exit_code = f"{err}{exit_code}\n", 1
        assert exit_code == status, err
        return CommandOutput(out, err)

    def run_process(self, *args, stdin=None, status=0, **options):
        """Runs a command in a new process: for limits, environment variables and device counts."""
        process = self.start(*args, **options)
        out, err = process.communicate(stdin, timeout=PROCESS_TIMEOUT_SECONDS)
        assert process.returncode == status, err
        assert "Traceback" not in err
        return CommandOutput(out, err)

    def start(self, *args, env=None, module=("-m", "experiments"), **options):
        """Starts a command in a new process without waiting for it: for signals."""
        return subprocess.Popen(
            [sys.executable, *module, *map(str, args)],
            cwd=self.directory,
            env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
            encoding="utf-8",
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | options,
        )


@contextlib.contextmanager
def isolate_imports(directory):
    """Makes the modules in `directory` importable, and unloads them on exit."""
    importlib.invalidate_caches()
    # Bytecode is validated by size and by modification time in seconds, so it can miss an edit.
    with mock.patch.multiple(sys, path=[str(directory), *sys.path], dont_write_bytecode=True):
        preloaded = set(sys.modules)
        try:
            yield
        finally:
            for name in set(sys.modules) - preloaded:
                attributes = getattr(sys.modules[name], "__dict__", {})
                paths = [attributes.get("__file__"), *(attributes.get("__path__") or ())]
                if any(path and Path(path).is_relative_to(directory) for path in paths):
                    del sys.modules[name]


def pytest_addoption(parser):
    parser.addoption(
        "--accelerator_primitives",
        action="store_true",
        help="Run the code that is written for accelerators, also on a CPU.",
    )


def pytest_configure(config):
    # `runpy` warns if a test has already imported the module of the command that it runs.
    config.addinivalue_line("filterwarnings", "ignore:.*found in sys.modules:RuntimeWarning")


@pytest.fixture
def plbs(tmp_path):
    return CommandRunner(tmp_path)


def clear_program_caches():
    compiled.compile_search.cache_clear()
    compiled.make_prepare_program.cache_clear()
    cost_model.from_shapes.cache_clear()


@contextlib.contextmanager
def use_accelerator_primitives():
    """Trace records and in-process caches are keyed by the real device, so it bypasses them."""
    clear_program_caches()
    with (
        mock.patch.object(devices, "is_cpu", return_value=False),
        mock.patch.object(cache, "read_trace_record", return_value=None),
        mock.patch.object(cache, "write_trace_record"),
    ):
        yield
    clear_program_caches()


@pytest.fixture(scope="session", autouse=True)
def select_primitives(request):
    is_forced = request.config.getoption("accelerator_primitives")
    with use_accelerator_primitives() if is_forced else contextlib.nullcontext():
        yield


@pytest.fixture(scope="module")
def unoptimized_compilation():
    """Compiles 1.75 times as fast, to code that is 15 times as slow: for tests of tiny inputs."""
    jax.config.update("jax_disable_most_optimizations", True)
    with mock.patch.dict(os.environ, JAX_DISABLE_MOST_OPTIMIZATIONS="1"):
        yield
    jax.config.update("jax_disable_most_optimizations", False)
    clear_program_caches()


@pytest.fixture(params=["cpu", "accelerator"])
def primitives(request, monkeypatch):
    """Runs a test with each version of the primitives of `backend`."""
    monkeypatch.setattr(devices, "is_cpu", lambda: request.param == "cpu")
    return request.param


@pytest.fixture(autouse=True)
def release_compiled_programs():
    """Each compiled kernel takes memory maps, and Linux allows a process only 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > MAX_MEMORY_MAP_COUNT:
        clear_program_caches()
        jax.clear_caches()
        gc.collect()
