"""The shortest common supersequence."""

import itertools

import chex
import jax
import numpy as np
import reference
from reference import compute_scs_length as compute_lcs_length

from plbs_jax import lcs, scs, search
from plbs_jax.scs import graph_policy
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner

RANDOM = reference.to_texts(reference.make_random_strings(0, 8, 60, 4))


def test_positions_locate_each_string_in_the_solution():
    texts = ["abca", "", "cbad", "abd"]
    result = scs.solve(texts)
    for text, positions in zip(texts, result.positions, strict=True):
        assert "".join(result.solution[position] for position in positions) == text
        assert positions == sorted(set(positions))


def test_narrow_search_reports_a_valid_bound():
    instances = [
        reference.to_texts(reference.make_random_strings(seed, 5, 9, 4)) for seed in range(8)
    ]
    results = scs.solve_many(instances, beam_width=1, refine=False)
    exact = list(map(compute_lcs_length, instances))
    assert all(r.lower_bound <= best <= r.objective for r, best in zip(results, exact, strict=True))
    assert sum(result.objective for result in results) > sum(exact)


def test_two_long_token_lists_are_solved_exactly():
    first, second = (string.tolist() for string in reference.make_random_strings(0, 2, 700, 5))
    result = scs.solve([first, second, first])
    assert result.objective == 1400 - reference.compute_pair_lcs_length(first, second)
    assert result.optimal
    assert reference.is_subsequence(second, result.solution)


def test_handmade_at_width_one_equals_weighted_majority_merge():
    suffixes, sequence = list(RANDOM), ""
    while any(suffixes):
        sequence += max(
            "ACGT", key=lambda a: sum(len(suffix) for suffix in suffixes if suffix[:1] == a)
        )
        suffixes = [suffix.removeprefix(sequence[-1]) for suffix in suffixes]
    assert scs.solve(RANDOM, policy="handmade", beam_width=1, refine=False).solution == sequence


def test_shipped_policy_outperforms_handmade():
    instances = [reference.make_random_strings(seed, 20, 40, 12) for seed in range(6)]
    learned, handmade = (
        sum(r.objective for r in scs.solve_many(instances, policy=p, beam_width=32, refine=False))
        for p in ("default", "handmade")
    )
    assert learned < 0.99 * handmade


def test_policy_is_invariant_to_string_order_and_padding():
    policy, strings = scs.load_policy(), reference.make_random_strings(0, 5, 20, 4)

    @jax.jit
    def scores(padded):
        context = search.prepare(scs.DOMAIN.problem, policy.guide, policy.params, padded)
        beam = search.start(context, 1).beam
        child_scores = context.score(search.expand(context.problem, context.space, beam)[0])[0, :4]
        return child_scores - child_scores[0]

    tight, padded_more = (
        lcs.pad(strings, lcs.Shape(8, 20, 4)),
        lcs.pad(strings[::-1], lcs.Shape(16, 32, 8)),
    )
    chex.assert_trees_all_close(scores(tight), scores(padded_more), atol=1e-3)


def test_row_wise_sum_matches_the_reference():
    rng, strings = (
        np.random.default_rng(0),
        lcs.pad(reference.make_random_strings(0, 20, 9, 4), lcs.Shape(32, 9, 4)),
    )
    weight = np.float32(rng.random((7, 32)) * (np.arange(32) < 20))
    args = strings, np.float32(rng.random((32, 10, 12))), rng.integers(10, size=(7, 32)), weight
    expected = np.einsum("bi,bic->bc", weight, args[1][np.arange(32), args[2]])
    for function in graph_policy.sum_weighted_rows, graph_policy.sum_weighted_rows_reference:
        np.testing.assert_allclose(jax.jit(function)(*args), expected, rtol=1e-5)


def test_lns_improves_a_poor_solution():
    data, runner = scs.DOMAIN.encode(RANDOM), Runner(scs.DOMAIN.problem, scs.load_policy(), Clock())
    sequence = np.tile(np.arange(4), 60)
    refine = scs.DOMAIN.refinements(data, runner, len(sequence))[0]
    for _ in range(25):
        before, sequence = sequence, refine(sequence)
        assert len(sequence) <= len(before)
        assert all(reference.is_subsequence(string, sequence) for string in data.strings)
    assert len(sequence) <= 1.06 * scs.solve(RANDOM, refine=False).objective


def test_related_strings_have_a_short_supersequence():
    rng = np.random.default_rng(0)
    parent = rng.integers(4, size=300)
    strings = [np.delete(parent, rng.integers(300, size=8)) for _ in range(6)]
    assert scs.solve(strings).objective <= 303


def test_five_string_bound_is_valid_and_tighter_than_any_four():
    problem = scs.DOMAIN.problem

    @jax.jit
    def compute_root_bound(instance):
        space = problem.prepare(instance)
        return -problem.most_to_gain(problem.prepare_bound(space), problem.root(space))

    improvements = []
    for seed in range(20):
        texts = reference.to_texts(
            reference.make_random_strings(seed, 5, 5, 16), "abcdefghijklmnop"
        )
        bound = compute_root_bound(scs.DOMAIN.pad(scs.DOMAIN.encode(texts)))
        assert bound <= compute_lcs_length(texts)
        improvements.append(bound - max(map(compute_lcs_length, itertools.combinations(texts, 4))))
    assert min(improvements) >= 0
    assert sum(improvements) >= 10
