"""Scans that build tables along the rows of padded arrays.

A CPU runs them row by row, and skips the padding. On an accelerator each row would launch its own
kernels, so it runs parallel scans, whose launch count is logarithmic in the number of rows.
"""

import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays, devices

_MIN_BLOCK_SIZE = 16


def fill_forward(
    keys: jax.Array, values: jax.Array, defaults: jax.Array, key_count: int, row_count: jax.Array
) -> jax.Array:
    """Tabulates, for each row and key, the value at the last earlier row with that key.

    Args:
      keys: `[N, M]` integers below `key_count`. Negative ones match no key.
      values: `[N, M]` or longer.
      defaults: `[M]` the result where no earlier row has the key.
      key_count: `K`.
      row_count: The number of non-padding rows. Results beyond it are undefined.

    Returns:
      `[M, N + 1, K]`, with the type of `values`. The nodes of a beam read nearby rows of each
      column, which are thus contiguous in memory.
    """
    length, column_count = keys.shape
    all_keys = jnp.arange(key_count)
    defaults = defaults.astype(values.dtype)
    if not devices.is_cpu():
        index_type = jnp.int16 if length < 2**15 else jnp.int32
        row_numbers = jnp.arange(1, length + 1, dtype=index_type)[:, None, None]
        occurrences = jnp.where(keys[:, :, None] == all_keys, row_numbers, 0)
        last_rows = jnp.pad(
            lax.associative_scan(jnp.maximum, occurrences), ((1, 0), (0, 0), (0, 0))
        )
        columns = jnp.arange(column_count)[:, None]
        table = arrays.take(jnp.concatenate([defaults[None], values]), (last_rows, columns))
        return table.swapaxes(0, 1)

    def fill_row(index: jax.Array, state: tuple) -> tuple:
        row, table = state
        key, value = (arrays.slice_rows(x, index, 1)[0, :, None] for x in (keys, values))
        row = jnp.where(key == all_keys, value, row)
        return row, lax.dynamic_update_index_in_dim(table, row, index + 1, 1)

    first_row = jnp.broadcast_to(defaults[:, None], (column_count, key_count))
    table = jnp.broadcast_to(first_row[:, None], (column_count, length + 1, key_count))
    return lax.fori_loop(0, arrays.batch_max(row_count), fill_row, (first_row, table))[1]


def accumulate_with_decay(
    rows: jax.Array, decay: jax.Array, row_count: jax.Array, reverse: bool = False
) -> jax.Array:
    """Returns `y[i] = decay · y[i − 1] + rows[i]`, or the same from the end if `reverse`.

    `decay` broadcasts against one row. Results from `row_count` on are undefined, and with
    `reverse` those rows must be 0.
    """
    if devices.is_cpu():
        start = jnp.zeros_like(rows[0]), decay
        return arrays.scan_prefix(_add_decayed, start, rows, row_count, reverse)

    def compose(earlier: tuple, later: tuple) -> tuple:
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    factors = jnp.broadcast_to(decay, rows.shape)
    return lax.associative_scan(compose, (factors, rows), reverse=reverse)[1]


def _add_decayed(state: tuple, row: jax.Array) -> tuple[tuple, jax.Array]:
    total, decay = state
    total = decay * total + row
    return (total, decay), total


def choose_block_size(length: int, state_size: int) -> int:
    """Returns how many steps of a linear recurrence to run in sequence; `length` for all.

    Blocks run in parallel, and each needs a `[state_size, state_size]` transfer matrix. With at
    least `state_size` steps per block, the matrices take no more memory than the states would.
    """
    block_size = max(_MIN_BLOCK_SIZE, state_size)
    # Each block is scanned twice, so fewer than three blocks save no launches.
    return length if devices.is_cpu() or length < 3 * block_size else block_size
