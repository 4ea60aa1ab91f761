import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plbs_jax.backend import devices
from plbs_jax.backend.rows import fold_rows

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize("columns", [1, 24])
def test_cpu_and_accelerator_folds_match_numpy(monkeypatch, is_cpu, columns):
    monkeypatch.setattr(devices, "is_cpu", lambda: is_cpu)
    rng = np.random.default_rng(0)
    table, node = rng.integers(-9, 9, (columns, 7, 3), np.int32), rng.integers(7, size=24)
    weights = np.int32(rng.integers(1, 5, 24) * (np.arange(24) < 11))
    terms = weights[:, None] * table[np.arange(24) % columns, node]

    @jax.jit
    def fold(node):
        arguments = jnp.zeros(3, jnp.int32), jnp.int32(11), table, node, weights
        return fold_rows(lambda total, row, w: total + w * row, *arguments)

    np.testing.assert_array_equal(fold(node), terms.sum(axis=0))
    assert ("stablehlo.while" in fold.lower(node).as_text()) == is_cpu
