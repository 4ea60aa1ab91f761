"""The inputs of the dueling network: what a domain's hooks say of a node, and their scales.

Features may have any unit. Their scales are measured once per instance, on one greedy rollout, so
that a policy does not depend on the units or the magnitudes of its training instances.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax import InputError, search
from plbs_jax.backend import arrays
from plbs_jax.guide import Level
from plbs_jax.items import ActionGroup, Items, Links, Sets
from plbs_jax.problem import Node, Problem, Space

_MAX_ROLLOUT_LENGTH, _SAMPLE_COUNT = 256, 64
_OUTLIER_FACTOR = 10  # Larger multiples of the typical magnitude are clipped when measuring scales.


class Observation(NamedTuple):
    """One node, or with a leading axis, a beam: its item sets, scalars and groups of actions."""

    sets: dict[str, Items]
    state: tuple[jax.Array, ...]
    groups: tuple[ActionGroup, ...]


class Scales(NamedTuple):
    """The typical magnitudes in one instance.

    Attributes:
      score: Of the differences between siblings in the hand-made guide's score.
      state: `[S]` of each state feature.
      state_step: `[S]` of its change in one transition.
      groups: For each action group, `[F]` of each feature.
    """

    score: jax.Array
    state: jax.Array
    state_step: jax.Array
    groups: tuple[jax.Array, ...]


@dataclasses.dataclass(frozen=True)
class Observer:
    """Calls the `Domain` hooks of the same names."""

    problem: Problem
    items: Callable[[Space, Node], Sets]
    links: Callable[[Space], Links]
    state_features: Callable[[Space, Node], Sequence[jax.Array]]
    action_features: Callable[[Space, Node], Sequence[ActionGroup]] | None

    def observe(self, space: Space, node: Node) -> Observation:
        """Describes one node. Numbers become finite floats, and every set gets a mask."""
        sets = {name: _normalize_items(x) for name, x in sorted(self.items(space, node).items())}
        moves = self.problem.moves(space, node)
        if self.action_features:
            groups = self.action_features(space, node)
        else:
            axes = [name for name, items in sets.items() if items.are_actions]
            groups = [ActionGroup((axes[0] if axes else moves.gain.size,), (moves.gain,))]
        shapes = [get_group_shape(group, sets) for group in groups]
        if (action_count := sum(map(math.prod, shapes))) != moves.gain.size:
            raise InputError(
                f"action_features must cover the {moves.gain.size} actions, got {action_count}"
            )
        groups = [
            ActionGroup(
                group.axes, tuple(jnp.broadcast_to(_to_float(x), shape) for x in group.features)
            )
            for group, shape in zip(groups, shapes, strict=True)
        ]
        state = tuple(map(_to_float, self.state_features(space, node)))
        return Observation(sets, state, tuple(groups))

    def measure_scales(self, space: Space, score: Callable[[Level], jax.Array]) -> Scales:
        """Measures the scales on a greedy rollout, given the hand-made guide's `score`."""
        nodes, g, length = self._roll_out(space)
        sample = jnp.arange(_SAMPLE_COUNT) * length // _SAMPLE_COUNT
        beam = search.Beam(arrays.take(nodes, sample), g[sample], jnp.ones(_SAMPLE_COUNT, bool))
        level, _ = search.extend(self.problem, space, beam)
        observation = jax.vmap(self.observe, (None, 0))(space, beam.nodes)
        next_nodes = arrays.take(nodes, jnp.minimum(sample + 1, length - 1))
        next_features = jax.vmap(self.state_features, (None, 0))(space, next_nodes)
        states, next_states = (
            _to_float(jnp.array(x)).reshape(-1, _SAMPLE_COUNT)
            for x in (observation.state, next_features)
        )
        scores = jnp.where(level.valid, score(level), -jnp.inf)
        gaps = jnp.where(level.valid, scores.max(axis=1, keepdims=True) - scores, 0)
        gains = jnp.where(level.valid, level.g - beam.g[:, None], 0)
        group_masks = split_actions(level.valid, observation)
        measure_rows = jax.vmap(measure_scale)
        gap_scale, gain_scale = measure_rows(_to_float(jnp.stack([gaps, gains])))
        state_scales = measure_rows(jnp.concatenate([states, next_states - states]))
        return Scales(
            score=jnp.where(gaps.any(), gap_scale, gain_scale),
            state=state_scales[: len(states)],
            state_step=state_scales[len(states) :],
            groups=tuple(map(_measure_group_scales, observation.groups, group_masks, strict=True)),
        )

    def _roll_out(self, space: Space) -> tuple[Node, jax.Array, jax.Array]:
        """Always takes the highest gain. Returns `[D]` nodes, their values, and how many exist."""

        def take_action(carry: tuple, _: None) -> tuple[tuple, tuple]:
            node, g, is_running = carry
            moves = self.problem.moves(space, node)
            action = jnp.argmax(jnp.where(moves.feasible, moves.gain, -jnp.inf))
            is_running &= moves.feasible.any()
            child = self.problem.extend(space, node, action)
            return (child, g + moves.gain[action], is_running), (node, g, is_running)

        root = jax.tree.map(jnp.asarray, self.problem.root(space))
        length = min(self.problem.depth_limit(space) + 1, _MAX_ROLLOUT_LENGTH)
        carry = root, jnp.float32(0), jnp.bool(True)
        _, (nodes, g, has_children) = lax.scan(take_action, carry, length=length)
        return nodes, g, jnp.maximum(has_children.sum(), 1)


def measure_scale(values: jax.Array) -> jax.Array:
    """Returns the mean magnitude of the nonzero entries, with outliers clipped."""
    magnitude = jnp.abs(values)
    is_nonzero = magnitude > 0
    count = jnp.maximum(is_nonzero.sum(), 1)
    # The mean of 1 / sqrt(x) is insensitive to the largest entries.
    mean_inverse_root = jnp.where(is_nonzero, lax.rsqrt(magnitude), 0).sum() / count
    scale = jnp.minimum(magnitude, _OUTLIER_FACTOR / jnp.square(mean_inverse_root)).sum() / count
    return jnp.where(scale > 0, scale, 1)


def compress(values: jax.Array) -> jax.Array:
    """Nearly the identity up to 1, and bounded by 4, so that outliers cannot dominate a layer."""
    return values / (1 + jnp.abs(values) / 4)


def get_group_shape(group: ActionGroup, sets: Sets) -> tuple[int, ...]:
    """Returns the shape of a group's actions."""
    return tuple(sets[x].mask.shape[-1] if isinstance(x, str) else x for x in group.axes)


def split_actions(values: jax.Array, observation: Observation) -> list[jax.Array]:
    """Splits `[B, A]` values into a `[B, ...]` array for each action group."""
    parts, start = [], 0
    for group in observation.groups:
        shape = get_group_shape(group, observation.sets)
        parts.append(values[:, start : start + math.prod(shape)].reshape(-1, *shape))
        start += math.prod(shape)
    return parts


def _measure_group_scales(group: ActionGroup, valid: jax.Array) -> jax.Array:
    if not group.features:
        return jnp.zeros(0)
    # A group that the rollout never enables still has features, which give their magnitude.
    features = jnp.where(valid | ~valid.any(), jnp.stack(group.features), 0)
    return jax.vmap(measure_scale)(features)


def _to_float(values: Any) -> jax.Array:
    values = jnp.asarray(values)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values.astype(jnp.float32)
    return jnp.where(jnp.abs(values) < 1e30, values, 0).astype(jnp.float32)


def _normalize_items(items: Items) -> Items:
    """Converts numbers to floats, fills in `mask`, and makes `left` the first of the subsets."""
    vectors = jax.tree.leaves(dataclasses.replace(items, elements=()))
    mask = jnp.ones(max(map(jnp.size, vectors)), bool) if items.mask is None else items.mask
    subsets = items.subsets if items.left is None else (items.left, *items.subsets)
    return dataclasses.replace(
        items,
        amounts=tuple(map(_to_float, items.amounts)),
        facts=tuple(map(_to_float, items.facts)),
        constants=tuple(map(_to_float, items.constants)),
        subsets=tuple(_to_float(jnp.logical_and(subset, mask)) for subset in subsets),
        mask=jnp.asarray(mask),
    )
