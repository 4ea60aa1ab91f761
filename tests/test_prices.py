"""The networks that start as a user's guide, and the examples that use them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plbs_jax import Domain, conformance, prices, search, training
from plbs_jax.backend import unrolling
from plbs_jax.policies import networks
from plbs_jax.prices import Items
from plbs_jax.problem import Moves
from plbs_jax.solver import Solver
from tutorials.knapsack import Knapsack, Packing
from tutorials.ordering import Ordering
from tutorials.resources import Resources


def generate_instance(domain, size, seed=0):
    return jax.device_get(domain.draw(jax.random.key(seed), size))


def make_random_policy(domain):
    policy, rng = domain.policies.load("untrained"), np.random.default_rng(0)
    params = jax.tree.map(lambda x: np.float32(0.2 * rng.normal(size=x.shape)), policy.params)
    return dataclasses.replace(policy, params=params)


@functools.partial(jax.jit, static_argnums=(0, 1))
def score_first_level(problem, guide, params, instance):
    context = search.prepare(problem, guide, params, instance)
    level = search.extend(problem, context.space, search.start(context, 1).beam)[0]
    return jnp.where(level.valid, context.score(level), 0)[0]


@dataclasses.dataclass(frozen=True)
class PenalizedPacking(Packing):
    """Allows an item that does not fit, at a large penalty."""

    def moves(self, space, node):
        feasible, gain, *_ = super().moves(space, node)
        return Moves(feasible[0].repeat(2), jnp.where(feasible, gain, -1e9))


PENALIZED = type("Penalized", (Knapsack,), {"problem": PenalizedPacking()})()


@pytest.mark.parametrize(("domain", "size"), [(Ordering(), (15,)), (PENALIZED, (30,))])
def test_an_untrained_policy_searches_as_the_users_guide(domain, size):
    instances = [generate_instance(domain, size, seed) for seed in range(8)]
    untrained, handmade = (
        Solver(domain).solve_many(instances, policy=name, beam_width=5, refine=False)
        for name in ("untrained", "handmade")
    )
    assert [r.objective for r in untrained] == [r.objective for r in handmade]


def test_prices_ignore_the_order_of_unordered_items():
    domain, order = Ordering(), np.r_[0, 1 + np.random.default_rng(0).permutation(11)]
    policy, instance = make_random_policy(domain), generate_instance(domain, (12,))
    scores = functools.partial(score_first_level, domain.problem, policy.guide, policy.params)
    shuffled = scores(tuple(x[order][:, order] for x in instance))
    np.testing.assert_allclose(shuffled, scores(instance)[order], atol=1e-3)
    assert not np.allclose(shuffled, scores(instance), atol=1e-2)


def test_items_that_are_not_left_change_no_price():
    network, rng = prices.PriceNetwork(8), np.random.default_rng(0)
    amounts, table = np.float32(rng.normal(size=7)), np.float32(rng.random((1, 7, 3)))

    def make_inputs(count):
        left = np.float32(np.arange(count) < 5)
        sets = {"a": Items((amounts[:count] * left,), (), left, True), "b": Items(left=np.ones(3))}
        return sets, {("a", "b"): table[:, :count]}

    shapes = jax.eval_shape(network.init, jax.random.key(0), *make_inputs(5))
    params = jax.tree.map(lambda x: np.float32(0.3 * rng.normal(size=x.shape)), shapes)
    tight, padded = (jax.jit(network.apply)(params, *make_inputs(count))[0] for count in (5, 7))
    np.testing.assert_allclose(
        padded["a"].slope, np.pad(tight["a"].slope, ((0, 0), (0, 2))), atol=1e-4
    )
    np.testing.assert_allclose(padded["b"].remaining_cost, tight["b"].remaining_cost, atol=1e-4)


def test_a_child_costs_the_sum_of_its_items_prices():
    rng = np.random.default_rng(0)
    values, (mean, slope, breakpoint, linear_coefficient, quadratic) = (
        rng.normal(size=(2, 3, 4)),
        rng.normal(size=(5, 4)),
    )
    shortfall = np.maximum(breakpoint - values + mean, 0)
    expected = (
        slope * (values - mean) + linear_coefficient * shortfall + quadratic * shortfall**2
    ).sum(axis=2)
    for form in values, unrolling.Entries(np.moveaxis(values, 2, 0)):
        np.testing.assert_allclose(
            prices._sum_prices(form, mean, slope, breakpoint, linear_coefficient, quadratic),
            expected,
            rtol=1e-4,
        )


@pytest.mark.parametrize(
    ("guide", "expected"),
    [
        ([9, 8, 6, 4, 2], 2 / 4),  # The gaps 1 and 3, over the mean of 1, 3, 5 and 7.
        ([9, 9, 9, 8, 6, 1], 2 / 4),
        ([9, 8, -1e9], 1),
        ([9, 9, 9], 1),
    ],
)
def test_the_cutoff_margin_ignores_ties_and_penalties(guide, expected):
    gap = networks.compute_cutoff_margin(
        jnp.array(guide, jnp.float32), jnp.ones(len(guide), bool), 1
    )
    assert gap == pytest.approx(expected)


@pytest.mark.parametrize(("domain", "size"), [(Ordering(), (20,)), (Resources(), (30, 5))])
def test_learning_beats_the_classic_guide_at_four_times_the_trained_size(domain, size):
    assert conformance.check(domain) == []
    policy = training.train(domain, training.Settings(sizes=[size], beam_width=8, iterations=300))
    test_instances = [
        generate_instance(domain, (4 * size[0], *size[1:]), seed) for seed in range(30)
    ]
    learned, handmade = (
        sum(
            r.objective
            for r in Solver(domain).solve_many(test_instances, policy=p, beam_width=8, refine=False)
        )
        for p in (policy, "handmade")
    )
    assert learned < handmade if domain.minimises else learned > handmade


@pytest.mark.parametrize(
    ("domain", "text", "objective"),
    [(Ordering(), "0 1 9\n-1 0 -1\n-1 2 0", 11), (Resources(), "5 5\n3 1 4\n3 1 5\n2 4 3", 8)],
)
def test_the_examples_read_their_files(domain, text, objective, tmp_path):
    (tmp_path / "in").write_text(text)
    assert Solver(domain).solve(domain.read(tmp_path / "in")).objective == objective


@pytest.mark.parametrize(
    ("hook", "function", "fault"),
    [
        ("items", lambda _, s, n: {"stops": Items(facts=(s[0],))}, "tuples of vectors"),
        ("items", lambda _, s, n: {"stops": Items(facts=(s[2],), are_actions=True)}, "need left"),
        ("items", lambda _, s, n: {"stops": Items(facts=(s[2] / 0,))}, "not finite"),
        ("links", lambda _, s: {("stops", "stops"): s[0][1:]}, "expected a table of (6, 6)"),
        ("links", lambda _, s: {("stops", "shops"): s[0]}, "links raised KeyError"),
    ],
)
def test_the_check_names_a_fault_in_items(hook, function, fault):
    (found,) = conformance.check(type("Faulty", (Ordering,), {hook: function, "size": (6,)})())
    assert fault in found


def test_the_order_in_which_links_are_listed_does_not_matter():
    """JAX sorts the keys of a dict whenever it passes into a compiled program."""
    network, rng = prices.PriceNetwork(4), np.random.default_rng(0)
    sets = {"a": Items(left=np.ones(3)), "b": Items(left=np.ones(3))}
    links = {("b", "a"): rng.random((1, 3, 3)), ("a", "a"): rng.random((1, 3, 3))}
    params = jax.jit(network.init)(jax.random.key(0), sets, links)
    as_listed, as_sorted = (
        f(params, sets, links)[1] for f in (network.apply, jax.jit(network.apply))
    )
    np.testing.assert_allclose(as_listed, as_sorted, atol=1e-5)


def test_level_features_reach_the_price_network_as_features_do():
    def count_weights(**hooks):
        domain = type("Variant", (Ordering,), hooks)()
        return sum(x.size for x in jax.tree.leaves(domain.policies.load("untrained").params))

    by_node = count_weights(features=lambda self, space, node, g: jnp.zeros(5))
    by_level = count_weights(
        features=Domain.features,
        level_features=staticmethod(lambda space, level: jnp.zeros((level.g.size, 5))),
    )
    assert by_node == by_level > count_weights(features=Domain.features)
