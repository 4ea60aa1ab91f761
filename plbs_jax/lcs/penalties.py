"""The graph policy's pooling layer: the sum over strings of each child's hinge penalty."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, batches
from plbs_jax.backend.rows import fold_rows
from plbs_jax.lcs.space import SuccessorGraph, build_successor_table, children_by_string

# Page faults dominate the time for a float32 table of this many entries, so it gets int16 instead.
_MIN_QUANTIZED_ENTRIES = 2**23
# Up to this many rows per letter, the rounding errors are below 1% of a typical step.
_MAX_QUANTIZED_ROWS_PER_LETTER = 256


class LengthTables(NamedTuple):
    """Expected remaining lengths: `[N + 1, M]` by position, and `[M, N + 1, A]` by successor.

    The latter are in multiples of `unit`.
    """

    graph: SuccessorGraph
    by_position: jax.Array
    by_successor: jax.Array
    unit: jax.Array


class Penalties(NamedTuple):
    """`[M]` each. An estimate at `y` below `threshold` costs `quadratic y² + cubic y³`."""

    threshold: jax.Array
    quadratic: jax.Array
    cubic: jax.Array


def build_length_tables(graph: SuccessorGraph, expected_length: jax.Array) -> LengthTables:
    _, row_count, num_letters = graph.successors.shape
    values, unit = jax.lax.stop_gradient(expected_length), jnp.float32(1)
    is_large = graph.successors.size >= _MIN_QUANTIZED_ENTRIES
    if is_large and row_count <= _MAX_QUANTIZED_ROWS_PER_LETTER * num_letters:
        is_used = jnp.arange(row_count)[:, None] <= graph.strings.lengths
        values = jnp.where(is_used, values, 0)
        unit = (jnp.abs(values).max() + 1) / jnp.iinfo(jnp.int16).max
        values = jnp.round(values / unit).astype(jnp.int16)
    by_successor = build_successor_table(graph.strings, values, jnp.zeros(values.shape[1]))
    return LengthTables(graph, expected_length, by_successor, unit)


def sum_penalties_reference(
    length_tables: LengthTables, penalties: Penalties, parents: jax.Array, mask: jax.Array
) -> jax.Array:
    """Returns `[B, A]` the total penalty of each child of `[B, M]` parents in the `[B]` mask."""
    remaining = children_by_string(length_tables.graph, parents)
    expected_length = arrays.take(
        length_tables.by_position, (remaining, jnp.arange(len(remaining))[:, None, None])
    )
    terms = _compute_hinge_penalty(expected_length, *(x[:, None, None] for x in penalties))
    return jnp.tensordot(jnp.ones(len(remaining)), terms, 1, precision="highest")


@jax.custom_jvp
def sum_penalties(
    length_tables: LengthTables, penalties: Penalties, parents: jax.Array, mask: jax.Array
) -> jax.Array:
    """Computes `sum_penalties_reference` in one pass over rows, and uses its gradient."""
    strings, unit = length_tables.graph.strings, length_tables.unit
    threshold, quadratic, cubic = penalties
    penalties = Penalties(threshold / unit, quadratic * unit**2, cubic * unit**3)

    def add(total: jax.Array, expected_length: jax.Array, *coefficients: jax.Array) -> jax.Array:
        return total + _compute_hinge_penalty(expected_length, *coefficients)

    def sum_for_children(parent: jax.Array) -> jax.Array:
        start = jnp.zeros(strings.padded_letters)
        return fold_rows(
            add, start, strings.num_strings, length_tables.by_successor, parent, *penalties
        )

    row_bytes = arrays.num_bytes(parents) // len(parents) * strings.padded_letters
    return batches.map_sparse(sum_for_children, parents, mask, row_bytes)


sum_penalties.defjvp(lambda primals, tangents: jax.jvp(sum_penalties_reference, primals, tangents))


def _compute_hinge_penalty(
    expected_length: jax.Array, threshold: jax.Array, quadratic: jax.Array, cubic: jax.Array
) -> jax.Array:
    deficit = threshold - expected_length
    deficit = jnp.where(deficit > 0, deficit, 0)
    return jnp.square(deficit) * (quadratic + cubic * deficit)
