"""The state space of the longest common subsequence problem.

A node is the remaining length of each string, and an action is a letter. Tables have one
row per string and position, and one column per letter, so that a single pass over the rows of a
parent serves all of its children.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, devices, hashing, scans
from plbs_jax.backend.rows import fold_rows
from plbs_jax.problem import Moves, Problem
from plbs_jax.strings import pair_tables
from plbs_jax.strings.instance import Strings

_PARTIAL_HASH_STRINGS = 8  # The number of strings that the partial hash of a child covers.


class SuccessorGraph(NamedTuple):
    """An instance with its tables.

    Attributes:
      strings: The instance.
      successors: `[M, N + 1, A]` the remaining length after each letter; -1 if it is absent.
      min_lengths: `[A, M]` the length of the shortest suffix that contains each letter.
    """

    strings: Strings
    successors: jax.Array
    min_lengths: jax.Array


@dataclasses.dataclass(frozen=True)
class LongestCommonSubsequence(Problem):
    """Find the longest string that is a subsequence of all the given ones."""

    equal_gains: ClassVar[bool] = True

    def prepare(self, instance: Strings) -> SuccessorGraph:
        length = len(instance.letters)
        positions = jnp.arange(length, dtype=jnp.int16 if length < 2**15 - 1 else jnp.int32)
        values = jnp.broadcast_to(positions[:, None], instance.letters.shape)
        # A padding string keeps a remaining length of 0 after every action.
        absent = jnp.where(instance.string_mask, -1, 0)
        successors = build_successor_table(instance, values, absent)
        return SuccessorGraph(instance, successors, _find_min_lengths(instance, positions.dtype))

    def root(self, space: SuccessorGraph) -> jax.Array:
        return space.strings.lengths.astype(space.successors.dtype)

    def moves(self, space: SuccessorGraph, node: jax.Array) -> Moves:
        letter_mask = jnp.arange(space.strings.padded_letters) < space.strings.num_letters
        # Until some string nears its end, every letter is feasible, so skip the pass.
        feasible = devices.skip_unless(
            arrays.batch_max((space.min_lengths.max(axis=0) - node).max()) > 0,
            lambda: letter_mask & ((space.min_lengths - node).max(axis=1) <= 0),
            lambda: letter_mask,
        )
        hashes = (_hash_children(space, part) for part in (node, node[:_PARTIAL_HASH_STRINGS]))
        return Moves(feasible, jnp.ones(feasible.shape), *hashes)

    def extend(self, space: SuccessorGraph, node: jax.Array, action: jax.Array) -> jax.Array:
        num_strings, row_count, num_letters = space.successors.shape
        row = node.astype(jnp.int32) + jnp.arange(num_strings) * row_count
        # The barrier lets XLA vectorize this arithmetic, which saves a third of the time.
        entry = devices.stop_fusion(row * num_letters + action)
        return jnp.maximum(arrays.take(space.successors.ravel(), entry), 0)

    def prepare_bound(self, space: SuccessorGraph) -> pair_tables.PairTables:
        return pair_tables.build_pair_tables(space.strings)

    def most_to_gain(self, tables: pair_tables.PairTables, node: jax.Array) -> jax.Array:
        return tables.lookup(node)[2].min()

    def max_depth(self, space: SuccessorGraph) -> int:
        return len(space.strings.letters)


LCS = LongestCommonSubsequence()


def _hash_children(space: SuccessorGraph, node: jax.Array) -> jax.Array:
    """Returns `[A]` hashes of the children of a node, or of its first strings."""
    multipliers = hashing.get_random_words(node.size) | 1

    def mix(total: jax.Array, remaining: jax.Array, multiplier: jax.Array) -> jax.Array:
        return total + remaining * multiplier

    start = jnp.zeros(space.strings.padded_letters, jnp.int32)
    return fold_rows(mix, start, space.strings.num_strings, space.successors, node, multipliers)


def _find_min_lengths(strings: Strings, dtype: jnp.dtype) -> jax.Array:
    """Returns `SuccessorGraph.min_lengths`: `N + 1` for an absent letter, and 0 in padding."""
    length, count = strings.letters.shape
    letters = jnp.arange(strings.padded_letters)
    slots = strings.index_by_letter(jnp.full(count * letters.size, length + 1))
    min_lengths = slots.min(jnp.arange(1, length + 1)[:, None]).reshape(count, letters.size).T
    is_used = (letters[:, None] < strings.num_letters) & strings.string_mask
    return jnp.where(is_used, min_lengths, 0).astype(dtype)


def children_by_string(space: SuccessorGraph, parents: jax.Array) -> jax.Array:
    """Returns `[m, B, A]` the children of `[B, m]` parents, in their first `m` strings."""
    string_indices = jnp.arange(parents.shape[1])[:, None]
    return jnp.maximum(arrays.take(space.successors, (string_indices, parents.T)), 0)


def build_successor_table(strings: Strings, values: jax.Array, absent: jax.Array) -> jax.Array:
    """Tabulates the value of each position's successor by each letter.

    Args:
      strings: The instance.
      values: `[N, M]` or longer, a value for each position of each string.
      absent: `[M]` the value where the letter does not occur again.

    Returns:
      `[M, N + 1, A]`. Rows beyond the longest string are undefined.
    """
    key_count = strings.padded_letters
    return scans.fill_forward(strings.letters, values, absent, key_count, strings.lengths.max())
