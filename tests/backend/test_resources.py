"""Execution environments: cgroups, forks, and the user's JAX and XLA settings."""

import shutil

import jax
import pytest
import reference
from conftest import ROOT

from plbs_jax import parallel
from plbs_jax.backend import cgroups, resources

GIB = 2**30
VERSION_2 = {
    "job/memory.max": 2 * GIB,
    "job/step/memory.max": "max",
    "job/cpu.max": "max 100000",
    "job/step/cpu.max": "50000 100000",
}
VERSION_1 = {
    "memory/memory.limit_in_bytes": 2**63 - 4096,
    "memory/job/memory.limit_in_bytes": 2 * GIB,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
    "cpu/job/cpu.cfs_quota_us": 50000,
    "cpu/job/cpu.cfs_period_us": 100000,
}


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_read_limits", cgroups._read_limits.__wrapped__)

    def write_files(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", VERSION_2),
        ("4:memory:/job/step\n3:cpu,cpuacct:/job", VERSION_1),
        ("0::/as/the/host/sees/it", {"memory.max": 2 * GIB, "cpu.max": "50000 100000"}),
    ],
    ids=["slurm", "version 1", "docker"],
)
def test_limits_are_read_from_ancestor_cgroups(membership, files, write_cgroups):
    write_cgroups(membership, files)
    assert (cgroups.get_available_memory(0), cgroups.get_cpu_limit()) == (2 * GIB, 0.5)
    assert resources.get_available_memory() < 2 * GIB
    assert resources.get_core_count() == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": 64 * GIB,
                "job/memory.current": 64 * GIB,
                "job/memory.stat": f"anon {62 * GIB}\nactive_file {GIB}\ninactive_file {GIB}",
            },
        ),
        (
            "4:memory:/job/step",
            {
                "memory/job/memory.limit_in_bytes": 64 * GIB,
                "memory/job/memory.usage_in_bytes": 63 * GIB,
                "memory/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_other_processes_count_against_a_cgroup_limit(membership, files, write_cgroups):
    write_cgroups(membership, files)
    assert cgroups.get_available_memory(process_bytes=GIB) == 2 * GIB
    assert resources.get_available_memory() < 2 * GIB


def test_an_option_that_xla_rejects_is_omitted(monkeypatch):
    platform = jax.default_backend()
    supported = parallel.get_compiler_options()
    monkeypatch.setitem(parallel.OPTIONS[platform], "xla_removed_option", True)
    assert parallel.jit(lambda x: x + 1)(1) == 2
    assert parallel.get_compiler_options() == supported != {}


def test_xla_flags_take_precedence(monkeypatch):
    with jax.default_device(jax.devices("cpu")[0]):
        assert "xla_backend_optimization_level" in parallel.get_compiler_options()
        monkeypatch.setenv(
            "XLA_FLAGS", "--xla_backend_optimization_level=3 --xla_disable_hlo_passes=algsimp"
        )
        options = parallel.get_compiler_options()
    assert "xla_backend_optimization_level" not in options
    assert {"algsimp", "cse_barrier_expander"} < set(options["xla_disable_hlo_passes"].split(","))


FORKED = """
import multiprocessing
from plbs_jax import lcs

def solve(texts):
    return lcs.solve(texts, refine=False).solution

solve(["AGACT", "GTAAC", "GTACT"])
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(solve, [["AGACT", "GTAAC", "GTACT"]]).get(60)
    except RuntimeError as error:
        print(error)
"""


def test_a_forked_pool_gets_an_error_and_does_not_hang(plbs):
    message = plbs.run(FORKED, module=["-c"]).out
    assert "spawn" in message
    assert "solve_many" in message


STRICT = {"JAX_ENABLE_X64": "1", "JAX_NUMPY_RANK_PROMOTION": "raise"}


@pytest.mark.parametrize(
    "argv",
    [
        "solve examples/dna.txt",
        "solve examples/dna.txt --problem=scs --norefine",
        "solve docs/inputs/flowshop.txt --problem=flowshop",
        "solve docs/inputs/knapsack.txt --problem=knapsack:Knapsack",
    ],
)
def test_jax_settings_do_not_change_solutions(plbs, argv):
    shutil.copy(reference.FIXTURES / "modules/knapsack.py", plbs.directory)
    command, file, *flags = argv.split()
    default = plbs.run(command, ROOT / file, *flags).out
    strict = plbs.run_process(command, ROOT / file, *flags, env=STRICT).out
    assert default.splitlines()[1] == strict.splitlines()[1]


def test_jax_settings_do_not_change_training(plbs):
    train = "train", *reference.TINY_RUN, "--cpu_devices=1"
    plbs.run(*train, "--workdir=default")
    plbs.run_process(*train, "--workdir=strict", env=STRICT)
    default, strict = (path.read_bytes() for path in plbs.directory.glob("*/checkpoint.msgpack"))
    assert default == strict


def test_the_python_examples_run_under_strict_jax_settings(plbs):
    test = ROOT / "tests/test_manual.py"
    plbs.run(
        test,
        "-k",
        "python_examples and not learning",
        "-pno:cacheprovider",
        module=["-m", "pytest"],
        env=STRICT,
    )


@pytest.mark.parametrize("command", ["solve", "train", "evaluate", "study", "check", "benchmark"])
def test_help_does_not_import_jax(plbs, command):
    imports = plbs.run(command, "--help", module=["-Ximporttime", "-m", "experiments"]).err
    assert "absl" in imports
    assert " jax\n" not in imports


def test_benchmark_runs_without_cpu_affinity(plbs, monkeypatch):
    """macOS and Windows have neither function. Only an explicit core count needs them."""
    for name in "sched_getaffinity", "sched_setaffinity":
        monkeypatch.delattr(f"os.{name}", raising=False)
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    suite = "experiments.benchmarks.searching.time_small_instances"
    monkeypatch.setattr(suite, lambda _: (["header"], [["row"]]))
    assert "row" in plbs.run("benchmark", "--suites=small").out
    assert "requires Linux" in plbs.run("benchmark", "--suites=small", "--cores=1", status=1).err
