"""Helpers of the suites: timing, peak memory, generated files and the baseline."""

import dataclasses
import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.tables import Cell
from plbs_jax import InputError
from plbs_jax.domain import Domain
from plbs_jax.lcs import Shape
from plbs_jax.solving.compiled import Plan
from plbs_jax.solving.runner import Runner
from plbs_jax.storage.policy import Policy

Table = tuple[list[str], list[list[Cell]]]


@dataclasses.dataclass(frozen=True)
class Bench:
    """The settings of a benchmark, and a temporary directory."""

    baseline: str | None
    domain: Domain
    files: list[str]
    policy: Policy
    beam_width: int
    repeats: int
    scratch: Path
    plot: str | None
    dypdl_domain: str | None = None
    time_limit: float = 10.0
    policy_name: str = "default"
    target_config: str | None = None

    def time(self, function: Callable[[], Any]) -> tuple[Any, float]:
        """Returns a function's result and its best time, after one run to compile it."""
        times = []
        for _ in range(1 + self.repeats):
            started = time.perf_counter()
            result = jax.block_until_ready(function())
            times.append(time.perf_counter() - started)
        return result, min(times[1:])

    def run_baseline(
        self, file: str, beam_width: int, repeats: int | None = None, *extra_args: str
    ) -> tuple[int, float]:
        """Returns the baseline's length, and the best time that it reports for itself."""
        if self.baseline is None:
            raise InputError("this suite requires --baseline")
        times = []
        for _ in range(repeats or self.repeats):
            run = subprocess.run(
                [self.baseline, file, str(beam_width), *extra_args], capture_output=True, text=True
            )
            if run.returncode:
                raise InputError(f"the baseline failed on {file}: {run.stderr.strip()}")
            length, seconds = run.stdout.split()
            times.append(float(seconds))
        return int(length), min(times)

    def generate(self, size: Shape, seed: int = 0) -> str:
        """Writes uniformly random strings in the benchmark format, and returns the path."""
        path = self.scratch / ("{}x{}x{}.".format(*size) + str(seed))
        rng = np.random.default_rng([seed, *size])
        rows = 48 + rng.integers(size.num_letters, size=size[:2], dtype=np.uint8)
        lines = [b"%d\t%b\n" % (size.length, row.tobytes()) for row in rows]
        path.write_bytes(b"%d\t%d\n" % (size.num_strings, size.num_letters) + b"".join(lines))
        return str(path)


def get_allowed_cores() -> list[int]:
    """Returns the cores to which a child process can be pinned."""
    if not hasattr(os, "sched_getaffinity"):
        raise InputError("--cores and --suites=devices set the CPU affinity, which requires Linux")
    return sorted(os.sched_getaffinity(0))


def reset_peak_memory() -> int | None:
    """Returns this process's peak RSS in MiB since the last call; `None` without Linux's /proc."""
    if not Path("/proc/self/clear_refs").exists():
        return None
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    Path("/proc/self/clear_refs").write_text("5")
    return int(kibibytes) // 1024


def get_search_bytes(runner: Runner, instance: Any, beam_width: int) -> int:
    """Returns the peak memory of one search, from the compiler's buffer assignment."""
    programs = runner.get_programs(
        instance, Plan(beam_width, runner.get_cost_model(instance).max_depth)
    )
    uses = (program.result().memory_analysis() for program in programs)
    return max(
        use.argument_size_in_bytes
        + use.output_size_in_bytes
        + use.temp_size_in_bytes
        - use.alias_size_in_bytes
        for use in uses
    )
