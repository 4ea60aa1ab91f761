"""Which children of a level enter the next beam: deduplication, dominance, then the top scores."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays, batches, devices, hashing
from plbs_jax.backend.top_k import select_top_k
from plbs_jax.guide import Level
from plbs_jax.problem import Node, Problem, Space

# The shortlist's length in beam widths. Dominance and state constraints remove most of a
# shortlist. Without them, it is shorter if it must be materialised in order to be hashed.
_FILTERED_SHORTLIST, _MATERIALIZED_SHORTLIST, _HASHED_SHORTLIST = 3, 1.25, 2
_SINGLE_SHORTLIST = 4  # On a device that does not refill the shortlist.


class Selection(NamedTuple):
    """The next beam.

    Attributes:
      children: `[B]` flat indices into the level, padded with -1.
      nodes: `[B, ...]` those children.
      is_lossless: Whether every other valid child is infeasible, or dominated by one of them.
    """

    children: jax.Array
    nodes: Node
    is_lossless: jax.Array


def materialize_children(problem: Problem, space: Space, level: Level, child: jax.Array) -> Node:
    """Returns the children of a level that have the `[K]` flat indices `child`."""
    return jax.vmap(functools.partial(_materialize_child, problem, space, level))(child)


def materialize_beam(problem: Problem, space: Space, level: Level, children: jax.Array) -> Node:
    """As `materialize_children`, for `[B]` indices that are padded with -1."""
    materialize = functools.partial(_materialize_child, problem, space, level)
    item_bytes = 2 * arrays.num_bytes(level.parents) // len(children)  # A parent and its child.
    return batches.map_sparse(materialize, jnp.maximum(children, 0), children >= 0, item_bytes)


def _materialize_child(problem: Problem, space: Space, level: Level, child: jax.Array) -> Node:
    action_count = level.g.shape[1]
    parent = arrays.take(level.parents, lax.div(child, action_count))
    return problem.extend(space, parent, lax.rem(child, action_count))


def deduplicate_level(
    problem: Problem, space: Space, level: Level, hashes: jax.Array | None
) -> tuple[Level, jax.Array]:
    """Returns a level without dominated children, and `[B * A]` each child's representative."""
    index = jnp.arange(level.g.size)
    valid = arrays.flat(level.valid)
    if hashes is None or problem.filters_children:
        nodes = materialize_children(problem, space, level, index)
        valid, representative = _filter_nodes(problem, space, nodes, valid, level.g.ravel())
    else:
        g = None if problem.equal_gains else level.g.ravel()
        representative = hashing.find_representatives(arrays.flat(hashes), valid, g)
    valid &= representative == index
    return level._replace(valid=valid.reshape(level.g.shape)), representative


def undo_collisions(
    problem: Problem,
    space: Space,
    level: Level,
    representative: jax.Array,
    exact_g: jax.Array | None,
    is_needed: jax.Array,
) -> tuple[Level, jax.Array]:
    """Restores the children that `deduplicate_level` merged wrongly. It is free unless `is_needed`.

    A level of 100,000 nodes is likely to contain a hash collision, which would invalidate a proof.
    """
    index = jnp.arange(representative.size)

    def check_batch(is_wrong: jax.Array, children: jax.Array) -> jax.Array:
        pair = children, arrays.take(representative, children)
        nodes = [materialize_children(problem, space, level, each) for each in pair]
        values = [_take_optional(exact_g, each) for each in pair]
        is_collision = _is_wrong_merge(problem, *nodes, *values)
        return is_wrong.at[children].set(is_collision, mode="promise_in_bounds")

    is_merged = is_needed & (representative != index)
    is_wrong = is_merged & fold_masked(check_batch, is_merged, is_merged, len(level.g))
    valid = level.valid | is_wrong.reshape(level.g.shape)
    return level._replace(valid=valid), jnp.where(is_wrong, index, representative)


def fold_masked(
    combine: Callable[[jax.Array, jax.Array], jax.Array],
    initial: jax.Array,
    mask: jax.Array,
    batch_size: int,
) -> jax.Array:
    """Folds `combine(total, indices)` over the true entries of `mask`, `batch_size` at a time.

    The last batch is padded with index 0.
    """

    def fold_batch(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        pending, total = state
        indices = jnp.maximum(arrays.indices_of(pending, batch_size), 0)
        return pending & (jnp.arange(mask.size) > indices.max()), combine(total, indices)

    return lax.while_loop(lambda state: arrays.count(state[0]) > 0, fold_batch, (mask, initial))[1]


class _Shortlist(NamedTuple):
    """The loop state of `select_top_k_unique`.

    Attributes:
      pool: `[B * A]` the children that are not known to be dominated or infeasible.
      needs_refill: Whether the beam is not full, and the pool has unlisted children.
      children: `[S]` the flat indices of the best children of the pool, padded with -1.
      is_kept: `[S]` which of them are feasible and not dominated.
      nodes: `[S, ...]` their states, if they were materialised.
    """

    pool: jax.Array
    needs_refill: jax.Array
    children: jax.Array
    is_kept: jax.Array
    nodes: Node


def select_top_k_unique(
    problem: Problem,
    space: Space,
    level: Level,
    scores: jax.Array,
    hashes: jax.Array | None,
    exact_g: jax.Array | None,
    is_proving: jax.Array | None,
) -> Selection:
    """Selects the best non-dominated children of a level that was not deduplicated.

    It deduplicates only a shortlist of the best scores. If too few remain to fill the beam, a CPU
    removes the duplicates from the pool and repeats. While `is_proving`, it undoes collisions.
    """
    width = len(level.g)
    scores = arrays.flat(scores)
    hashes = None if problem.filters_children else hashes
    factor = _MATERIALIZED_SHORTLIST if hashes is None else _HASHED_SHORTLIST
    factor = _FILTERED_SHORTLIST if problem.filters_children else factor
    factor = factor if devices.has_cheap_branches() else _SINGLE_SHORTLIST
    size = min(arrays.round_up_to_block(int(factor * width) + 4), scores.size)

    def refill(shortlist: _Shortlist) -> _Shortlist:
        children = select_top_k(scores, shortlist.pool, size)
        child, valid = jnp.maximum(children, 0), children >= 0
        g = arrays.take(level.g.ravel(), child)
        if hashes is None:
            nodes = materialize_children(problem, space, level, child)
            valid, representative = _filter_nodes(problem, space, nodes, valid, g)
        else:
            nodes = None
            representative = hashing.find_representatives(
                arrays.take(hashes.ravel(), child), valid, None if problem.equal_gains else g
            )
        is_unique = valid & (representative == jnp.arange(size))

        def restore_collisions() -> jax.Array:
            states = materialize_children(problem, space, level, child) if nodes is None else nodes
            values = _take_optional(exact_g, child)
            other_states, other_values = arrays.take((states, values), representative)
            is_wrong = _is_wrong_merge(problem, states, other_states, values, other_values)
            return is_unique | (valid & is_wrong)

        is_kept = is_unique
        if is_proving is not None:
            unique_count = arrays.count(is_unique)
            has_merged = unique_count < arrays.count(valid)
            needs_collision_check = is_proving & (unique_count <= width) & has_merged
            is_kept = lax.cond(needs_collision_check, restore_collisions, lambda: is_unique)
        needs_refill = (arrays.count(is_kept) <= width) & (arrays.count(shortlist.pool) > size)
        duplicate_indices = jnp.where(is_kept | (children < 0), scores.size, children)
        pool = shortlist.pool.at[duplicate_indices].set(False, mode="drop")
        return _Shortlist(pool, needs_refill, children, is_kept, nodes)

    zeros = jnp.zeros(size, jnp.int32)
    placeholder_nodes = arrays.take(level.parents, zeros) if hashes is None else None
    empty = _Shortlist(
        arrays.flat(level.valid), jnp.bool(True), zeros, zeros > 0, placeholder_nodes
    )
    if devices.has_cheap_branches():
        shortlist = lax.while_loop(lambda shortlist: shortlist.needs_refill, refill, empty)
    else:
        shortlist = refill(empty)

    listed = jnp.maximum(shortlist.children, 0)
    selected = select_top_k(arrays.take(scores, listed), shortlist.is_kept, width)
    position = jnp.maximum(selected, 0)
    children = jnp.where(selected < 0, -1, arrays.take(listed, position))
    if hashes is None:
        nodes = arrays.take(shortlist.nodes, position)
    else:
        nodes = materialize_beam(problem, space, level, children)
    is_lossless = (arrays.count(shortlist.is_kept) <= width) & ~shortlist.needs_refill
    return Selection(children, nodes, is_lossless)


def _filter_nodes(
    problem: Problem, space: Space, nodes: Node, valid: jax.Array, g: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns which of `[K]` nodes satisfy the state constraints, and their representatives."""
    if problem.filters_children:
        valid &= jax.vmap(problem.satisfies_constraints, (None, 0))(space, nodes)
    keys, resources = jax.vmap(problem.split_resources)(nodes)
    hashes = jax.vmap(hashing.hash_state, axis_size=valid.size)(keys)
    return valid, hashing.find_representatives(
        hashes, valid, None if problem.equal_gains else g, resources
    )


def _is_wrong_merge(
    problem: Problem,
    nodes: Node,
    representatives: Node,
    exact_g: jax.Array | None,
    representative_exact_g: jax.Array | None,
) -> jax.Array:
    """Returns which of `[K]` nodes were merged by a hash collision, or by rounding of `g`."""
    keys, other_keys = (jax.vmap(problem.split_resources)(x)[0] for x in (nodes, representatives))
    is_wrong = jnp.zeros(arrays.length(nodes), bool)
    for first, second in zip(jax.tree.leaves(keys), jax.tree.leaves(other_keys), strict=True):
        is_wrong |= (first != second).any(axis=range(1, first.ndim))
    if exact_g is not None and representative_exact_g is not None:
        is_wrong |= exact_g > representative_exact_g
    return is_wrong


def _take_optional(values: jax.Array | None, flat_indices: jax.Array) -> jax.Array | None:
    return None if values is None else arrays.take(values.ravel(), flat_indices)
