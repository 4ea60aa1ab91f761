"""The state space of constrained LCS.

A node is that of LCS, with the unmatched length of each pattern. It is a goal if it has matched all
required patterns. A letter is infeasible if some required pattern could then no longer be matched
on its own: either a string is too short for it, or it would complete a forbidden pattern. So only
an instance with several required patterns has dead ends.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from plbs_jax.backend import arrays, buckets, hashing
from plbs_jax.lcs.space import LCS, SuccessorGraph
from plbs_jax.problem import Moves, Problem
from plbs_jax.stored_keys import pin_stored_keys
from plbs_jax.strings.instance import Strings
from plbs_jax.strings.pair_tables import PairTables

_MAX_PATTERN_PAIRS = 4096  # The limit on the (required, forbidden) pairs that each node checks.


@pin_stored_keys(next_letters="upcoming")
class Patterns(NamedTuple):
    """`[K + 1, P]` each pattern's next letter by unmatched length, or -1; `[P]` lengths."""

    next_letters: jax.Array
    lengths: jax.Array

    def heads(self, remaining: jax.Array) -> jax.Array:
        """Returns `[..., P]` the next letter of each pattern."""
        return gather_by_pattern(self.next_letters, remaining)


class Instance(NamedTuple):
    strings: Strings
    required: Patterns
    forbidden: Patterns


class Space(NamedTuple):
    """An instance with its tables. Their first axis is the unmatched length of a required pattern.

    Attributes:
      graph: The strings.
      required: The `P` required patterns.
      forbidden: The `Q` forbidden patterns.
      min_suffix_lengths: `[K + 1, P, M]` the shortest suffix of each string that contains its
        suffix.
      forced_lengths: `[K + 1, P, Q]` the longest suffix of each forbidden pattern that its suffix
        contains. With many patterns, it covers only the first required ones.
    """

    graph: SuccessorGraph
    required: Patterns
    forbidden: Patterns
    min_suffix_lengths: jax.Array
    forced_lengths: jax.Array


class Node(NamedTuple):
    """The remaining length of each string and each pattern, and the solution length so far."""

    strings: jax.Array
    required: jax.Array
    forbidden: jax.Array
    length: jax.Array


@dataclasses.dataclass(frozen=True)
class WithPatterns(Problem):
    """Find the longest common subsequence that has all required patterns, and no forbidden one."""

    equal_gains: ClassVar[bool] = True

    def prepare(self, instance: Instance) -> Space:
        strings, required, forbidden = instance
        return Space(
            LCS.prepare(strings),
            required,
            forbidden,
            _compute_min_suffix_lengths(strings, required),
            _compute_forced_lengths(required, forbidden),
        )

    def root(self, space: Space) -> Node:
        required, forbidden = (jnp.asarray(x.lengths) for x in (space.required, space.forbidden))
        return Node(LCS.root(space.graph), required, forbidden, jnp.int32(0))

    def moves(self, space: Space, node: Node) -> Moves:
        moves = LCS.moves(space.graph, node.strings)
        assert moves.identity is not None
        letters = jnp.arange(moves.feasible.size)
        advances_required = space.required.heads(node.required)[:, None] == letters
        advances_forbidden = space.forbidden.heads(node.forbidden)[:, None] == letters

        string_indices = jnp.arange(node.strings.size)
        successors = arrays.take(space.graph.successors, (string_indices, node.strings))
        min_lengths = gather_by_pattern(space.min_suffix_lengths, node.required)
        is_too_short = (successors < min_lengths[:, :, None]).any(axis=1) & ~advances_required
        is_blocked = advances_forbidden & _find_blocked_patterns(space, node)[:, None]
        feasible = moves.feasible & ~is_too_short.any(axis=0) & ~is_blocked.any(axis=0)

        identity = (
            moves.identity
            + node.length
            + _hash_children(node.required, advances_required, seed=1)
            + _hash_children(node.forbidden, advances_forbidden, seed=2)
        )
        return Moves(feasible, moves.gain, identity)

    def is_goal(self, space: Space, node: Node) -> jax.Array:
        return ~node.required.any()

    def extend(self, space: Space, node: Node, action: jax.Array) -> Node:
        return Node(
            LCS.extend(space.graph, node.strings, action),
            node.required - (space.required.heads(node.required) == action),
            node.forbidden - (space.forbidden.heads(node.forbidden) == action),
            node.length + 1,
        )

    def prepare_bound(self, space: Space) -> PairTables:
        return LCS.prepare_bound(space.graph)

    def most_to_gain(self, tables: PairTables, node: Node) -> jax.Array:
        return LCS.most_to_gain(tables, node.strings)

    def max_depth(self, space: Space) -> int:
        return LCS.max_depth(space.graph)


WITH_PATTERNS = WithPatterns()


def gather_by_pattern(table: jax.Array, remaining: jax.Array) -> jax.Array:
    """Returns each pattern's entry of a `[K + 1, P, ...]` table, for `[..., P]` lengths."""
    if not remaining.size:
        return jnp.zeros((*remaining.shape, *table.shape[2:]), table.dtype)
    return arrays.take(table, (remaining, jnp.arange(remaining.shape[-1])))


def get_bucket(patterns: Sequence[np.ndarray]) -> tuple[int, int]:
    """Returns the padded length and the padded count of `patterns`."""
    if not patterns:
        return 0, 0
    length = buckets.round_up(max(map(len, patterns)), minimum=64)
    # A padding pattern costs as much as a real one, so up to 4 get a separate bucket.
    count = 4 if len(patterns) <= 4 else buckets.round_up(len(patterns), minimum=12, divisions=2)
    return length, count


def pad(patterns: Sequence[np.ndarray], shape: tuple[int, int]) -> Patterns:
    next_letters = np.full((shape[0] + 1, shape[1]), -1, np.int32)
    lengths = np.zeros(shape[1], np.int32)
    for index, pattern in enumerate(patterns):
        next_letters[1 : len(pattern) + 1, index] = pattern[::-1]
        lengths[index] = len(pattern)
    return Patterns(next_letters, lengths)  # type: ignore[arg-type]


def _hash_children(remaining: jax.Array, advances: jax.Array, seed: int) -> jax.Array:
    """Returns `[A]` hashes of `remaining − advances`, for `[P]` lengths and a `[P, A]` mask."""
    multipliers = hashing.get_random_words(remaining.size, seed)
    return (remaining * multipliers).sum() - (advances * multipliers[:, None]).sum(axis=0)


def _find_blocked_patterns(space: Space, node: Node) -> jax.Array:
    """Returns `[Q]` which forbidden patterns would be completed if their next letter were taken."""
    _, required_count, forbidden_count = space.forced_lengths.shape
    if not required_count or not forbidden_count:
        return node.forbidden == 1
    required_heads = space.required.heads(node.required)[:required_count, None]
    advances = (required_heads == space.forbidden.heads(node.forbidden)) & (required_heads >= 0)
    remaining = node.required[:required_count, None] - advances
    indices = remaining, jnp.arange(required_count)[:, None], jnp.arange(forbidden_count)
    return node.forbidden - 1 <= arrays.take(space.forced_lengths, indices).max(axis=0)


def _compute_forced_lengths(required: Patterns, forbidden: Patterns) -> jax.Array:
    """Matches each forbidden pattern from its end, along each required pattern from its end."""
    forbidden_count = forbidden.lengths.size
    required_letters = required.next_letters[:, : _MAX_PATTERN_PAIRS // max(forbidden_count, 1)]
    forbidden_letters = jnp.pad(forbidden.next_letters, ((0, 1), (0, 0)), constant_values=-1)

    def match_row(matched: jax.Array, letters: jax.Array) -> tuple[jax.Array, jax.Array]:
        expected = gather_by_pattern(forbidden_letters, matched + 1)
        matched += (expected == letters[:, None]) & (expected >= 0)
        return matched, matched

    start = jnp.zeros((required_letters.shape[1], forbidden_count), jnp.int32)
    return lax.scan(match_row, start, required_letters)[1]


def _compute_min_suffix_lengths(strings: Strings, required: Patterns) -> jax.Array:
    """Matches each pattern from its end, along each string from its end."""
    rows, count = required.next_letters.shape
    pattern, string = jnp.indices((count, strings.lengths.size))
    min_suffix_lengths = jnp.full((rows, *pattern.shape), len(strings.letters) + 1).at[0].set(0)
    if not count:
        return min_suffix_lengths
    next_letters = jnp.pad(required.next_letters, ((0, 1), (0, 0)), constant_values=-1)

    def match_row(remaining: jax.Array, state: tuple) -> tuple:
        matched, min_suffix_lengths = state
        letters = strings.letters[remaining]
        matched += (arrays.take(next_letters, (matched + 1, pattern)) == letters) & (letters >= 0)
        return matched, min_suffix_lengths.at[matched, pattern, string].min(remaining + 1)

    start = jnp.zeros_like(pattern), min_suffix_lengths
    return (
        lax.fori_loop(0, arrays.batch_max(strings.lengths.max()), match_row, start)[1]
        * strings.string_mask
    )
