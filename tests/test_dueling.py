"""The dueling network, and learning while solving."""

import dataclasses
import functools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plbs_jax import ActionGroup, Solver, search, training
from plbs_jax.solving import anytime
from plbs_jax.storage.policy import Policy
from tutorials.time_windows import TimeWindows

DOMAIN = TimeWindows()
STOP_COUNT = 12


def generate_instance(seed, stop_count=STOP_COUNT, domain=DOMAIN):
    return jax.device_get(domain.draw(jax.random.key(seed), (stop_count,)))


@functools.partial(jax.jit, static_argnums=0)
def score_second_level(guide, params, instance):
    """Returns `[first stop, second stop]` scores, with 0 for infeasible pairs."""
    context = search.prepare(DOMAIN.problem, guide, params, instance)
    stops = jnp.arange(len(instance[0]))
    root = jax.tree.map(jnp.asarray, DOMAIN.problem.root(context.space))
    moves = DOMAIN.problem.moves(context.space, root)
    parents = jax.vmap(DOMAIN.problem.extend, (None, None, 0))(context.space, root, stops)
    beam = search.Beam(parents, jnp.float32(moves.gain), moves.feasible)
    level, _ = search.extend(DOMAIN.problem, context.space, beam)
    return jnp.where(level.valid, context.score(level), 0)


def randomize(policy):
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: x + np.float32(0.05 * rng.normal(size=x.shape)), policy.params)
    return dataclasses.replace(policy, params=params)


def test_the_untrained_network_is_an_increasing_affine_map_of_the_handmade_guide():
    policy, instance = DOMAIN.policies.load("untrained"), generate_instance(0)
    scores = score_second_level(policy.guide, policy.params, instance)
    expected = score_second_level(DOMAIN.policies.handmade, {}, instance)
    valid = np.asarray(expected != 0)
    assert np.corrcoef(scores[valid], expected[valid])[0, 1] == pytest.approx(1)


def test_scores_do_not_depend_on_the_unit_or_the_order_of_the_items():
    policy = randomize(DOMAIN.policies.load("untrained"))
    score = functools.partial(score_second_level, policy.guide, policy.params)
    travel, release, deadline = generate_instance(0)
    # Distinct travel times keep ties, which go to the first item, out of the greedy rollout.
    travel = 1000 * travel + np.arange(travel.size).reshape(travel.shape)
    release, deadline = 1000 * release, 1000 * deadline
    expected = np.asarray(score((travel, release, deadline)))
    np.testing.assert_allclose(score((8 * travel, 8 * release, 8 * deadline)), expected, atol=1e-2)
    order = np.r_[0, 1 + np.random.default_rng(0).permutation(STOP_COUNT - 1)]
    permuted = score((travel[order][:, order], release[order], deadline[order]))
    np.testing.assert_allclose(permuted, expected[order][:, order], atol=1e-2)
    assert not np.allclose(permuted, expected, atol=0.1)


def test_groups_with_any_axes_are_scored_and_must_cover_the_actions():
    def make_domain(*groups):
        return type("Grouped", (TimeWindows,), {"action_features": lambda *_: groups})()

    def init(domain):
        guide = domain.policies.make_guide(domain.policies.describe("dueling", 4, ()))
        key, instance = jax.random.key(0), generate_instance(0)
        params = jax.eval_shape(
            lambda x: search.init_params(domain.problem, guide, key, x), instance
        )
        return jax.eval_shape(functools.partial(score_second_level, guide), params, instance)

    mixed = make_domain(ActionGroup((), (1.0,)), ActionGroup((2, 4)), ActionGroup((3,), (0,)))
    assert init(mixed).shape == init(make_domain(ActionGroup(("stops", 1)))).shape == (12, 12)
    with pytest.raises(ValueError, match="must cover the 12 actions, got 3"):
        init(make_domain(ActionGroup((3,))))


class DeadlineGuided(TimeWindows):
    """The deadlines never bind, but the guide prefers early ones, so there is much to learn."""

    size = (20,)

    def draw(self, key, size):
        travel, release, deadline = super().draw(key, size)
        return travel, 0 * release, deadline + 10_000

    def heuristic(self, space, node, g):
        return g + jnp.where(node["unvisited"], space[2] - 10_000, 0).sum()


def test_training_beats_the_handmade_guide_at_twice_the_trained_size(tmp_path):
    domain = DeadlineGuided()
    settings = training.Settings(beam_width=8, iterations=300, validation_size=8)
    training.train(domain, settings).save(tmp_path / "policy")
    instances = [generate_instance(seed, 40, domain) for seed in range(12)]

    def compute_mean_cost(policy):
        results = Solver(domain).solve_many(instances, policy=policy, beam_width=64, refine=False)
        return np.mean([result.objective for result in results])

    assert compute_mean_cost(tmp_path / "policy") < 0.95 * compute_mean_cost("handmade")


def test_a_timed_solve_learns_a_policy_that_can_be_saved(monkeypatch, tmp_path):
    """The solve stops after a fixed number of learned searches, whatever the machine's speed."""
    domain, stop = DeadlineGuided(), threading.Event()
    instance = generate_instance(0, 40, domain)
    values, original = [], anytime.AnytimeSolver.search_with_policy

    def search_with_policy(self, policy, width):
        value, record = original(self, policy, 64)
        values.append(value)
        if values[-1] > -initial.objective or len(values) > 2000:
            stop.set()
        return value, record

    monkeypatch.setattr(anytime.AnytimeSolver, "search_with_policy", search_with_policy)
    monkeypatch.setattr(anytime.AnytimeSolver, "search_wider", lambda *_: False)
    monkeypatch.setattr(anytime.AnytimeSolver, "try_to_prove", lambda *_, **__: None)
    solver = Solver(domain)
    initial = solver.solve(instance, beam_width=64, refine=False)
    result = solver.solve(instance, beam_width=64, time_limit=3600, stop=stop)
    result.policy.save(tmp_path / "policy")
    learned = solver.solve(instance, policy=tmp_path / "policy", beam_width=64, refine=False)
    assert result.objective <= learned.objective == -max(values) < initial.objective


def test_a_policy_file_is_loaded_once_until_it_changes(tmp_path):
    metadata, path = DOMAIN.policies.describe("dueling", 20, ()), tmp_path / "policy"
    policy = dataclasses.replace(DOMAIN.policies.load("untrained"), metadata=metadata)
    policy.save(path)
    first = DOMAIN.policies.load(path)
    assert DOMAIN.policies.load(str(path)) is first
    randomize(policy).save(path)
    actual, expected = DOMAIN.policies.load(path).params, randomize(policy).params
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_a_scalar_fact_reaches_the_scores_in_its_own_unit():
    def compute_scores(fact):
        class WithFact(TimeWindows):
            def items(self, space, node):
                return {"stops": super().items(space, node)["stops"].replace(facts=(fact,))}

        registry, instance = WithFact().policies, generate_instance(0)
        guide = registry.make_guide(registry.describe("dueling", 4, ()))
        init = functools.partial(search.init_params, DOMAIN.problem, guide)
        shapes = jax.eval_shape(init, jax.random.key(0), instance)
        policy = Policy(guide, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))
        return score_second_level(guide, randomize(policy).params, instance)

    assert not np.allclose(compute_scores(0.5), compute_scores(1.0))
