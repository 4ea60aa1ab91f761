"""Hashing states, and grouping the nodes of a level by hash."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from plbs_jax.backend import arrays, devices

# Each round settles one more node of each Pareto front. Unsettled nodes are kept, which is safe.
_MAX_DOMINANCE_ROUNDS, _UNROLLED_DOMINANCE_ROUNDS = 16, 2


def get_random_words(count: int, seed: int = 0) -> np.ndarray:
    """Returns `count` fixed pseudo-random int32 values, for the salts or multipliers of a hash."""
    return np.random.default_rng(seed).integers(2**31, size=count, dtype=np.int32)


def hash_state(state: Any) -> jax.Array:
    """Returns an int32 hash of one pytree of arrays."""
    total = jnp.int32(0)
    # Concatenating the leaves would prevent vectorisation.
    for leaf_index, leaf in enumerate(jax.tree.leaves(state)):
        salt = get_random_words(leaf.size, seed=leaf_index)
        if leaf.dtype == jnp.bool:
            total += jnp.where(leaf.ravel(), salt, 0).sum()
        else:
            total += arrays.mix_bits(_to_words(leaf).ravel() + salt).sum()
    return total


def _to_words(values: jax.Array) -> jax.Array:
    if jnp.issubdtype(values.dtype, jnp.floating):
        return lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    return values.astype(jnp.int32)


def find_representatives(
    hashes: jax.Array, valid: jax.Array, g: jax.Array | None, resources: Sequence[jax.Array] = ()
) -> jax.Array:
    """Returns, for each node, the index of a node with the same hash that dominates it.

    Without resources, that is the first of the nodes with the highest `g`. In each round, the best
    unsettled node claims each slot of a hash table, and settles the nodes that it dominates.

    A CPU repeats until all nodes are settled. An accelerator runs a fixed number of rounds, so a
    few duplicates, whose slot another hash has claimed, represent themselves.

    Args:
      hashes: `[N]` int32 hashes of the non-resource fields.
      valid: `[N]` which nodes exist. The others represent themselves.
      g: `[N]` values, or `None` if equal nodes have equal values.
      resources: Each `[N, ...]`, higher for better.
    """
    size = hashes.size
    index = jnp.arange(size)
    slot_bits = (4 * size).bit_length()
    slot_count = 1 << slot_bits
    priorities = [] if g is None else [g]
    if resources:
        # Among equal `g`, a node with the highest total is not dominated.
        priorities.append(sum(jnp.float32(x).reshape(size, -1).sum(axis=1) for x in resources))  # type: ignore[arg-type]

    def run_round(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        round_index, representative = state
        multiplier = arrays.mix_bits(round_index + 1) | 1  # Multiply-shift hashing.
        slot = lax.shift_right_logical(hashes * multiplier, 32 - slot_bits)
        is_candidate = representative < 0
        for priority in priorities:
            candidate_priority = jnp.where(is_candidate, priority, -jnp.inf)
            highest = jnp.full(slot_count, -jnp.inf).at[slot].max(candidate_priority)
            is_candidate &= ~(candidate_priority < arrays.take(highest, slot))
        table = jnp.full(slot_count, size - 1)
        table = table.at[slot].min(
            jnp.where(is_candidate, index, size),
            mode="promise_in_bounds",
            wrap_negative_indices=False,
        )
        slot_owner = arrays.take(table, slot)
        is_settled = (representative < 0) & (arrays.take(hashes, slot_owner) == hashes)
        for values in resources:
            is_settled &= (arrays.take(values, slot_owner) >= values).reshape(size, -1).all(axis=1)
        return round_index + 1, jnp.where(is_settled, slot_owner, representative)

    def has_unsettled_nodes(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        round_index, representative = state
        has_any = arrays.count(representative < 0) > 0
        return has_any & (round_index < _MAX_DOMINANCE_ROUNDS) if resources else has_any

    state = jnp.int32(0), jnp.where(valid, -1, index)
    if devices.has_cheap_branches():
        _, representative = lax.while_loop(has_unsettled_nodes, run_round, state)
    else:
        for _ in range(_UNROLLED_DOMINANCE_ROUNDS if resources else 1):
            state = run_round(state)
        _, representative = state
    return jnp.where(representative < 0, index, representative)
