"""The train command."""

import dataclasses
import fcntl
import json
import resource
import shutil
import signal
import socket
import time

import chex
import jax
import numpy as np
import pytest
import reference
from absl import flags
from conftest import ROOT, CommandRunner

from experiments import arguments, cli, train_flags
from plbs_jax import InputError, lcs, losses
from plbs_jax.storage import checkpoint
from plbs_jax.training import task

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

TINY = ["train", *reference.TINY_RUN, "--cpu_devices=1"]


def read_outputs(directory):
    return {
        name: (directory / name).read_bytes()
        for name in ("policy.msgpack", "metrics.jsonl", "checkpoint.msgpack")
    }


def load_checkpoint(directory):
    return checkpoint.load(directory / "checkpoint.msgpack", "checkpoint")


def wait_until_training(process, directory):
    for _ in range(6000):
        assert process.poll() is None, process.stderr.read()
        if (directory / "checkpoint.msgpack").exists() and load_checkpoint(directory)[
            "iteration"
        ] > 0:
            return
        time.sleep(0.02)
    pytest.fail("Training did not start.")


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """An uninterrupted run of four iterations."""
    directory = tmp_path_factory.mktemp("reference_run")
    CommandRunner(directory).run(*TINY, "--workdir=.", "--iterations=4")
    return directory


def test_two_and_two_iterations_equal_four(plbs, reference_run):
    plbs.run(*TINY, "--workdir=run", "--iterations=2")
    plbs.run(
        "train", "--flagfile=run/train.flags", "--cpu_devices=1", "--workdir=run", "--iterations=4"
    )
    assert_same_weights(plbs.directory / "run", reference_run, atol=0)
    lines = (plbs.directory / "run/metrics.jsonl").read_text().splitlines()
    assert json.loads(lines.pop(3)).keys() == {"iteration", "validation", "ex"}  # The first end.
    assert lines == (reference_run / "metrics.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in (reference_run / "metrics.jsonl").read_text().splitlines()]
    assert [row["iteration"] for row in rows if "loss" in row] == [1, 2, 3, 4]
    assert rows[-1].keys() >= {"validation", "ex"}


def test_signals_and_kills_lose_nothing(plbs):
    run = plbs.directory / "run"
    for number in signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGKILL:
        before = load_checkpoint(run)["iteration"] if run.exists() else 0
        process = plbs.start(*TINY, "--workdir=run", "--iterations=1000000")
        wait_until_training(process, run)
        while (
            load_checkpoint(run)["iteration"] <= before
        ):  # It saves every third iteration, so often.
            assert process.poll() is None
        process.send_signal(number)
        message = process.communicate()[1]
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert f"Saved at iteration {load_checkpoint(run)['iteration']};" in message
    end = f"--iterations={load_checkpoint(run)['iteration'] + 5}"
    plbs.run(*TINY, "--workdir=run", end)
    plbs.run(*TINY, "--workdir=uninterrupted", end)
    assert read_outputs(run) == read_outputs(plbs.directory / "uninterrupted")


def test_rejected_resumptions_and_a_full_disk_change_nothing(plbs, reference_run):
    run = shutil.copytree(reference_run, plbs.directory / "run")
    assert "--seed=0, not 5" in plbs.run(*TINY, "--workdir=run", "--seed=5", status=1).err
    with (run / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another process" in plbs.run(*TINY, "--workdir=run", status=1).err

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    full = plbs.run(
        *TINY,
        "--workdir=run",
        "--iterations=9",
        status=1,
        preexec_fn=fill_disk,
        env={"JAX_ENABLE_COMPILATION_CACHE": "false"},
    )
    assert "checkpoint.msgpack: File too large" in full.err
    assert read_outputs(run) == read_outputs(reference_run)


def test_a_run_too_large_for_memory_is_rejected(plbs):
    message = plbs.run(*TINY, "--workdir=run", "--buffer_size=1000000000", status=1).err
    assert "GiB" in message
    assert "--buffer_size=" in message


USER_CODE = """
import flax.linen as nn
import jax.numpy as jnp
from plbs_jax import losses

class Linear(nn.Module):
    hidden_size: int

    @nn.compact
    def __call__(self, features, valid):
        return nn.Dense(1)(features)[:, 0]

def nan_loss(scores, targets, **options):
    is_nonzero = jnp.abs(scores).max() > 0
    return losses.log_loss_best(scores, targets, **options) * jnp.where(is_nonzero, jnp.nan, 1)
"""


def test_a_custom_network_and_loss(plbs):
    (plbs.directory / "custom.py").write_text(USER_CODE)
    (plbs.directory / "in.txt").write_text(
        "\n".join(reference.to_texts(reference.make_random_strings(0, 4, 30, 4)))
    )
    plbs.run(
        *TINY,
        "--workdir=run",
        "--network=custom:Linear",
        "--loss=lln+0.5*ub",
        "--margin=1",
        "--tensorboard",
        "--profile",
    )
    assert list(plbs.directory.glob("run/events.out.tfevents*"))
    assert list(plbs.directory.glob("run/plugins/profile/*/*.xplane.pb"))
    solve = "solve", "in.txt", "--norefine", "--policy=run/policy.msgpack"
    assert "optimal" in plbs.run(*solve, "--network=custom:Linear").out
    (plbs.directory / "custom.py").write_text("open('imported', 'w')")
    assert "--network" in plbs.run(*solve, status=1).err
    assert not (plbs.directory / "imported").exists()


def test_a_loss_that_is_not_finite_keeps_the_last_good_state(plbs):
    (plbs.directory / "custom.py").write_text(USER_CODE)
    assert "not finite" in plbs.run(*TINY, "--workdir=run", "--loss=custom:nan_loss", status=1).err
    chex.assert_tree_all_finite(load_checkpoint(plbs.directory / "run")["state"])


def test_fine_tuning_the_default_policy_on_files(plbs):
    (plbs.directory / "genes").mkdir()
    for seed in range(3):
        (plbs.directory / f"genes/{seed}.txt").write_text(
            "\n".join(reference.make_family(seed, 4, 60)[0])
        )
    plbs.run(
        "train",
        "--workdir=run",
        "--train_files=genes",
        "--init_policy=default",
        "--iterations=2",
        "--beam_width=4",
        "--cpu_devices=1",
    )
    tuned = jax.tree.map(lambda x: x[0], load_checkpoint(plbs.directory / "run")["state"]["params"])
    moved = jax.tree.map(lambda a, b: np.abs(a - b).max(), tuned, lcs.load_policy().params)
    assert 0 < max(jax.tree.leaves(moved)) < 0.003
    assert lcs.load_policy(plbs.directory / "run/policy.msgpack").metadata.network == "graph"


def assert_same_weights(directory, expected, run=0, atol=1e-5):
    weights = [
        load_checkpoint(directory)["state"]["params"],
        load_checkpoint(expected)["state"]["params"],
    ]
    chex.assert_trees_all_close(
        jax.tree.map(lambda x: x[run], weights[0]),
        jax.tree.map(lambda x: x[0], weights[1]),
        atol=atol,
    )


def test_a_checkpoint_resumes_on_four_devices(plbs, reference_run):
    plbs.run(*TINY, "--workdir=run", "--iterations=2")
    plbs.run_process(*TINY, "--workdir=run", "--iterations=4", "--cpu_devices=4")
    assert_same_weights(plbs.directory / "run", reference_run)


def test_a_run_in_a_sweep_equals_that_run_alone(plbs, reference_run):
    sweep = "--sweep=seed=3,0", "--sweep=learning_rate=0.001,0.01"
    plbs.run_process(*TINY, "--workdir=grid", "--iterations=4", "--cpu_devices=2", *sweep)
    assert_same_weights(plbs.directory / "grid", reference_run, run=2)
    policies = {path.read_bytes() for path in plbs.directory.glob("grid/seed=*/metrics.jsonl")}
    assert len(policies) == 4
    assert (
        "--seed=3\n" in (plbs.directory / "grid/seed=3,learning_rate=0.01/train.flags").read_text()
    )


def test_two_unequal_hosts_survive_the_death_of_one(plbs):
    def start_hosts(iterations):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
        flags = *TINY, f"--iterations={iterations}", address, "--num_processes=2"
        host_flags = (
            (f"--process_id={i}", f"--workdir=host{i}", f"--cpu_devices={i + 1}") for i in (0, 1)
        )
        return [plbs.start(*flags, *extra) for extra in host_flags]

    first, second = start_hosts(1000000)
    try:
        wait_until_training(first, plbs.directory / "host0")
        second.kill()
        assert "the same command resumes" in first.communicate(timeout=120)[1]
        assert first.returncode != 0
    finally:
        first.kill()
        second.kill()
        second.communicate()
    end = load_checkpoint(plbs.directory / "host0")["iteration"] + 2
    for process in start_hosts(end):
        message = process.communicate(timeout=300)[1]
        assert process.returncode == 0, message
    assert not (plbs.directory / "host1").exists()
    plbs.run(*TINY, "--workdir=alone", f"--iterations={end}")
    assert_same_weights(plbs.directory / "host0", plbs.directory / "alone")


def make_task_from_flags(*argv):
    values = flags.FlagValues()
    train_flags.define_flags(values)
    cli.parse_flags(values, ["--workdir=unused", *argv])
    training = train_flags.make_training(values, "unused", train_flags.parse_sweep(values))
    training_task = task.make_task(
        training.domain, training.settings, training.examples, training.solutions, training.sweep
    )
    for run in training.sweep:
        task.check_loss(dataclasses.replace(training_task.settings, **run))
    return training_task


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("--network=paper", 150),
        ("--network=paper --decay_iterations=100", 50),
        ("--network=value --labels=nested", 0),
        ("--network=graph", 0),
        ("--network=graph --exploration_iterations=7", 7),
        ("--init_policy=default", 0),
    ],
)
def test_exploration_is_the_default_for_networks_that_start_at_random(argv, expected):
    assert make_task_from_flags(*argv.split()).settings.exploration_iterations == expected


def test_train_reports_what_it_compiles(plbs):
    messages = plbs.run(*TINY, "--workdir=run", "--iterations=0").err
    assert messages.startswith("Compiling the training step of the paper network.")
    assert "validation of the baseline, ex" in messages


def test_sigterm_ends_a_process_that_waits_for_other_hosts(plbs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    flags = "--coordinator={}:{}".format(*address), "--num_processes=2", "--process_id=0"
    process = plbs.start(*TINY, "--workdir=run", *flags)
    try:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(address) == 0:
                    break
            time.sleep(0.05)
        process.terminate()
        process.communicate(timeout=60)
        assert process.returncode == -signal.SIGTERM
    finally:
        process.kill()


@pytest.mark.parametrize(
    "flagfile",
    sorted(p for p in arguments.SHIPPED_FLAGFILES.iterdir() if "study" not in p.name),
    ids=lambda p: p.name,
)
def test_shipped_flagfiles_are_valid(flagfile):
    assert make_task_from_flags(f"--flagfile={flagfile.name}").data.generators


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("--nested_depth=3", "--labels=nested"),
        ("--margin=1", "ub"),
        ("--loss=pl --labels=path", "never does"),
        ("--sweep=loss=lln,pl --labels=all_paths", "never does"),
        ("--collection=reset --labels=path", "--labels=teacher"),
        ("--collection=restart", "stop, reset, continue, oracle"),
        ("--train_solutions=answers.jsonl", "--train_files"),
        ("--loss=hinge", "hinge"),
        ("--loss=nowhere:loss", "nowhere"),
        ("--network=value", "--labels=nested"),
        ("--network=transformer", "transformer"),
        ("--instances=mixed", "--network=graph"),
        ("--sizes=10x600", "10x600x4"),
        (f"--sizes=9x9x4 --train_files={ROOT}/examples/dna.txt", "--train_files"),
        ("--batch_instances=5", "multiple"),
        ("--sweep=beam_width=1,2", "seed"),
        ("--sweep=seed=1,-1", "-1"),
        ("--learning_rate=nan", "--learning_rate"),
        ("--instances=tall", "has uniform, mixed"),
        ("--init_policy=default --network=paper", "--network=graph"),
        ("--problem=flowshop --sizes=10x600x4", "20x10"),
        ("--problem=flowshop --sizes=5000x5", "1,000 jobs"),
        ("--sweep=loss=pf,ub --margin=1", "ub"),
        ("--random_start", "--random_start was removed"),
        ("--beam_width=0", "--beam_width"),
    ],
)
def test_contradictions_are_rejected(argv, cause):
    with pytest.raises(InputError) as error:
        make_task_from_flags(*argv.split())
    assert cause in cli.translate_parameters(str(error.value))


def test_a_weighted_sum_by_flag():
    level = np.array([1.0, -0.5, 1.5, 0.5, 2.0]), np.array([8, 10, 3, 5, 7])
    total = task.parse_loss("pf + 0.5*upper_bound", margin=1.0)(*level, beam_width=2)
    parts = (
        losses.perceptron_first(*level, beam_width=2),
        losses.upper_bound(*level, beam_width=2, margin=1),
    )
    assert total == pytest.approx(parts[0] + 0.5 * parts[1])


@pytest.mark.parametrize(
    ("flag", "cause"), [("--process_id=0", "--coordinator"), ("--ignore_case", "--train_files")]
)
def test_flags_that_would_be_ignored_are_rejected(plbs, flag, cause):
    assert cause in plbs.run(*TINY, "--workdir=run", flag, status=1).err
