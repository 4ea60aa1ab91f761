"""Training as a library call."""

import dataclasses
import errno
import fcntl
import functools
import itertools
import json
import os
import shutil
import threading
from unittest import mock

import chex
import jax
import numpy as np
import optax
import pytest
import reference
from jax.flatten_util import ravel_pytree

from plbs_jax import InputError, lcs, losses, search, training
from plbs_jax.backend import arrays, cache_files, resources
from plbs_jax.storage import checkpoint
from plbs_jax.storage.policy import Policy
from plbs_jax.training import Settings, Training, datasets, locking, loop, steps
from tutorials.knapsack import Knapsack

KEY = jax.random.key(0)
TINY = Settings(
    sizes=[(4, 30, 4)],
    beam_width=4,
    hidden_size=4,
    levels_per_instance=4,
    buffer_size=64,
    batch_size=8,
    validate_every=100_000,
    iterations=150,
)


def read_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def test_a_python_user_trains_saves_loads_and_solves(tmp_path):
    settings = dataclasses.replace(TINY, loss=losses.log_loss_best)
    policy = training.train(lcs.DOMAIN, settings, optimizer=optax.adamw(1e-2))
    policy.save(tmp_path / "policy")
    texts = [
        reference.to_texts(reference.make_random_strings(seed, 4, 30, 4)) for seed in range(20)
    ]
    results = lcs.solve_many(texts, policy=tmp_path / "policy", beam_width=4, refine=False)
    assert sum(r.length for r in results) > 0.95 * sum(map(reference.compute_lcs_length, texts))


def test_an_interrupted_resumption_loses_no_policy_and_no_metrics(tmp_path):
    settings = dataclasses.replace(TINY, seed=1)  # Seed 0 starts near the optimum by chance.
    trained = training.train(lcs.DOMAIN, settings, workdir=tmp_path)
    before, stop = read_metrics(tmp_path), threading.Event()
    assert before[-1]["validation"] > before[0]["validation"]
    resumed = Training(lcs.DOMAIN, dataclasses.replace(settings, iterations=99_999), tmp_path)
    with resumed.start():
        assert not resumed.run(stop, progress=stop.set)
    assert read_metrics(tmp_path)[:-1] == before
    chex.assert_trees_all_equal(lcs.load_policy(tmp_path / "policy.msgpack").params, trained.params)


def test_files_that_are_newer_than_their_checkpoint_are_kept(tmp_path):
    """Release 0.2.0 left its last validation out of the checkpoint."""
    untrained = training.train(lcs.DOMAIN, dataclasses.replace(TINY, iterations=0))
    trained = training.train(lcs.DOMAIN, TINY, workdir=tmp_path)
    before, stored = (
        read_metrics(tmp_path),
        checkpoint.load(tmp_path / "checkpoint.msgpack", "checkpoint"),
    )
    history = stored["histories"]["0"]
    history["metrics"] = "".join(history["metrics"].splitlines(keepends=True)[:-1])
    history["best_params"] = untrained.params
    checkpoint.save(tmp_path / "checkpoint.msgpack", "checkpoint", stored)
    with Training(lcs.DOMAIN, TINY, tmp_path).start():
        assert read_metrics(tmp_path) == before
    chex.assert_trees_all_equal(lcs.load_policy(tmp_path / "policy.msgpack").params, trained.params)


def test_no_run_of_a_sweep_overwrites_a_policy(tmp_path):
    shutil.copytree(reference.FIXTURES / "version_1/lcs_paper", tmp_path / "seed=1")
    with pytest.raises(InputError, match="seed=1 holds a policy"):
        training.train(lcs.DOMAIN, TINY, workdir=tmp_path, sweep=[{"seed": 0}, {"seed": 1}])


def test_a_lock_expires_on_a_file_system_without_flock(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.5)
    with locking.lock_directory(tmp_path / "run"):
        # A process that is killed leaves these files behind.
        abandoned = shutil.copytree(tmp_path / "run", tmp_path / "abandoned")
        with pytest.raises(locking.DirectoryLockedError), locking.lock_directory(tmp_path / "run"):
            pass
    with locking.lock_directory(abandoned):
        pass


def test_cached_programs_contain_neither_examples_nor_initial_weights(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    monkeypatch.setattr(cache_files, "get_directory", lambda: tmp_path / "cache")
    metadata = lcs.policies.describe("paper", 20, lcs.Shape(4, 30, 4))
    guide, example = lcs.policies.make_guide(metadata), lcs.policies.POLICIES.make_example(metadata)
    shapes = jax.eval_shape(functools.partial(search.init_params, lcs.LCS, guide), KEY, example)

    def fine_tune(seed):
        rng = np.random.default_rng(seed)
        params = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes)
        Policy(guide, params, metadata).save(tmp_path / "initial")
        examples = [[np.resize(rng.permutation(4), 30) for _ in range(4)] for _ in range(5)]
        settings = Settings(init_policy=tmp_path / "initial", iterations=1, beam_width=4)
        with Training(lcs.DOMAIN, settings, examples=examples).start() as run:
            run.run()
        chex.assert_trees_all_close(run.get_best_policy().params, params, atol=0.01)
        stored = run._states[0].buffers[0].entries.instance
        expected = [lcs.DOMAIN.pad(lcs.DOMAIN.encode(strings)) for strings in examples]
        checksums = {datasets.compute_checksum([instance]) for instance in expected}
        assert datasets.compute_checksum([arrays.take(stored, (0, 0))]) in checksums
        return set(os.listdir(tmp_path / "cache"))

    assert fine_tune(seed=0) == fine_tune(seed=1) != set()


SMALL_KNAPSACK = """
from knapsack import Knapsack

class SmallKnapsack(Knapsack):
    def generators(self, size):
        return {"small": lambda key: self.draw(key, (3,))}
"""


def test_a_custom_generator_can_be_selected(plbs):
    (plbs.directory / "small.py").write_text(SMALL_KNAPSACK)
    shutil.copy(reference.FIXTURES / "modules/knapsack.py", plbs.directory)
    flags = "--problem=small:SmallKnapsack", "--instances=small", "--iterations=1", "--beam_width=2"
    plbs.run("train", *flags, "--workdir=run")
    assert read_metrics(plbs.directory / "run")[0]["handmade"] < 200


def test_the_dueling_network_trains_with_its_own_defaults(plbs):
    shutil.copy(reference.FIXTURES / "modules/ordering.py", plbs.directory)
    flags = "--problem=ordering:Ordering", "--sizes=6", "--network=dueling", "--iterations=2"
    plbs.run("train", *flags, "--workdir=run")
    first_row = read_metrics(plbs.directory / "run")[0]
    assert first_row["validation"] == first_row["handmade"]
    stored_flags = set((plbs.directory / "run/train.flags").read_text().split())
    assert stored_flags >= {"--loss=lln", "--exploration_iterations=0"}


SHARDED = """
import jax
from plbs_jax import lcs
from plbs_jax.backend import resources
from plbs_jax.training import Settings, steps, task
from plbs_jax.backend import devices

devices.is_cpu = lambda: False  # Each device has its own memory, and vmaps its share.
small = {"buffer_size": 32, "levels_per_instance": 1, "batch_size": 2}
settings = Settings(sizes=["4x300x4"], instances_per_iteration=32, **small)
training_task = task.make_task(lcs.DOMAIN, settings)
programs = steps.Steps(training_task, [training_task.settings], None)
programs.start_compiling()
print(programs.get_required_bytes())
"""


def test_more_devices_admit_a_larger_batch(plbs):
    one, four = (
        int(plbs.run_process(SHARDED, module=["-c"], env={"JAX_NUM_CPU_DEVICES": count}).out)
        for count in "14"
    )
    assert four < 0.5 * one


def test_a_step_too_large_for_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 5_000_000)
    with pytest.raises(InputError, match="lower `beam_width`"):
        training.train(lcs.DOMAIN, Settings(beam_width=500, levels_per_instance=1, buffer_size=2))


def test_a_time_limit_alone_gives_a_finished_run_whose_learning_rate_decays(tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(loop, "time", mock.Mock(monotonic=ticks.__next__, perf_counter=lambda: 0))
    settings, weights = dataclasses.replace(TINY, iterations=None, time_limit=2400), []
    with Training(lcs.DOMAIN, settings, tmp_path).start() as run:
        run.run(progress=lambda: weights.append(ravel_pytree(run._states[0].params)[0]))
    step_sizes = np.abs(np.diff(np.array(weights), axis=0)).mean(axis=1)
    assert len(weights) > 1000
    assert step_sizes[-50:].mean() < 0.1 * step_sizes[:50].mean()
    with Training(lcs.DOMAIN, settings, tmp_path).start() as again:
        again.run()
    assert again.iteration == run.iteration


def test_each_size_is_reported_and_counts_by_its_relative_improvement(monkeypatch):
    """The second validation gains 1% on the large size, and loses 10% on the small one."""
    values = iter([[10.0, 1000.0], [10.0, 1000.0], [9.0, 1010.0]])
    monkeypatch.setattr(
        steps.Steps, "search_batches", lambda *_: np.reshape(next(values), (2, 1, 1))
    )
    settings = dataclasses.replace(TINY, sizes=[(3,), (6,)], iterations=1, network="paper")
    with Training(Knapsack(), settings).start() as run:
        run.run()
    assert run.histories[0].parse_rows()[-1]["validation/3"] == 9
    assert (run.histories[0].best_value, run.beats_baseline(0)) == (505, False)


@pytest.mark.parametrize("sizes", ["12", (50, 10)])
def test_a_single_size_is_rejected_as_a_list_of_sizes(sizes):
    with pytest.raises(InputError, match="a list of sizes"):
        Settings(sizes=sizes)


@pytest.mark.parametrize("names", [["lln", "cml", "ub"], ["pl"]], ids=["path", "teacher"])
def test_a_random_network_learns_with_each_loss_and_seed(names):
    runs = [{"loss": loss, "seed": seed} for loss in names for seed in range(3)]
    settings = training.Settings(sizes=["8x200x4"], beam_width=16, iterations=150)
    with training.Training(lcs.DOMAIN, settings, sweep=runs).start() as sweep:
        sweep.run()
    for history in sweep.histories:
        assert history.parse_rows()[-1]["validation"] > 0.97 * history.parse_rows()[-1]["ex"]


def test_weight_decay_shrinks_weights_that_have_no_gradient():
    def compute_zero_loss(scores, targets, **_):
        return 0 * scores.sum(axis=-1)

    settings = dataclasses.replace(
        TINY, loss=compute_zero_loss, iterations=5, learning_rate=0.1, weight_decay=2
    )
    with Training(lcs.DOMAIN, settings).start() as run:
        initial_weights = np.array(ravel_pytree(run._states[0].params)[0])
        run.run()
    weights = ravel_pytree(run._states[0].params)[0]
    np.testing.assert_allclose(weights, 0.8**5 * initial_weights, rtol=1e-5)


def test_a_margin_loss_learns_from_levels_far_larger_than_the_beam():
    settings = Settings(sizes=["6x300x24"], loss="cml", beam_width=16, iterations=150)
    with Training(lcs.DOMAIN, settings, sweep=[{"seed": x} for x in range(4)]).start() as sweep:
        sweep.run()
    for history in sweep.histories:
        assert history.parse_rows()[-1]["validation"] > 0.9 * history.parse_rows()[-1]["ex"]
