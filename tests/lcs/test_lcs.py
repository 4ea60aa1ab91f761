"""The Python API."""

import threading

import jax
import numpy as np
import pytest
import reference

from plbs_jax import InputError, lcs, strings
from plbs_jax.lcs import alignment, policies
from plbs_jax.policies import fixed_size
from plbs_jax.solving import lns
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner
from plbs_jax.storage.policy import Policy
from plbs_jax.strings import pairs, windows
from plbs_jax.strings.matchers import SubsequenceMatcher

RANDOM = reference.to_texts(reference.make_random_strings(0, 10, 300, 4))


def test_positions_locate_the_solution_in_each_string():
    texts = ["abcabdca", "cbadbbac", "abdac"]
    result = lcs.solve(texts)
    assert result.length == result.upper_bound == reference.compute_lcs_length(texts)
    for text, positions in zip(texts, result.positions, strict=True):
        assert "".join(text[position] for position in positions) == result.solution
        assert positions == sorted(set(positions))


@pytest.mark.parametrize("refine", [False, True])
def test_narrow_search_reports_a_valid_bound(refine):
    lengths = []
    for seed in range(6):
        texts = reference.to_texts(reference.make_random_strings(seed, 4, 24, 4))
        result = lcs.solve(texts, beam_width=1, refine=refine)
        lengths.append((result.length, reference.compute_lcs_length(texts), result.upper_bound))
        assert result.optimal == (result.length == result.upper_bound)
    assert all(actual <= exact <= bound for actual, exact, bound in lengths)
    assert refine == all(actual == exact for actual, exact, _ in lengths)


def test_solution_has_the_input_type():
    assert lcs.solve([b"AGACT", b"GTAAC", b"GTACT"]).solution == b"GAC"
    sentences = ["the cat sat down", "a cat that sat", "one cat has sat"]
    assert lcs.solve([sentence.split() for sentence in sentences]).solution == ["cat", "sat"]


@pytest.mark.parametrize(
    ("sequences", "options", "cause"),
    [
        ("ACGT", {}, "single string"),
        (RANDOM, {"beam_width": 0}, "beam_width"),
        (RANDOM, {"beam_width": 2.5}, "beam_width"),
        (RANDOM, {"time_limit": float("nan")}, "time_limit"),
        (RANDOM, {"time_limit": 1, "refine": False}, "refine"),
        (RANDOM, {"policy": "missing.msgpack"}, "missing.msgpack"),
    ],
)
def test_invalid_arguments_are_rejected(sequences, options, cause):
    with pytest.raises(InputError, match=cause):
        lcs.solve(sequences, **options)


@pytest.mark.parametrize(("length", "num_letters"), [(400, 300), (33_000, 4)])
def test_large_alphabets_and_long_strings(length, num_letters):
    rng = np.random.default_rng(0)
    hidden = rng.permutation(np.arange(length) % num_letters)
    others = [np.insert(hidden, rng.integers(length, size=20), hidden[:20]) for _ in range(2)]
    assert lcs.solve([*others, hidden], beam_width=8, refine=False).solution == hidden.tolist()


@pytest.mark.parametrize("max_cells", [2**30, 500])
def test_two_strings_are_solved_exactly(max_cells, monkeypatch):
    monkeypatch.setattr(pairs, "_MAX_CELLS", max_cells)
    first, second = reference.to_texts(reference.make_random_strings(1, 2, 900, 4))
    result = lcs.solve([first, second[:700], first])
    assert result.length == reference.compute_pair_lcs_length(first, second[:700])
    assert result.optimal


def test_refinement_improves_on_one_search_deterministically():
    first, second = (lcs.solve(RANDOM, beam_width=1) for _ in range(2))
    assert first.solution == second.solution
    assert first.length > lcs.solve(RANDOM, beam_width=1, refine=False).length
    assert not first.outliers


def test_lns_improves_a_poor_solution():
    codes = reference.make_random_strings(0, 10, 300, 4)
    good = np.array(lcs.solve(codes, refine=False).solution)
    sequence, runner = good[::2], Runner(lcs.LCS, lcs.load_policy(), Clock())
    matcher = SubsequenceMatcher(codes)
    neighborhood = windows.SubstringNeighborhood(matcher, 40, lcs.Shape(16, 256, 4), 64)
    refine = lns.make_refinement(neighborhood, runner)
    for _ in range(12):
        before, sequence = sequence, refine(sequence)
        assert len(sequence) >= len(before)
        assert all(reference.is_subsequence(sequence, string) for string in codes)
    assert len(sequence) >= 0.96 * len(good)


@pytest.mark.parametrize("size", [(10, 40, 20), (2, 4, 20)])
def test_fixed_size_policy_accepts_every_instance_of_its_size(size):
    metadata = policies.describe("paper", 4, size)
    for seed in range(50):
        data = lcs.DOMAIN.encode(reference.make_random_strings(seed, *size))
        fixed_size.check_instance(policies.POLICIES, metadata, data)


def test_handmade_equals_the_graph_policy_with_zero_weights():
    shipped = lcs.load_policy()
    zeroed = Policy(shipped.guide, jax.tree.map(np.zeros_like, shipped.params))
    by_name, by_weights = (
        lcs.solve(RANDOM, policy=policy, beam_width=8, refine=False)
        for policy in ("handmade", zeroed)
    )
    assert by_name.solution == by_weights.solution


def test_related_strings_and_fragments():
    texts, conserved = reference.make_family(0, 12, 800, rate=0.01)
    codes = strings.encode(texts).codes
    columns = alignment.build_consensus(codes, 0, alignment.align_to_reference(codes, 0), quorum=1)
    assert len(columns) >= 0.8 * conserved
    assert lcs.solve(texts).length >= conserved
    fragments = [text[20 * i : len(text) - 200 + 15 * i] for i, text in enumerate(texts)]
    assert lcs.solve(fragments).length >= conserved * (800 - 220 - 200) / 800


@pytest.mark.parametrize("cause", ["short", "reversed", "unrelated"])
@pytest.mark.parametrize("count", [3, 9])
def test_outlier_is_reported_with_its_cause(cause, count):
    texts, _ = reference.make_family(1, count, 400, rate=0.01)
    texts[1] = {
        "short": texts[1][100:250],
        "reversed": texts[1][::-1].translate(str.maketrans("ACGT", "TGCA")),
        "unrelated": reference.to_texts(reference.make_random_strings(0, 1, 420, 4))[0],
    }[cause]
    result = lcs.solve(texts)
    assert [(outlier.index, outlier.cause) for outlier in result.outliers] == [(1, cause)]
    assert result.outliers[0].length_without > 1.2 * result.length


def test_stop_returns_the_incumbent():
    stop, lengths = threading.Event(), []

    def progress(update):
        lengths.append(update.length)
        if update.length:
            stop.set()

    result = lcs.solve(RANDOM, time_limit=10_000, progress=progress, stop=stop)
    assert lengths == sorted(lengths)
    assert result.length == lengths[-1] > 80


def test_consensus_tolerates_a_fragment_from_another_region():
    texts, _ = reference.make_family(0, 20, 800, rate=0.005)
    codes = strings.encode([text[:300] for text in texts] + [texts[0][300:]]).codes
    matches = alignment.align_to_reference(codes, 0)
    strict, majority = (alignment.build_consensus(codes, 0, matches, quorum) for quorum in (1, 0.9))
    assert all(reference.is_subsequence(majority, string) for string in codes)
    assert len(majority) > len(strict) + 10


def test_strings_without_a_common_letter_need_no_search():
    disjoint, overlapping = lcs.solve_many([["AB", "BC", "CA"], ["AB", "BA"]], refine=False)
    assert (disjoint.solution, disjoint.optimal, disjoint.expanded_count) == ("", True, 0)
    assert overlapping.length == 1
