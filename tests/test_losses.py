"""One battery for all losses, against a plain-Python reading of their formulas."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plbs_jax import InputError, losses

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

LOSSES = {**losses.BY_NAME, "ub+1": functools.partial(losses.upper_bound, margin=1.0)}
every_loss = pytest.mark.parametrize("name", LOSSES)
SIZE, WIDTH = 8, 3


def compute_reference_loss(name, s, c, width):
    """The loss of one level without padding, by sorting."""
    if not s or (name in ("pl", "ml", "cml", "ub", "ub+1", "cmb") and len(s) <= width):
        return 0.0
    nodes = range(len(s))
    by_score = sorted(nodes, key=lambda i: (-s[i], c[i]))
    by_target = sorted(nodes, key=lambda i: (-c[i], -s[i]))
    top, last = by_target[0], by_score[:width][-1]
    outside = sorted(by_target[1:], key=lambda i: (-c[i], s[i]))[width - 1 :]

    def log_sum_exp(among):
        return math.log(sum(math.exp(s[i]) for i in among))

    def upper_bound(margin):
        return max([0, *((c[top] - c[j]) * (s[j] - s[top] + margin) for j in outside)])

    return {
        "pf": max(0, s[by_score[0]] - s[top]),
        "pl": max(0, s[last] - s[top]),
        "ml": max(0, 1 + s[last] - s[top]),
        "cml": (c[top] - c[last]) * max(0, 1 + s[last] - s[top]),
        "ub": upper_bound(0),
        "ub+1": upper_bound(1),
        "lln": log_sum_exp(nodes) - s[top],
        "llb": log_sum_exp({top, *by_score[:width]}) - s[top],
        "cmb": sum(
            max(0, c[i] - c[last]) * max(0, 1 + s[last] - s[i]) for i in by_target[: width - 1]
        ),
        "lbest": log_sum_exp(nodes) - log_sum_exp(i for i in nodes if c[i] == c[top]),
        "mse": sum((s[i] - c[i]) ** 2 for i in nodes) / len(s),
    }[name]


def compute_reference_losses(name, scores, targets, valid, width=WIDTH):
    levels = zip(scores, targets, valid, strict=True)
    return np.array(
        [compute_reference_loss(name, s[v].tolist(), c[v].tolist(), width) for s, c, v in levels]
    )


def make_random_levels(*, tied_scores=True):
    """Levels with many ties, from empty to full."""
    rng = np.random.default_rng(0)
    shape = (300, SIZE)
    scores = rng.integers(-2, 3, shape) / 2 if tied_scores else rng.normal(size=shape)
    valid = rng.random(shape) < np.linspace(0, 1.5, shape[0])[:, None]
    return scores, rng.integers(-1, 3, shape).astype(float), valid


@functools.cache
def compute_values_and_gradients(name):
    def level_loss(scores, targets, valid):
        return LOSSES[name](scores, targets, beam_width=WIDTH, where=valid)

    return jax.jit(jax.vmap(jax.value_and_grad(level_loss, argnums=(0, 1))))


@every_loss
@pytest.mark.parametrize("width", [1, WIDTH, SIZE + 1])
def test_values_equal_the_plain_formula(name, width):
    scores, targets, valid = make_random_levels()
    loss = jax.jit(functools.partial(LOSSES[name], beam_width=width, reduce_fn=None))
    expected = compute_reference_losses(name, scores, targets, valid, width)
    np.testing.assert_allclose(loss(scores, targets, where=valid), expected, atol=1e-5)


@every_loss
def test_gradients_equal_finite_differences_and_skip_the_targets(name):
    scores, targets, valid = make_random_levels(tied_scores=False)
    values, (by_scores, by_targets) = compute_values_and_gradients(name)(scores, targets, valid)
    expected = compute_reference_losses(name, scores, targets, valid)
    nudged = [
        compute_reference_losses(name, scores + step, targets, valid)
        for step in 1e-7 * np.eye(SIZE)
    ]
    np.testing.assert_allclose(values, expected, atol=1e-5)
    np.testing.assert_allclose(by_scores, (nudged - expected).T / 1e-7, atol=1e-4)
    assert not by_targets.any()


@every_loss
def test_node_order_changes_nothing(name):
    levels = make_random_levels()
    order = np.random.default_rng(1).permutation(SIZE)
    values, (gradients, _) = compute_values_and_gradients(name)(*levels)
    new_values, (new_gradients, _) = compute_values_and_gradients(name)(
        *(x[:, order] for x in levels)
    )
    np.testing.assert_allclose(new_values, values, atol=1e-5)
    np.testing.assert_allclose(new_gradients, gradients[:, order], atol=1e-5)


@every_loss
@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
def test_padding_never_leaks(name, junk):
    scores, targets, valid = make_random_levels()
    values, (gradients, _) = compute_values_and_gradients(name)(scores, targets, valid)
    padded = (np.where(valid, x, junk) for x in (scores, targets))
    new_values, (new_gradients, _) = compute_values_and_gradients(name)(*padded, valid)
    np.testing.assert_array_equal(new_values, values)
    np.testing.assert_array_equal(new_gradients, gradients)
    assert np.isfinite(gradients).all()
    assert not gradients[~valid].any()
    assert not valid[0].any()
    assert values[0] == 0


@every_loss
def test_extreme_scores_stay_finite(name):
    scores, targets, valid = make_random_levels()
    values, (gradients, _) = compute_values_and_gradients(name)(scores * 1e15, targets, valid)
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()


@every_loss
def test_a_real_nodes_nan_is_not_hidden(name):
    scores, targets, valid = make_random_levels()
    scores[:, 0] = np.nan
    values, _ = compute_values_and_gradients(name)(scores, targets, valid)
    np.testing.assert_array_equal(np.isnan(values), valid[:, 0])


@every_loss
def test_reductions_over_batch_axes(name):
    scores, targets, valid = levels = make_random_levels()
    expected = compute_reference_losses(name, *levels)

    @jax.jit
    def reductions(scores, targets, valid):
        loss = functools.partial(LOSSES[name], scores, targets, beam_width=WIDTH)
        return [loss(where=valid, reduce_fn=fn) for fn in (None, jnp.mean, jnp.sum)], loss()

    (each, mean, total), unmasked = reductions(*(x.reshape(3, 100, SIZE) for x in levels))
    np.testing.assert_allclose(each, expected.reshape(3, 100), atol=1e-5)
    assert mean == pytest.approx(expected[valid.any(-1)].mean(), rel=1e-5)
    assert total == pytest.approx(expected.sum(), rel=1e-5)
    everywhere = compute_reference_losses(name, scores, targets, np.ones_like(valid))
    assert unmasked == pytest.approx(everywhere.mean(), rel=1e-5)


@every_loss
def test_no_level_is_sorted(name):
    loss = functools.partial(LOSSES[name], beam_width=50)
    scores, targets = jnp.zeros((2, 3, 1000), jnp.bfloat16), jnp.zeros((2, 3, 1000), jnp.int32)
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(jax.grad(loss)).lower(*jax.device_get((scores, targets)))
    assert " sort(" not in lowered.compile().as_text()


def test_weighted_sum():
    scores, targets, valid = levels = make_random_levels()
    loss = losses.weighted_sum((2.0, losses.margin_last), (0.5, losses.log_loss_best))
    expected = 2 * compute_reference_losses("ml", *levels) + 0.5 * compute_reference_losses(
        "lbest", *levels
    )
    mean = jax.jit(functools.partial(loss, beam_width=WIDTH))(scores, targets, where=valid)
    assert mean == pytest.approx(expected[valid.any(-1)].mean(), rel=1e-5)


def test_mistakes_are_refused():
    with pytest.raises(InputError, match="beam_width"):
        losses.margin_last([1.0], [1.0], beam_width=0)
    with pytest.raises(InputError, match="shape"):
        losses.margin_last([[1.0], [2.0]], [1.0, 2.0], beam_width=1)
    with pytest.raises(InputError, match="at least one"):
        losses.weighted_sum()


@pytest.mark.parametrize("name", ["pf", "pl", "ub"])
def test_equal_scores_move_towards_the_best_node(name):
    gradient = jax.grad(losses.BY_NAME[name])(np.zeros(5), np.array([1, 4, 2, 0, 3]), beam_width=2)
    assert gradient.argmin() == 1
    assert gradient.min() < 0


@pytest.mark.parametrize("loss", losses.MARGIN_LOSSES, ids=lambda loss: loss.__name__)
def test_a_scale_free_loss_cannot_be_lowered_by_scaling(loss):
    scores, targets = np.random.default_rng(0).normal(size=(2, 4, 12)).astype(np.float32)
    where = np.arange(12) < np.array([12, 9, 1, 0])[:, None]

    def scaled(loss, factor):
        return loss(factor * scores, targets, beam_width=3, where=where)

    free = losses.scale_free(loss)
    assert not np.isclose(scaled(loss, 1.0), scaled(loss, 0.01))
    assert np.isclose(scaled(free, 1.0), scaled(free, 0.01), rtol=1e-3)
    assert np.isfinite(jax.grad(lambda factor: scaled(free, factor))(0.0))
