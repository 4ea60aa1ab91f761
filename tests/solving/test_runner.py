"""Batches of searches, their cost model, and the clock."""

from concurrent.futures import Future

import pytest
import reference

from experiments.benchmarks.measure import get_search_bytes
from plbs_jax import InputError, lcs, scs
from plbs_jax.backend import resources
from plbs_jax.solving import clock
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner

RANDOM = reference.to_texts(reference.make_random_strings(0, 10, 300, 4))


def test_a_batch_equals_its_instances_alone():
    instances = [
        reference.to_texts(reference.make_random_strings(m, m, 40 * m, 4)) for m in (3, 20, 7, 5)
    ]
    batch = lcs.solve_many(instances, beam_width=8, refine=False)
    assert [r.solution for r in batch] == [
        lcs.solve(x, beam_width=8, refine=False).solution for x in instances
    ]
    assert len({r.seconds for r in batch}) == 1


SHARDED = """
import numpy as np
from plbs_jax import lcs
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner
from plbs_jax.backend import batches, devices

rng = np.random.default_rng(0)
shape = lcs.Shape(16, 64, 4)
instances = [lcs.pad(list(rng.integers(4, size=(3 + i, 20 + 4 * i))), shape) for i in range(11)]

def get_actions():
    results = Runner(lcs.LCS, lcs.load_policy(), Clock()).search(instances, 4)
    return [each.actions.tolist() for each in results]

print(get_actions())
devices.is_cpu = lambda: False
assert batches.make_mesh(8).size == 4
print(get_actions())
"""


def test_a_batch_sharded_over_four_devices_equal_one(plbs):
    run = plbs.run(SHARDED, module=["-c"], env={"JAX_NUM_CPU_DEVICES": "4"})
    alone, sharded = run.out.splitlines()
    assert alone == sharded


@pytest.mark.parametrize(
    ("domain", "raw_instance", "name", "width"),
    [
        (lcs.DOMAIN, RANDOM, "default", 8),
        (lcs.DOMAIN, RANDOM, "ex", 2000),
        (scs.DOMAIN, RANDOM, "default", 8),
        (scs.DOMAIN, reference.make_random_strings(0, 40, 30, 20), "default", 20_000),
    ],
)
def test_the_memory_estimate_covers_the_compilers_own(domain, raw_instance, name, width):
    policy, data = domain.policies.load(name), domain.encode(raw_instance)
    padded, runner = domain.pad(data), Runner(domain.problem, policy, Clock())
    compiler_bytes = get_search_bytes(runner, padded, width)
    assert (
        compiler_bytes <= runner.get_cost_model(padded).estimate_bytes(width) <= 3 * compiler_bytes
    )


def test_what_does_not_fit_is_refused_and_never_chosen(monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 5_000_000)
    with pytest.raises(InputError, match=r"beam_width=\d+` would fit"):
        lcs.solve(RANDOM, beam_width=600)
    assert lcs.solve(RANDOM, time_limit=1).length > 100
    with pytest.raises(InputError, match="letters each"):
        lcs.solve([text * 100 for text in RANDOM], refine=False)


def test_the_depth_of_a_large_instance_is_counted_and_not_guessed():
    """Strings over many letters end a search early, and equal ones never do."""
    runner, shape = Runner(lcs.LCS, lcs.load_policy(), Clock()), lcs.Shape(16, 1024, 64)
    unrelated = reference.make_random_strings(0, 10, 1000, 64)
    shallow, deep = lcs.pad(unrelated, shape), lcs.pad(unrelated[:1] * 10, shape)
    seconds = runner.get_cost_model(deep).estimate_seconds(600, levels=100)
    assert (
        runner.choose_initial_width(deep, seconds)
        < runner.choose_initial_width(shallow, seconds)
        == 600
    )


def test_where_width_is_free_the_solver_probes_until_it_fills_the_device(monkeypatch):
    """A device on which any search up to a width of 100,000 takes a millisecond."""
    now, widths, original = [0.0], [], Runner.search

    def search(self, instances, width, **options):
        now[0] += max(1e-3, width / 1e8)
        widths.append(width)
        return original(self, instances, 8, **options)

    def refine(actions):
        now[0] += 1e-3
        return actions

    monkeypatch.setattr(clock, "time", type("Time", (), {"perf_counter": lambda: now[0]}))
    monkeypatch.setattr(Runner, "search", search)
    monkeypatch.setattr(resources, "get_available_memory", lambda: 2**40)
    monkeypatch.setattr(type(lcs.DOMAIN), "refinements", lambda *_: [refine])
    lcs.solve(RANDOM, time_limit=0.1, beam_width=8)
    assert 2_000_000 < max(widths) < 10_000_000
    assert now[0] <= 0.11


def simulate_time(monkeypatch, level_seconds):
    """Lets only levels take time, by their width. Returns a list that holds the present time."""
    now, original = [0.0], Runner.get_programs

    def get_programs(self, example, plan, *args):
        *others, resume = original(self, example, plan, *args)

        def resume_slowly(context, state, levels):
            now[0] += level_seconds(plan.beam_width) * int(levels[0])
            return resume.result()(context, state, levels)

        slow = Future()
        slow.set_result(resume_slowly)
        return *others, slow

    fake_time = type("Time", (), {"perf_counter": lambda: now[0]})
    monkeypatch.setattr(clock, "time", fake_time)
    monkeypatch.setattr("plbs_jax.solving.runner.time", fake_time)
    monkeypatch.setattr(Runner, "get_programs", get_programs)
    return now


def test_a_search_too_wide_to_end_in_time_is_replaced_by_a_narrower_one(monkeypatch):
    """Beyond a width of 4,096, as if a cache were full, each node takes four times as long."""
    simulate_time(monkeypatch, lambda width: 1e-6 * width * (4 if width > 4096 else 1))
    finished, original = {}, Runner.search

    def search(self, instances, width, **options):
        results = original(self, instances, width, **options)
        finished[width] = results[0].finished
        return results

    monkeypatch.setattr(Runner, "search", search)
    monkeypatch.setattr(resources, "get_core_count", lambda: 1)
    monkeypatch.setattr(type(lcs.DOMAIN), "mirror", lambda *_: None)
    monkeypatch.setattr(type(lcs.DOMAIN), "refinements", lambda *_: [])
    result = lcs.solve(
        reference.to_texts(reference.make_random_strings(0, 10, 1000, 2)), time_limit=20
    )
    widths = list(finished)
    too_wide = list(finished.values()).index(False)
    assert max(filter(finished.get, widths)) > max(widths[:too_wide])
    assert result.seconds <= 22


@pytest.mark.parametrize("only_proof", [False, True])
def test_levels_far_slower_than_planned_keep_the_limit(monkeypatch, only_proof):
    """Levels take 20 ms each, where under one is planned."""
    now = simulate_time(monkeypatch, lambda _: 0.02)
    padded = lcs.pad(reference.make_random_strings(0, 2, 110, 2))
    runner = Runner(lcs.LCS, lcs.load_policy(), Clock(limit=1))
    (result,) = runner.search([padded], 4096, primal_bound=0.0, only_proof=only_proof)
    assert not result.finished
    assert 1 <= now[0] <= 1.1
