import jax
import numpy as np
import pytest

from plbs_jax import parallel
from plbs_jax.backend import arrays

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("size", [1, 32, 333, 2000])
def test_counting_equals_numpy(size):
    mask = np.random.default_rng(size).random(size) < min(0.6, 100 / size)
    assert jax.jit(arrays.count)(mask) == mask.sum()
    for index_count in 40, 200:
        indices = jax.jit(arrays.indices_of, static_argnums=1)(mask, index_count)
        assert indices.tolist() == [*np.flatnonzero(mask), *[-1] * index_count][:index_count]


def test_take_equals_indexing():
    x = np.arange(60).reshape(3, 4, 5)
    for index in 2, np.array([[2, 0]]), (np.array([[1], [2]]), np.arange(4)), (1, 2, 3):
        np.testing.assert_array_equal(arrays.take(x, index), x[index])


@pytest.mark.parametrize("rows", [24, 25])
def test_a_masked_mean_of_short_integers_does_not_overflow(rows):
    rng = np.random.default_rng(0)
    x, where = rng.integers(2**15, size=(rows, 5), dtype=np.int16), rng.random(rows) < 0.7
    np.testing.assert_allclose(arrays.masked_mean(x, where), x[where].mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("rows", [3, 40, 300])
def test_a_product_with_a_vector_and_its_gradient_equal_numpy(rows):
    rng = np.random.default_rng(rows)
    x, down, across = rng.normal(size=(2, rows, 50)), rng.random(rows) < 0.5, rng.normal(size=50)
    dot = parallel.jit(arrays.dot)
    for pair in (down, x[0]), (down, x), (x[0], across), (x, across):
        np.testing.assert_allclose(dot(*pair), np.matmul(*pair), atol=1e-4)
    gradient = parallel.jit(jax.grad(lambda across: arrays.dot(x, across).sum()))(across)
    np.testing.assert_allclose(gradient, x.sum(axis=(0, 1)), atol=1e-4)


@pytest.mark.parametrize("tie_quota", [0, 3, 99])
def test_only_the_first_ties_are_listed(tie_quota, primitives):
    mask, is_tie = np.random.default_rng(0).random((2, 70)) < 0.5
    expected = np.setdiff1d(np.flatnonzero(mask), np.flatnonzero(mask & is_tie)[tie_quota:])
    indices = jax.jit(lambda x: arrays.indices_of(x, 25, is_tie, tie_quota))(mask)
    assert indices.tolist() == [*expected, *[-1] * 25][:25]


@pytest.mark.parametrize("shape", [(1, 3), (4, 1), (5, 2, 3)])
def test_stacked_rows_equal_numpy(shape):
    rows = np.float32(np.random.default_rng(0).normal(size=shape))
    np.testing.assert_array_equal(arrays.stack_rows(list(rows)), rows)
