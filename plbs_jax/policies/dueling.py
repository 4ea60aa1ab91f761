"""The dueling network: a value for each parent, and an advantage for each of its actions.

    score = weight · (hand-made score / its scale) − value(parent) + advantage(parent, action)

One hidden layer runs for each parent and item. It sees the item's embedding, the state variables
through the encoder's kernels, and the features of the item's actions. The sum over the items gives
the value, and each item gives the advantage of its own actions. No child is materialised, and no
weight depends on the number of items. Both heads start at zero, so the untrained network ranks
as the hand-made guide does. The decomposition follows Wang et al. (2016).
"""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays, devices
from plbs_jax.guide import Guide, Level, Params, Tables
from plbs_jax.items import ActionGroup
from plbs_jax.policies.encoder import Encoder, Encoding
from plbs_jax.policies.networks import Dense
from plbs_jax.policies.observation import Observation, Observer, Scales, compress, split_actions
from plbs_jax.problem import Space

_HEAD_SIZE = 32
_OUTPUT_GAIN = 4.0  # Lets the heads overrule the hand-made guide after few optimiser steps.
_MAX_LINEAR_GAP = 1e3  # A larger gap to the best hand-made score, such as a penalty, is compressed.


class DuelingTables(NamedTuple):
    """What the guide computes once per instance."""

    space: Space
    handmade: Tables
    scales: Scales
    encoding: Encoding


@dataclasses.dataclass(frozen=True)
class DuelingGuide(Guide):
    """Runs `Encoder` once per instance, and `Scorer` once per level."""

    observer: Observer
    handmade: Guide
    hidden_size: int

    @property
    def materializes_children(self) -> bool:  # type: ignore[override]
        return self.handmade.materializes_children

    @property
    def needs_deduplication(self) -> bool:
        return False

    @property
    def child_activation_bytes(self) -> int:
        return 24 * self.hidden_size

    def init(self, key: jax.Array, space: Space, level: Level) -> Params:
        def init_modules() -> Params:
            encoder = Encoder(self.hidden_size).init(key, *self._get_encoder_inputs(space))
            inputs = self._get_scorer_inputs(self.prepare({"encoder": encoder}, space), level)
            return {"encoder": encoder, "scorer": Scorer(self.hidden_size).init(key, *inputs)}

        return _sample_weights(key, jax.eval_shape(init_modules))

    def prepare(self, params: Params, space: Space) -> DuelingTables:
        handmade = self.handmade.prepare({}, space)
        scales = self.observer.measure_scales(space, lambda x: self.handmade.score({}, handmade, x))
        encoding: Any = Encoder(self.hidden_size).apply(
            params["encoder"], *self._get_encoder_inputs(space)
        )
        return DuelingTables(space, handmade, scales, encoding)

    def score(self, params: Params, tables: DuelingTables, level: Level) -> jax.Array:
        inputs = self._get_scorer_inputs(tables, level)
        return Scorer(self.hidden_size).apply(params["scorer"], *inputs)  # type: ignore[return-value]

    def _get_encoder_inputs(self, space: Space) -> tuple:
        root = jax.tree.map(jnp.asarray, self.observer.problem.root(space))
        return self.observer.observe(space, root).sets, self.observer.links(space)

    def _get_scorer_inputs(self, tables: DuelingTables, level: Level) -> tuple:
        observation = jax.vmap(self.observer.observe, (None, 0))(tables.space, level.parents)
        handmade_scores = self.handmade.score({}, tables.handmade, level)
        return tables.encoding, tables.scales, observation, level, handmade_scores


class Scorer(nn.Module):
    """Scores a level. Activations are `[feature, parent, item]`, so a layer is one matmul."""

    hidden_size: int

    @nn.compact
    def __call__(
        self,
        encoding: Encoding,
        scales: Scales,
        observation: Observation,
        level: Level,
        handmade_scores: jax.Array,
    ) -> jax.Array:
        def average(values: jax.Array) -> jax.Array:
            return arrays.masked_mean(values, level.beam_mask)

        handmade, parent_handmade = _normalize_scores(handmade_scores, level.valid, scales.score)
        summary, relative_state = _summarize_state(observation, scales, level.beam_mask)
        # Within a parent, the hand-made score tells how an action compares with the best one.
        regret = jnp.where(level.valid, _soft_sign(parent_handmade[:, None] - handmade), -1)
        action_columns = [
            [
                *map(_soft_sign, map(jnp.divide, group.features, group_scales, strict=True)),
                group_regret,
            ]
            for group, group_scales, group_regret in zip(
                observation.groups, scales.groups, split_actions(regret, observation), strict=True
            )
        ]

        item_states = {}
        for name, items in observation.sets.items():
            columns = _make_item_columns(name, observation, encoding, level.beam_mask)
            for group, group_columns in zip(observation.groups, action_columns, strict=True):
                columns += group_columns if group.axes == (name,) else []
            hidden = self._apply_layer(columns, summary) + encoding.embeddings[name][:, None]
            is_active = items.mask if items.left is None else items.mask & items.left
            # Without the barrier, XLA would recompute the layer for each of its two uses.
            item_states[name] = devices.stop_fusion(jnp.where(is_active, nn.relu(hidden), 0))
        action_states = [
            self._embed_actions(group, columns, item_states, summary)
            for group, columns in zip(observation.groups, action_columns, strict=True)
        ]

        sums = {name: hidden.sum(axis=-1).T for name, hidden in item_states.items()}
        means = [average(sums[name]) / _count_items(observation, name) for name in sums]
        context = jnp.concatenate([average(summary), *means])
        # Relative to the beam's mean, a sum has the same magnitude for every number of items.
        parent = jnp.hstack([*((x - average(x)) / 4 for x in sums.values()), relative_state])

        group_count, parent_size = len(action_states), parent.shape[1]
        output_sizes = [parent_size, group_count * self.hidden_size, group_count, 1]
        weights = Dense(sum(output_sizes), name="weight_head")(
            nn.tanh(Dense(_HEAD_SIZE)(context)) / 2
        )
        value_weights, advantage_weights, biases, log_weight = lax.split(weights, output_sizes)
        value_hidden = nn.relu(Dense(_HEAD_SIZE)(parent) + Dense(_HEAD_SIZE)(context))
        value = arrays.dot(parent, value_weights) + Dense(1, name="value_head")(value_hidden)[:, 0]
        advantages = [
            (jnp.tensordot(group_weights, hidden, 1) + bias).reshape(len(value), -1)
            for group_weights, hidden, bias in zip(
                advantage_weights.reshape(group_count, -1), action_states, biases, strict=True
            )
        ]
        learned = _OUTPUT_GAIN * (jnp.hstack(advantages) - value[:, None])
        return 2 * jnp.exp(2 * log_weight) * handmade + learned

    def _apply_layer(self, columns: list[jax.Array], summary: jax.Array) -> jax.Array:
        """Returns `[H, B, ...]` pre-activations of `[B, ...]` columns and a `[B, S]` summary."""
        inputs = jnp.stack(columns)
        bias = Dense(self.hidden_size)(summary).T
        return _ItemLayer(self.hidden_size)(inputs) + jnp.expand_dims(bias, range(2, inputs.ndim))

    def _embed_actions(
        self,
        group: ActionGroup,
        columns: list[jax.Array],
        item_states: dict[str, jax.Array],
        summary: jax.Array,
    ) -> jax.Array:
        """Returns `[H, B, ...]` the hidden state of each action of a group."""
        if len(group.axes) == 1 and isinstance(group.axes[0], str):
            return item_states[group.axes[0]]
        shape, hidden = columns[0].shape, jnp.float32(0)
        for axis, name in enumerate(group.axes, 1):
            if isinstance(name, str):
                other_axes = [i + 1 for i in range(1, len(shape)) if i != axis]
                hidden += jnp.expand_dims(
                    _ItemLayer(self.hidden_size)(item_states[name]), other_axes
                )
            else:
                index = lax.broadcasted_iota(jnp.float32, shape, axis)
                columns = [*columns, index / max(name - 1, 1), jnp.minimum(index, 1)]
        pooled = [summary, *(x.mean(axis=-1).T for x in item_states.values())]
        return nn.relu(hidden + self._apply_layer(columns, jnp.hstack(pooled)))


class _ItemLayer(nn.Module):
    """A linear layer without bias, over the leading axis."""

    output_size: int

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.zeros, (len(inputs), self.output_size))
        return jnp.tensordot(kernel.T, inputs, 1, precision="highest")


def _sample_weights(key: jax.Array, shapes: Params) -> Params:
    """Samples LeCun-normal kernels, with zeros for the biases and the heads. Consumes `key`.

    One draw for all layers compiles several seconds faster than Flax's draw for each.
    """
    leaves, structure = jax.tree.flatten_with_path(shapes)
    sizes = [leaf.size for _, leaf in leaves]
    samples = lax.split(lax.optimization_barrier(jax.random.normal(key, (sum(sizes),))), sizes)
    weights = []
    for (path, leaf), sample in zip(leaves, samples, strict=True):
        is_zero = leaf.ndim == 1 or path[-2].key.endswith("_head")
        weights.append(
            jnp.zeros(leaf.shape) if is_zero else sample.reshape(leaf.shape) / leaf.shape[0] ** 0.5
        )
    return jax.tree.unflatten(structure, weights)


def _soft_sign(values: jax.Array) -> jax.Array:
    return values / (1 + jnp.abs(values))


def _count_items(observation: Observation, name: str) -> jax.Array:
    return jnp.maximum(observation.sets[name].mask[0].sum(), 1)


def _normalize_scores(
    scores: jax.Array, valid: jax.Array, scale: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns `[B, A]` scores relative to the level's best, and `[B]` the best of each parent."""
    scores = jnp.where(valid & (scores > -1e30), jnp.minimum(scores, 1e30), -1e30)
    parent_scores = scores.max(axis=1)

    def normalize(values: jax.Array) -> jax.Array:
        gap = jnp.minimum((parent_scores.max() - values) / scale, 1e30)
        return -jnp.where(gap < _MAX_LINEAR_GAP, gap, jnp.sqrt(_MAX_LINEAR_GAP * gap))

    return jnp.where(valid, normalize(scores), 0), normalize(parent_scores)


def _summarize_state(
    observation: Observation, scales: Scales, beam_mask: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns `[B, S]` scalars of each parent, and its state features relative to the beam."""
    state = jnp.reshape(jnp.array(observation.state), (-1, beam_mask.size)).T
    state = jnp.where(beam_mask[:, None], state, 0)
    columns = [jnp.ones((beam_mask.size, 1)), compress(state / scales.state)]
    for name, items in observation.sets.items():
        columns += [fact[:, None] for fact in items.facts if fact.ndim == 1]
        count = _count_items(observation, name)
        for subset in items.subsets:
            size = subset.sum(axis=1, keepdims=True)
            columns += [2 * size / count - 1, 2 / (1 + jnp.minimum(size, count - size))]
    relative_state = (state - arrays.masked_mean(state, beam_mask)) / scales.state_step
    return jnp.hstack(columns), jnp.clip(relative_state, -100, 100) / 2


def _make_item_columns(
    name: str, observation: Observation, encoding: Encoding, beam_mask: jax.Array
) -> list[jax.Array]:
    """Returns the `[B, K]` inputs of one set's items, apart from the features of their actions."""
    items = observation.sets[name]
    index = jnp.arange(items.mask.shape[1])
    columns = [*items.subsets, *(fact for fact in items.facts if fact.ndim == 2)]
    columns += [jnp.float32(index == element[:, None]) for element in items.elements]
    for amount in items.amounts:
        deviation = amount - arrays.masked_mean(amount, beam_mask)
        columns += [_soft_sign(amount), jnp.clip(deviation, -20, 20)]
    for (source, target), kernels in sorted(encoding.kernels.items()):
        if target != name:
            continue
        subsets, elements = observation.sets[source].subsets, observation.sets[source].elements
        for subset, subset_kernels in zip(subsets, kernels, strict=False):
            weights = subset * (4 / _count_items(observation, source))
            columns += [arrays.dot(weights, kernel) for kernel in subset_kernels]
        for element, element_kernels in zip(elements, kernels[len(subsets) :], strict=True):
            row = jnp.clip(element, 0, kernels.shape[2] - 1)
            columns += [arrays.take(kernel, row) for kernel in element_kernels]
    return columns or [jnp.float32(items.mask)]
