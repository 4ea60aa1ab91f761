"""The inner loop of a level: a fold over the table rows that a node indexes."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from plbs_jax.backend import arrays, devices

_MAX_SHORT_NODE = 48  # Up to this size, smaller chunks save more on padding than they cost.


def fold_rows(
    add: Callable[..., jax.Array],
    start: jax.Array,
    column_count: jax.Array,
    table: jax.Array,
    node: jax.Array,
    *per_column: jax.Array | np.ndarray,
) -> jax.Array:
    """Adds a term for each row `table[i, node[i]]`, as `total = add(total, row, *extra)`.

    An accelerator computes and sums all terms in one kernel. A CPU is several times faster with the
    entries of `node` unrolled in chunks, so that each row is added in registers, and it skips the
    chunks from `column_count` on. `start` and the terms of padding must be 0. A table of length 1
    is shared by all entries.
    """

    def get_row(position: jax.Array, column: jax.Array) -> jax.Array:
        return arrays.take(table, (column if len(table) > 1 else 0 * column, position))

    if not devices.is_cpu():
        rows = get_row(node, jnp.arange(node.size))
        return jax.vmap(functools.partial(add, start))(rows, *per_column).sum(axis=0)
    chunk = math.gcd(node.size, 8 if node.size > _MAX_SHORT_NODE else 4)

    @jax.jit  # Trace the body once instead of once per column.
    def fold_column(column: jax.Array, total: jax.Array) -> jax.Array:
        position, *extra = (
            arrays.slice_rows(x, column, 1).reshape(()) for x in (node, *per_column)
        )
        return add(total, get_row(position, column), *extra)

    def fold_chunk(index: jax.Array, total: jax.Array) -> jax.Array:
        for offset in range(chunk):
            total = fold_column(index * chunk + offset, total)
        return total

    # Use a loop even for one chunk: outside a loop, XLA emits one kernel per column.
    num_chunks = -(-jnp.minimum(arrays.batch_max(column_count), node.size) // chunk)
    return lax.fori_loop(0, num_chunks, fold_chunk, start)
