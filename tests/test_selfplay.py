import dataclasses
import functools
import re

import chex
import jax
import numpy as np
import optax
import pytest
import reference
from scipy import special, stats

from plbs_jax import (
    exploration,
    flowshop,
    labels,
    lcs,
    losses,
    parallel,
    replay,
    scs,
    search,
    selfplay,
    strings,
)
from plbs_jax.backend import arrays, batches, devices
from plbs_jax.lcs import policies

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

SIZE = lcs.Shape(5, 80, 4)


def make_config(network, **settings):
    guide = policies.make_guide(policies.describe(network, 16, SIZE))
    defaults = {"beam_width": 8, "optimizer": optax.adam(1e-2), "buffer_size": 256}
    return selfplay.Config(lcs.LCS, guide, (lcs.Uniform(SIZE),), **defaults | settings)


@functools.partial(parallel.jit, static_argnums=0)
def compute_mean_value(config, params):
    def search_instance(key):
        instance = config.generators[0](key)
        return search.beam_search(
            config.problem, config.guide, params, instance, config.beam_width
        ).value

    return batches.map_batch(search_instance, jax.random.split(jax.random.key(2), 30)).mean()


BOOTSTRAPPED = {"labeller": labels.NestedSearch(4, 3), "loss": losses.cost_sensitive_margin_beam}
LBS = {"labeller": labels.NestedSearch(4, nodes_per_level=1), "loss": losses.squared_error}


@pytest.mark.parametrize(
    "config",
    [
        make_config("paper"),
        make_config("paper", **BOOTSTRAPPED, levels_per_instance=4),
        make_config("value", **LBS),
    ],
    ids=["default", "bootstrapped", "lbs"],
)
def test_training_beats_the_untrained_network_and_compiles_once(config):
    chex.clear_trace_counter()
    step = parallel.jit(chex.assert_max_traces(lambda *args: selfplay.step(config, *args), n=1))
    state = first = jax.jit(functools.partial(selfplay.init, config))(jax.random.key(0))
    for key in jax.random.split(jax.random.key(1), 200):
        state, metrics = step(state, key)
    assert metrics["finite"]
    assert compute_mean_value(config, state.params) > 1.15 * compute_mean_value(
        config, first.params
    )


def test_gradients_reach_every_weight_of_the_graph_policy():
    policy = lcs.load_policy("untrained")
    related = lcs.pad(
        strings.encode(reference.make_family(0, 6, 80, 0.05)[0]).codes, lcs.Shape(16, 128, 4)
    )
    config = selfplay.Config(lcs.LCS, policy.guide, (lambda key: related,), beam_width=8)

    @jax.jit
    def compute_gradient(params):
        entry, _ = selfplay.run_episode(config, config.generators[0], params, jax.random.key(0))
        return jax.grad(selfplay.entry_loss, argnums=1)(config, params, entry)

    for leaf in jax.tree.leaves(compute_gradient(policy.params)):
        assert np.isfinite(leaf).all()
        assert np.any(leaf)


def test_the_buffer_is_first_in_first_out_and_samples_only_what_it_holds():
    def make_entries(*numbers):
        rows = np.array(numbers)[:, None] * 10 + np.arange(3)
        return replay.Entry(np.array(numbers), labels.Examples(None, rows, rows > 0))

    @jax.jit
    def sample_entries(buffer):
        return jax.vmap(lambda key: replay.sample(buffer, key, 2))(
            jax.random.split(jax.random.key(0), 99)
        )

    buffer = replay.init(arrays.take(make_entries(1), 0), capacity=3)
    assert not sample_entries(buffer).examples.label_mask.any()
    for numbers, expected in [((1, 2), {1, 2}), ((3, 4), {2, 3, 4}), ((5,), {3, 4, 5})]:
        buffer = replay.add(buffer, make_entries(*numbers))
        drawn = sample_entries(buffer)
        assert set(drawn.instance.tolist()) == expected
        assert (drawn.examples.targets // 10 == drawn.instance[:, None]).all()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_programs_lower_for_accelerators_without_host_callbacks(platform, monkeypatch):
    monkeypatch.setattr(devices, "is_cpu", lambda: False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu" if platform == "cuda" else "tpu")
    policy, key = lcs.load_policy(), jax.random.key(0)
    config = dataclasses.replace(make_config("graph"), labeller=labels.NestedSearch(4, 3))

    def solve(padded):
        return search.beam_search(lcs.LCS, policy.guide, policy.params, padded, 600, prove=True)

    # Refinement is this search on a batch of windows.
    windows = arrays.stack([lcs.pad([np.arange(4)] * 3, lcs.Shape(16, 128, 4))] * 8)
    state = jax.eval_shape(functools.partial(selfplay.init, config), key)
    for function, args in [
        (solve, [lcs.pad([np.arange(4)] * 3)]),
        (functools.partial(batches.map_batch, solve), [windows]),
        (functools.partial(selfplay.step, config), [state, key]),
    ]:
        text = parallel.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text
        assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)", text)


@pytest.mark.parametrize(
    ("domain", "size", "network", "settings"),
    [
        (scs.DOMAIN, (6, 20, 6), "paper", {**BOOTSTRAPPED, "levels_per_instance": 4}),
        (flowshop.DOMAIN, (20, 10), "graph", {}),
    ],
    ids=["scs", "flowshop"],
)
def test_training_improves_a_policy_that_minimises(domain, size, network, settings):
    guide = domain.policies.make_guide(domain.policies.describe(network, 16, size))
    draw = domain.generators(size)["uniform"]
    config = selfplay.Config(
        domain.problem, guide, (draw,), optimizer=optax.adam(1e-2), beam_width=4, **settings
    )
    step = parallel.jit(functools.partial(selfplay.step, config))
    state = first = jax.jit(functools.partial(selfplay.init, config))(jax.random.key(0))
    for key in jax.random.split(jax.random.key(1), 200):
        state, _ = step(state, key)
    assert compute_mean_value(config, state.params) > compute_mean_value(config, first.params)


def test_xla_accepts_every_compiler_option():
    """XLA rejects an unknown option on any device, so a renamed one is detected without a GPU."""
    for options in parallel.OPTIONS.values():
        assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2


def test_perturbed_scores_sample_from_the_softmax():
    scores, valid = np.float32([5, 7, 7, 5, np.nan]), np.arange(5) < 4

    def sample(key):
        perturbed = exploration.perturb_scores(key, scores, valid, inverse_temperature=0.5)
        return jax.numpy.where(valid, perturbed, -np.inf).argmax()

    samples = jax.jit(jax.vmap(sample))(jax.random.split(jax.random.key(0), 20_000))
    expected = special.softmax(0.5 * stats.zscore(scores[valid]))
    assert np.bincount(samples) / len(samples) == pytest.approx(expected, abs=0.01)


def test_exploration_changes_only_the_ranking_and_ends():
    greedy = make_config("paper")
    exploring = dataclasses.replace(greedy, exploration_iterations=10)
    key = jax.random.key(0)
    params = jax.jit(functools.partial(selfplay.init, greedy))(key).params

    @functools.partial(parallel.jit, static_argnums=0)
    def run_episode(config, iteration):
        return selfplay.run_episode(config, config.generators[0], params, key, iteration)

    entry, noisy_value = run_episode(exploring, 0)
    assert noisy_value != run_episode(exploring, 10)[1] == run_episode(greedy, 0)[1]
    levels = entry.examples.levels
    assert set(levels.g[levels.valid].tolist()) <= set(range(1, int(noisy_value) + 1))
    compute_loss = jax.jit(selfplay.entry_loss, static_argnums=0)
    assert compute_loss(exploring, params, entry) == compute_loss(greedy, params, entry)
