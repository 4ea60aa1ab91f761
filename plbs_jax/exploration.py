"""Exploration in self-play: the search ranks by a mixture of the guide's scores and Gumbel noise.

A policy is trained on the paths that it finds itself, so a random network that prefers poor nodes
reinforces that preference. Among uniformly sampled nodes, the best path has no such bias. Only the
ranking is perturbed: the values in a beam stay exact, and the loss sees the guide's own scores.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax import labels, losses
from plbs_jax.backend import arrays, hashing
from plbs_jax.guide import Guide, Level, Params, Tables
from plbs_jax.search import Context

_UNIFORM_FRACTION = 0.3  # Of the schedule, in which the scores are ignored.
_SAMPLED_BEAM_WIDTHS = 2
_FINAL_INVERSE_TEMPERATURE = 4.0  # At the end of the schedule, after which there is no noise.


def compute_inverse_temperature(progress: jax.Array | float) -> jax.Array:
    """Returns the weight of the scores once the fraction `progress` of the schedule has passed.

    >>> print(*(compute_inverse_temperature(progress).round(2) for progress in (0.3, 0.65, 1.0)))
    0.0 1.0 inf
    """
    ramp = _compute_ramp(progress)
    return jnp.where(progress < 1, _FINAL_INVERSE_TEMPERATURE * jnp.square(ramp), jnp.inf)


def compute_tail_bias(progress: jax.Array | float) -> jax.Array:
    """Returns the `tail_bias` of the labeller: a reverse curriculum, from the last levels to all.

    Under noise, earlier levels have random labels, which can teach a reversed ranking.

    >>> print(*(compute_tail_bias(progress).round(2) for progress in (0.3, 0.65, 1.0)))
    1.0 0.5 0.0
    """
    return 1 - _compute_ramp(progress)


def add_warmup(loss: losses.Loss, progress: jax.Array | float) -> losses.Loss:
    """Returns `log_loss_neighbors` while the search ignores the scores, and `loss` afterwards.

    `perceptron_last` needs this. Ties at the beam's cutoff satisfy it, whatever the ranking.
    """
    weight = jnp.float32(progress < _UNIFORM_FRACTION)
    return losses.weighted_sum((weight, losses.log_loss_neighbors), (1 - weight, loss))


def subsample_labels(
    key: jax.Array, examples: labels.Examples, beam_width: int, progress: jax.Array | float
) -> labels.Examples:
    """Keeps the labels of each level's best nodes, and of about `2 β` others. Consumes `key`.

    The best node of a noisy search is seldom among the `β` best scores of a large level. A margin
    loss would then lower those scores, until the ranking is arbitrary. In the sample, `last` is the
    median. Once the schedule is complete, all labels are kept.
    """
    mask, level_axes = examples.label_mask, (-2, -1)
    best_target = examples.targets.max(level_axes, keepdims=True, where=mask, initial=-jnp.inf)
    probability = _SAMPLED_BEAM_WIDTHS * beam_width / mask.sum(level_axes, keepdims=True)
    is_kept = jax.random.bernoulli(key, probability, mask.shape) | (examples.targets == best_target)
    return dataclasses.replace(examples, label_mask=mask & (is_kept | (progress >= 1)))


def postpone_bootstrapping[Labeller](labeller: Labeller, progress: jax.Array | float) -> Labeller:
    """Lets nested searches run to their end until the schedule is complete.

    Bootstrapped targets confirm whichever ranking the network has, even a reversed one.
    """
    if isinstance(labeller, labels.NestedSearch):
        return dataclasses.replace(labeller, runs_to_end=progress < 1)
    return labeller


def perturb_scores(
    key: jax.Array, scores: jax.Array, valid: jax.Array, inverse_temperature: jax.Array | float
) -> jax.Array:
    """Returns `inverse_temperature * z + Gumbel noise`, for the standardized `scores` z.

    The top k are a sample without replacement from `softmax(inverse_temperature * z)`.
    `scores` and `valid` have one shape. Consumes `key`.
    """
    mask = valid.ravel() & jnp.isfinite(scores.ravel())
    offsets = scores.ravel() - arrays.masked_mean(jnp.where(mask, scores.ravel(), 0), mask)
    offsets = jnp.where(mask, offsets, 0)
    standardized = offsets * lax.rsqrt(arrays.masked_mean(jnp.square(offsets), mask) + 1e-20)
    perturbed = inverse_temperature * standardized + jax.random.gumbel(key, mask.shape)
    return jnp.where(mask.reshape(scores.shape), perturbed.reshape(scores.shape), scores)


def add_exploration(
    context: Context, inverse_temperature: jax.Array | float, key: jax.Array
) -> Context:
    """Returns a context whose searches rank by `perturb_scores`. Consumes `key`.

    With an infinite `inverse_temperature` they rank by the guide's own scores.
    """
    tables = _ExplorationTables(context.tables, jnp.float32(inverse_temperature), key)
    return dataclasses.replace(context, guide=_ExploringGuide(context.guide), tables=tables)


def _compute_ramp(progress: jax.Array | float) -> jax.Array:
    return jnp.clip((progress - _UNIFORM_FRACTION) / (1 - _UNIFORM_FRACTION), 0, 1)


class _ExplorationTables(NamedTuple):
    guide_tables: Tables
    inverse_temperature: jax.Array
    key: jax.Array


@dataclasses.dataclass(frozen=True)
class _ExploringGuide(Guide):
    guide: Guide

    def score(self, params: Params, tables: _ExplorationTables, level: Level) -> jax.Array:
        scores = jnp.float32(self.guide.score(params, tables.guide_tables, level))

        def perturb() -> jax.Array:
            # A guide is stateless, so the level's first parent selects the noise of the level.
            level_hash = hashing.hash_state(arrays.take((level.parents, level.g[:, 0]), 0))
            key = jax.random.fold_in(tables.key, level_hash)
            return perturb_scores(key, scores, level.valid, tables.inverse_temperature)

        return lax.cond(jnp.isinf(tables.inverse_temperature), lambda: scores, perturb)
