import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference

from plbs_jax import lcs, search, strings
from plbs_jax.backend import arrays
from plbs_jax.lcs import features, penalties
from plbs_jax.policies import networks


@functools.partial(jax.jit, static_argnums=0)
def compute_scores(guide, params, padded, nodes, beam_mask):
    context = search.prepare(lcs.LCS, guide, params, padded)
    nodes = jnp.pad(nodes, ((0, 0), (0, padded.lengths.size - nodes.shape[1])))
    beam = search.Beam(nodes.astype(jnp.int16), jnp.full(len(nodes), 9.0), beam_mask)
    level = search.expand(lcs.LCS, context.space, beam)[0]
    return context.score(level), level.valid


def draw_nodes(count, num_strings, low=60):
    return np.random.default_rng(0).integers(low, low + 12, (count, num_strings))


def test_ex_matches_its_formula():
    codes, nodes = reference.make_random_strings(0, 5, 100, 4), draw_nodes(3, 5, low=80)
    scores, _ = compute_scores(
        lcs.ExpectedLength(), {}, lcs.pad(codes, lcs.Shape(16, 100, 4)), nodes, np.ones(3, bool)
    )
    expected = np.array(
        [
            [reference.expected_length(reference.child(codes, node, a), 4) for a in range(4)]
            for node in nodes
        ]
    )
    np.testing.assert_allclose(scores - scores[0, 0], expected - expected[0, 0], atol=2e-3)


@pytest.mark.parametrize("related", [False, True])
def test_graph_policy_is_invariant_to_permutations_and_padding(related):
    policy = lcs.load_policy()
    codes = (
        strings.encode(reference.make_family(0, 6, 80)[0]).codes
        if related
        else reference.make_random_strings(0, 6, 110, 4)
    )
    shape, nodes, beam_mask = lcs.Shape(16, 128, 4), draw_nodes(5, 6), np.ones(5, bool)

    def scores(codes=codes, shape=shape, nodes=nodes, beam_mask=beam_mask):
        return np.asarray(
            compute_scores(policy.guide, policy.params, lcs.pad(codes, shape), nodes, beam_mask)[0]
        )

    assert_matches = functools.partial(np.testing.assert_allclose, desired=scores(), rtol=2e-4)
    renamed = np.array([2, 0, 3, 1])
    assert scores().std() > 0.1
    assert_matches(scores(codes=codes[::-1], nodes=nodes[:, ::-1]))
    assert_matches(scores(codes=[renamed[string] for string in codes])[:, renamed])
    assert_matches(scores(nodes=nodes[::-1])[::-1])
    assert_matches(
        scores(
            shape=lcs.Shape(48, 150, 8),
            nodes=np.r_[nodes, nodes[:1] // 2],
            beam_mask=np.r_[beam_mask, False],
        )[:5, :4]
    )


@pytest.mark.parametrize("num_letters", [4, 8])
def test_row_wise_pooling_matches_the_reference(num_letters):
    rng = np.random.default_rng(0)
    padded = lcs.pad(
        reference.make_random_strings(0, 20, 80, num_letters), lcs.Shape(48, 80, num_letters)
    )
    expected_length = jnp.float32(rng.random((81, 48))).at[0].set(0)
    coefficients = penalties.Penalties(*jnp.float32(rng.random((3, 48)) * padded.string_mask))
    parents = jnp.int16(draw_nodes(7, 48) * padded.string_mask)
    table = penalties.build_length_tables(lcs.LCS.prepare(padded), expected_length)
    actual, expected = (
        jax.jit(f)(table, coefficients, parents, jnp.ones(7, bool))
        for f in (penalties.sum_penalties, penalties.sum_penalties_reference)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 10, 37])
def test_sorting_network_matches_numpy(size, primitives):
    x = np.random.default_rng(size).integers(20, size=(size, 200))
    np.testing.assert_array_equal(features.sort_columns(jnp.array(x)), np.sort(x, axis=0))


def test_paper_network_is_permutation_equivariant_and_masks_padding():
    rng, network = np.random.default_rng(0), networks.PolicyNetwork()
    x, valid = np.float32(rng.random((9, 5))), np.ones(9, bool)
    params = jax.eval_shape(network.init, jax.random.key(0), x, valid)
    params = jax.tree.map(lambda p: np.float32(rng.normal(size=p.shape)), params)
    apply = jax.jit(functools.partial(network.apply, params))
    assert_matches = functools.partial(
        chex.assert_trees_all_close, apply(x, valid), rtol=1e-3, atol=1e-3
    )
    assert_matches(apply(x[::-1], valid)[::-1])
    assert_matches(apply(np.r_[x, np.full((2, 5), np.nan)], np.r_[valid, False, False])[:9])
    assert not np.allclose(apply(x, valid)[:4], apply(x, np.arange(9) < 4)[:4], atol=1e-2)


def test_mixed_generator_gives_valid_and_diverse_instances():
    batch = jax.jit(jax.vmap(lcs.Mixed(lcs.Shape(16, 200, 8))))(
        jax.random.split(jax.random.key(0), 40)
    )
    similarities, sizes = [], set()
    for index in range(40):
        padded = jax.tree.map(lambda x, i=index: np.asarray(x[i]), batch)
        codes = reference.unpad(padded)
        assert (padded.letters >= 0).sum() == sum(map(len, codes))
        assert all(string.min() >= 0 and string.max() < padded.num_letters for string in codes)
        sizes.add((len(codes), int(padded.num_letters)))
        similarities.append(reference.compute_pair_lcs_length(*codes[:2]) / len(codes[0]))
    assert len(sizes) > 15
    assert min(similarities) < 0.55
    assert max(similarities) > 0.9


def test_shipped_policy_outperforms_the_baselines():
    draw = jax.jit(lcs.Mixed(lcs.Shape(16, 500, 4)))
    batch = arrays.stack([draw(key) for key in jax.random.split(jax.random.key(1), 60)])
    instances = [reference.unpad(jax.tree.map(lambda x, i=i: x[i], batch)) for i in range(60)]

    def total(policy):
        return sum(
            r.length for r in lcs.solve_many(instances, policy=policy, beam_width=30, refine=False)
        )

    assert total("default") > max(total("ex"), total("handmade"), total("untrained"))


def test_partial_hash_deduplication_matches_full_hashes():
    policy = lcs.load_policy()
    hashed = networks.TableGuide(lcs.GraphPolicy(24).network)
    codes = reference.make_random_strings(0, 20, 150, 4)
    codes[:8] = codes[:1] * 8  # The partial hash alone would then merge distinct nodes.
    partial, full = (
        jax.jit(functools.partial(search.beam_search, lcs.LCS, guide, beam_width=30))(
            policy.params, lcs.pad(codes)
        )
        for guide in (policy.guide, hashed)
    )
    assert partial.actions.tolist() == full.actions.tolist()
    assert all(
        reference.is_subsequence(partial.actions[: partial.depth].tolist(), string)
        for string in codes
    )


def test_natural_language_texts_are_not_classified_as_homologous():
    rng = np.random.default_rng(0)
    vocabulary = [rng.integers(20, size=size) for size in rng.integers(2, 9, 300)]
    zipf = 1 / np.arange(1, 301)
    texts = [
        [
            np.concatenate([vocabulary[i] for i in rng.choice(300, 120, p=zipf / zipf.sum())])
            for _ in range(6)
        ]
        for _ in range(4)
    ]
    learned, ex = (
        sum(r.length for r in lcs.solve_many(texts, policy=name, beam_width=50, refine=False))
        for name in ("default", "ex")
    )
    assert learned >= 0.98 * ex


def test_a_quantized_table_gives_nearly_the_reference_penalties(monkeypatch):
    monkeypatch.setattr(penalties, "_MIN_QUANTIZED_ENTRIES", 0)
    padded = lcs.pad(reference.make_random_strings(0, 20, 80, 8), lcs.Shape(48, 96, 8))
    rng = np.random.default_rng(0)
    # Rows beyond the strings are undefined.
    expected_length = jnp.float32(10 * rng.random((97, 48))).at[0].set(0).at[81:].set(1e9)
    coefficients = penalties.Penalties(*jnp.float32(9 * rng.random((3, 48)) * padded.string_mask))
    parents = jnp.int16(draw_nodes(7, 48) * padded.string_mask)
    table = penalties.build_length_tables(lcs.LCS.prepare(padded), expected_length)
    actual, expected = (
        jax.jit(f)(table, coefficients, parents, jnp.ones(7, bool))
        for f in (penalties.sum_penalties, penalties.sum_penalties_reference)
    )
    assert table.by_successor.dtype == np.int16
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
