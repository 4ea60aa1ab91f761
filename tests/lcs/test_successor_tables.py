"""The CPU and the accelerator version of each table, against one NumPy reference."""

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from scipy.special import logsumexp

from plbs_jax import lcs, search
from plbs_jax.backend import devices, scans
from plbs_jax.lcs.propagation import propagate_along_successors

WEIGHTS = np.array([0.5, 0.3, 0.2, 0], np.float32)
INVERSE_TEMPERATURES = np.array([0.1, 1.2, 2.0, 0.5], np.float32)
# The last letter is rare in one string, so its successor is far behind the others.
STRINGS = [
    *reference.make_random_strings(0, 1, 150, 3),
    *reference.make_random_strings(1, 1, 37, 3),
    np.r_[np.arange(140) % 2, 2],
]
PADDED = lcs.pad(STRINGS, lcs.Shape(4, 150, 4))


@pytest.fixture(params=[True, False], ids=["cpu", "accelerator"])
def device(request, monkeypatch):
    monkeypatch.setattr(devices, "is_cpu", lambda: request.param)


def find_successors(string, remaining):
    children = [reference.child([string], (remaining,), letter) for letter in range(4)]
    return [child[0] if child else -1 for child in children]


def compute_expected_lengths(string, weights, inverse_temperature):
    lengths = []
    for remaining in range(len(string) + 1):
        successors = [lengths[i] if i >= 0 else -1 for i in find_successors(string, remaining)]
        soft_maximum = logsumexp(inverse_temperature * np.float64(successors), b=weights)
        lengths.append(1 + soft_maximum / inverse_temperature)
    return lengths


@pytest.mark.usefixtures("device")
def test_successors_match_the_reference():
    table = jax.jit(lambda x: lcs.LCS.prepare(x).successors)(PADDED)
    for index, string in enumerate(STRINGS):
        expected = [find_successors(string, remaining) for remaining in range(len(string) + 1)]
        np.testing.assert_array_equal(table[index, : len(string) + 1], expected)
    assert not table[3, 0].any()


@pytest.mark.usefixtures("device")
def test_expected_lengths_and_their_gradient_match_the_recurrence():
    def propagate(inverse_temperatures):
        lengths = propagate_along_successors(PADDED, jnp.asarray(WEIGHTS), inverse_temperatures)
        return lengths[PADDED.lengths, jnp.arange(4)].sum(), lengths

    gradient, lengths = jax.jit(jax.grad(propagate, has_aux=True))(INVERSE_TEMPERATURES)
    assert np.isfinite(lengths).all()
    for index, string in enumerate(STRINGS):
        below, expected, above = (
            compute_expected_lengths(string, WEIGHTS, float(INVERSE_TEMPERATURES[index]) + step)
            for step in (-1e-3, 0, 1e-3)
        )
        np.testing.assert_allclose(lengths[: len(string) + 1, index], expected, atol=1e-3)
        assert gradient[index] == pytest.approx((above[-1] - below[-1]) / 2e-3, abs=0.02)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("reverse", [False, True])
def test_decayed_sums_match_the_reference(reverse):
    rows = np.float32(np.random.default_rng(0).normal(size=(20, 3)))
    rows[17:] = 0
    decay = np.float32([0, 0.5, 0.9])
    distances = np.subtract.outer(np.arange(20), np.arange(20))[..., None] * (-1 if reverse else 1)
    expected = ((distances >= 0) * decay ** np.abs(distances) * rows).sum(axis=1)
    actual = jax.jit(lambda x: scans.accumulate_with_decay(x, decay, jnp.int32(17), reverse))(rows)
    np.testing.assert_allclose(actual[:17], expected[:17], atol=1e-5)


def test_accelerator_tables_never_loop_over_the_positions(monkeypatch):
    """Counts the primitives that run, with a loop's body counted once per iteration."""
    monkeypatch.setattr(devices, "is_cpu", lambda: False)
    # This is the one loop with a dynamic bound that can depend linearly on the length.
    monkeypatch.setattr(
        "plbs_jax.backend.arrays.scan_prefix",
        lambda step, carry, rows, *_: jax.lax.scan(step, carry, rows)[1],
    )
    policy = lcs.load_policy()

    def count_primitives(jaxpr):
        count = 0
        for equation in jaxpr.eqns:
            bodies = jax.extend.core.jaxprs_in_params(equation.params)
            count += 1 + equation.params.get("length", 1) * sum(map(count_primitives, bodies))
        return count

    def prepare(instance):
        return search.prepare(lcs.LCS, policy.guide, policy.params, instance).tables

    short, long = (
        jax.make_jaxpr(prepare)(lcs.pad(STRINGS, lcs.Shape(4, length, 4))) for length in (256, 4096)
    )
    assert count_primitives(long.jaxpr) < 1.5 * count_primitives(short.jaxpr)
    assert str(long).count("while[") == 1  # The loop over the letters of a k-mer.
