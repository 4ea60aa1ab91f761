"""The compilation cache never runs a wrong program, and touches only its own files."""

import json
import os
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROOT
from jax._src import config as jax_config

from plbs_jax import lcs, parallel
from plbs_jax.backend import cache, cache_files
from plbs_jax.problem import Demonstration, Moves


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_files, "get_directory", lambda: tmp_path)
    return tmp_path


def compile_cached(function):
    lowered = parallel.jit(function).lower(np.int32(0))
    return cache.compile_async(lowered, None, cache.compute_program_key(lowered, None)).result()


@pytest.mark.parametrize(
    "make_table",
    [
        lambda seed: np.arange(1000) + seed,
        lambda seed: jnp.arange(1000) + seed,
        lambda seed: np.arange(10) + seed,
    ],
    ids=["numpy", "jax", "embedded"],
)
def test_the_key_covers_captured_arrays(make_table, cache_directory):
    for seed in 0, 100, 0:
        table = make_table(seed)
        program = compile_cached(lambda index, table=table: jnp.asarray(table)[index])
        assert program(np.int32(5)) == seed + 5
    assert len(os.listdir(cache_directory)) == 2


def test_the_key_covers_captured_random_keys(cache_directory):
    for seed in 0, 1:
        keys = jax.random.split(jax.random.key(seed), 1000)
        program = compile_cached(lambda index, keys=keys: jax.random.bits(keys[index]))
        assert program(np.int32(5)) == jax.random.bits(keys[5])


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax_config.optimization_level("O0"),
        lambda: jax_config.memory_fitting_level("O3"),
        lambda: jax.default_device(jax.devices()[0]),
    ],
    ids=["optimization_level", "memory_fitting_level", "default_device"],
)
def test_the_key_covers_jax_settings(setting):
    lowered = parallel.jit(lambda x: x + 1).lower(np.int32(0))
    default_key = cache.compute_program_key(lowered, None)
    with setting():
        assert cache.compute_program_key(lowered, None) != default_key


def test_eviction_deletes_only_entries_and_temporary_files(cache_directory, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # A container's user may have no name.

    def multiply_two_by(factor):
        return compile_cached(lambda x: x * factor)(np.int32(2))

    assert list(map(multiply_two_by, (3, 4, 5, 3))) == [6, 8, 10, 6]
    sizes = [entry.stat().st_size for entry in os.scandir(cache_directory)]
    assert len(sizes) == 3
    for name in "thesis.tex", "plbs-partial-abandoned":
        (cache_directory / name).write_text("text")
        os.utime(cache_directory / name, (0, 0))
    monkeypatch.setattr(cache_files, "MAX_BYTES", 2.5 * max(*sizes, 4096))
    multiply_two_by(6)
    names = set(os.listdir(cache_directory))
    assert len(names) == 3
    assert names & {"thesis.tex", "plbs-partial-abandoned"} == {"thesis.tex"}


def test_a_url_is_not_a_local_directory():
    with jax_config.compilation_cache_dir("gs://bucket/cache"):
        assert cache_files.get_directory() is None


class UserTuple(NamedTuple):
    first: int
    second: int


def test_notes_are_keyed_by_type_and_refuse_user_code(cache_directory):
    for key in Demonstration(1, 2), UserTuple(1, 2), lcs.LCS, test_a_url_is_not_a_local_directory:
        cache.write_trace_record((key,), "stored")
    assert (
        cache.read_trace_record((Demonstration(1, 2),))
        == cache.read_trace_record((lcs.LCS,))
        == "stored"
    )
    assert len(os.listdir(cache_directory)) == 2
    assert cache.read_trace_record(((1, 2),)) is None
    assert cache.read_trace_record((Moves(1, 2),)) is None


def test_notes_are_keyed_by_the_whole_package():
    assert cache._PACKAGE_DIRECTORY.samefile(ROOT / "plbs_jax")


CAPTURING_PROBLEM = """
import dataclasses
import jax.numpy as jnp
import numpy as np
from plbs_jax.domain import Domain
from plbs_jax.problem import Moves, Problem

GAINS = np.ones(400, np.int32)
GAINS[{best_action}] = {best_gain}

@dataclasses.dataclass(frozen=True)
class OneChoice(Problem):
    def root(self, space): return jnp.int32(-1)
    def moves(self, space, node): return Moves(jnp.full(400, node < 0), jnp.asarray(GAINS))
    def extend(self, space, node, action): return action
    def max_depth(self, space): return 1

class Choice(Domain):
    name, problem, size = "choice", OneChoice(), (1,)
    def draw(self, key, size): return jnp.zeros(1)
    def read(self, path): return np.zeros(1)
    def objective(self, data, solution): return GAINS[solution].sum()
"""


def test_solve_uses_an_edited_table(plbs):
    for best_action, best_gain in (7, 9), (300, 105):
        source = CAPTURING_PROBLEM.format(best_action=best_action, best_gain=best_gain)
        (plbs.directory / "choice.py").write_text(source)
        flags = "--problem=choice:Choice", "--norefine", "--beam_width=2", "--output_format=json"
        result = json.loads(plbs.run("solve", "choice.py", *flags).out)
        assert (result["objective"], result["solution"]) == (best_gain, [best_action])


TRACING_SCRIPT = """
from plbs_jax import lcs, search

step, traced = search.step, []
search.step = lambda *args: traced.append(1) or step(*args)
print(lcs.solve(["AGACT", "GTAAC", "GTACT"], policy="ex", refine=False).solution, bool(traced))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies only on Linux.")
def test_the_default_cache_is_private_and_replaces_invalid_entries(plbs, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    script = TRACING_SCRIPT + "import jax; assert jax.config.jax_compilation_cache_dir is None"

    def is_traced():
        out = plbs.run_process(script, module=["-c"], env={"XDG_CACHE_HOME": plbs.directory}).out
        assert out.startswith("GAC")
        return "True" in out

    assert [is_traced(), is_traced()] == [True, False]
    directory = plbs.directory / "plbs-jax/programs"
    assert directory.stat().st_mode & 0o077 == 0
    largest = max(directory.iterdir(), key=lambda entry: entry.stat().st_size)
    for entry in directory.iterdir():
        if entry == largest:
            entry.write_bytes(entry.read_bytes()[:-9])
        else:
            entry.chmod(0o666)
    assert [is_traced(), is_traced()] == [True, False]


DEVICES_SCRIPT = """
import jax, numpy as np
from plbs_jax import parallel
from plbs_jax.backend import cache

for device in jax.devices() * 2:
    with jax.default_device(device):
        lowered = parallel.jit(lambda x: x + 1).lower(np.int32(0))
        key = cache.compute_program_key(lowered, None)
        assert cache.compile_async(lowered, None, key).result()(np.int32(1)).device == device
"""


def test_programs_run_on_the_default_device_and_bypass_the_jax_cache(plbs):
    env = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COMPILATION_CACHE_DIR": plbs.directory,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    plbs.run_process(DEVICES_SCRIPT, module=["-c"], env=env)
    assert os.listdir(plbs.directory) == ["plbs-jax"]
    assert len(os.listdir(plbs.directory / "plbs-jax/programs")) == 2
