import functools

import jax
import numpy as np
import pytest

from plbs_jax.backend import hashing, top_k

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("width", "size"), [(1, 600), (7, 600), (101, 600), (700, 600), (101, 4003)]
)
def test_top_k_equals_a_stable_sort(width, size, primitives):
    select_top_k = jax.jit(functools.partial(top_k.select_top_k, count=width))
    rng = np.random.default_rng(width)
    for scale in (1e-30, 1, 1e30):
        for digits in (0, 1, 6):
            scores = np.float32(scale * rng.normal(size=size).round(digits)) + np.float32(0)
            scores[rng.integers(size, size=9)] = [np.nan, np.inf, -np.inf] * 3
            valid = rng.random(size) < rng.choice([0, 0.02, 0.3, 1])
            order = np.argsort(-np.where(np.isnan(scores), -np.inf, scores), kind="stable")
            selected = np.asarray(select_top_k(scores, valid))
            assert sorted(selected[selected >= 0]) == sorted(order[valid[order]][:width])
            assert len(selected) == width


@pytest.mark.parametrize("unequal", [False, True])
def test_each_hash_has_one_representative(unequal, primitives):
    rng = np.random.default_rng(0)
    hashes = rng.choice(rng.integers(-(2**31), 2**31, 900, np.int32), 2000)
    valid, g = rng.random(2000) < 0.8, np.float32(rng.integers(3, size=2000) * unequal)
    first_best = {}
    for i in np.argsort(-g, kind="stable"):
        if valid[i]:
            first_best.setdefault(hashes[i], i)
    find_representatives = jax.jit(functools.partial(hashing.find_representatives))
    actual = np.asarray(find_representatives(hashes, valid, g if unequal else None))
    expected = np.array([first_best[hashes[i]] if valid[i] else i for i in range(2000)])
    (unmerged,) = np.nonzero(actual != expected)
    # An accelerator's one round leaves a few duplicates to represent themselves.
    assert actual[unmerged].tolist() == unmerged.tolist()
    assert len(unmerged) <= (0 if primitives == "cpu" else 40)


def test_top_k_maps_over_a_batch():
    scores = np.float32(np.random.default_rng(0).normal(size=(3, 500)))
    selected = jax.vmap(lambda x: top_k.select_top_k(x, x > -9, 40))(scores)
    assert np.sort(selected).tolist() == np.sort(np.argsort(-scores)[:, :40]).tolist()


def test_exactly_the_pareto_front_of_each_hash_represents_itself():
    rng = np.random.default_rng(0)
    hashes = rng.choice(rng.integers(-(2**31), 2**31, 40, np.int32), 500)
    g, resource = np.float32(rng.integers(6, size=500)), rng.integers(4, size=(500, 2))
    points = np.column_stack([g, resource])
    representatives = jax.jit(hashing.find_representatives)(hashes, g >= 0, g, [resource])
    representatives = np.asarray(representatives)
    assert (hashes[representatives] == hashes).all()
    assert (points[representatives] >= points).all()
    dominates = (hashes[:, None] == hashes) & (points[:, None] >= points).all(axis=2)
    is_dominated = (dominates & ~dominates.T).any(axis=0)
    expected = {(h, *p) for h, p in zip(hashes[~is_dominated], points[~is_dominated], strict=True)}
    survivors = [(hashes[i], *points[i]) for i in np.unique(representatives)]
    assert sorted(survivors) == sorted(expected)


def test_every_representative_dominates_and_most_dominated_nodes_are_merged(primitives):
    rng = np.random.default_rng(0)
    hashes = rng.choice(rng.integers(-(2**31), 2**31, 100, np.int32), 500)
    g, resource = np.float32(rng.random(500)), rng.random(500).astype(np.float32)
    actual = np.asarray(hashing.find_representatives(hashes, g >= 0, g, [resource]))
    dominates = (hashes[:, None] == hashes) & (g[:, None] >= g) & (resource[:, None] >= resource)
    assert dominates[actual, np.arange(500)].all()
    assert (actual != np.arange(500)).sum() > 0.8 * (dominates.sum(axis=0) > 1).sum()
