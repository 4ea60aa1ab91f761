import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plbs_jax.backend import batches

pytestmark = pytest.mark.quick

ITEMS = np.arange(1, 131).reshape(65, 2)


@pytest.mark.parametrize("true_indices", [[], [0, 7], [8], [3, 64], range(65)])
def test_a_sparse_map_equals_numpy_within_its_mask(true_indices, primitives):
    mask = np.isin(np.arange(65), true_indices)
    map_sparse = jax.jit(lambda mask: batches.map_sparse(jnp.square, ITEMS, mask, item_bytes=2**20))
    results = np.asarray(map_sparse(mask))
    np.testing.assert_array_equal(results[mask], np.square(ITEMS)[mask])
    assert np.isin(results, np.square(ITEMS)).all()
    is_skipped = primitives == "cpu" and not mask[8:].any()
    assert (results[-1, 0] != ITEMS[-1, 0] ** 2) == is_skipped


@pytest.mark.parametrize("chunk_size", [1, 7, 100])
def test_a_masked_map_equals_numpy_for_any_chunk_size(chunk_size, primitives):
    map_where = jax.jit(lambda mask: batches.map_where(jnp.square, ITEMS, mask, chunk_size))
    for density in 0, 0.3, 1:
        mask = np.random.default_rng(0).random(65) < density
        np.testing.assert_array_equal(map_where(mask), mask[:, None] * np.square(ITEMS))
