"""Array idioms, each in the form that XLA compiles well for the device."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from plbs_jax.backend import buckets, devices

BLOCK = 32  # XLA vectorises a reduction, and fuses its input, only up to this length.
_BITS = np.uint32(1) << np.arange(BLOCK, dtype=np.uint32)


def take(tree: Any, index: Any) -> Any:
    """Returns `x[index]` for each leaf. The index must be in bounds, and is not checked."""
    first, *others = index if isinstance(index, tuple) else [index]

    def gather(x: jax.Array) -> jax.Array:
        row = jnp.asarray(first, jnp.int32)
        for size, other in zip(x.shape[1:], others, strict=False):
            row = row * size + other
        rest = x.shape[1 + len(others) :]
        rows = x.reshape(math.prod(x.shape[: 1 + len(others)]), *rest)
        offsets = tuple(range(row.ndim, row.ndim + len(rest)))
        dimensions = lax.GatherDimensionNumbers(offsets, (0,), (0,))
        row = row.astype(jnp.uint32)[..., None]  # XLA clamps an unsigned index at one end only.
        return lax.gather(rows, row, dimensions, (1, *rest), mode="promise_in_bounds")

    return jax.tree.map(gather, tree)


def flat(x: jax.Array) -> jax.Array:
    """Returns `x.ravel()`. Fused with the reshape, computing `x` would not be vectorised."""
    return devices.stop_fusion(x).ravel()


def dot(first: jax.Array, second: jax.Array) -> jax.Array:
    """Multiplies matrices in full precision, which is not the default on GPUs and TPUs.

    On a CPU, XLA multiplies a large matrix by a vector one entry at a time. Written as a sum that
    is kept from fusing with its neighbours, the same product is up to ten times as fast.
    """
    has_one_vector = (first.ndim == 1) != (second.ndim == 1)
    is_large = first.shape[-1] >= BLOCK and max(first.size, second.size) >= BLOCK**2
    if not (has_one_vector and is_large and devices.is_cpu()):
        return jnp.matmul(first, second, precision="highest")
    first, second = devices.stop_fusion((jnp.float32(first), jnp.float32(second)))
    sums = (first * second).sum(-1) if second.ndim == 1 else (first[:, None] * second).sum(-2)
    return devices.stop_fusion(sums)


def stack_rows(rows: Sequence[jax.Array]) -> jax.Array:
    """Equals `jnp.stack(rows)` for a few small floats, but needs no kernel for each of them."""
    index = jnp.arange(len(rows)).reshape(-1, *[1] * rows[0].ndim)
    stacked = jnp.float32(rows[0])
    for row_index, row in enumerate(rows[1:], 1):
        stacked = jnp.where(index == row_index, row, stacked)
    return jnp.broadcast_to(stacked, (len(rows), *rows[0].shape))


def masked_mean(x: jax.Array, where: jax.Array) -> jax.Array:
    """Averages `[N, ...]` finite values over the rows in the `[N]` mask; 0 if there are none."""
    if not devices.is_cpu():  # Both sums then fuse with the computation of their operands.
        mask = jnp.expand_dims(where, range(1, x.ndim))
        return (mask * jnp.float32(x)).sum(axis=0) / jnp.maximum(count(where), 1)
    weights = where / jnp.maximum(count(where), 1)
    if x.ndim == 2 and x.dtype == jnp.int16 and len(x) % 8 == 0:
        # Adding rows first leaves an eighth as many to convert for the product.
        parts = zip(jnp.split(x, 8), jnp.split(where[:, None], 8), strict=True)
        x = functools.reduce(jnp.add, (mask * part.astype(jnp.int32) for part, mask in parts))
        weights = jnp.full(len(x), 1 / jnp.maximum(count(where), 1))
    rows = x if x.ndim == 1 else lax.collapse(x, 1)
    return dot(weights, rows.astype(jnp.float32)).reshape(x.shape[1:])


def round_up_to_block(size: int) -> int:
    """Rounds a length up to a multiple of `BLOCK`."""
    return buckets.round_up_to_multiple(size, BLOCK)


def pad_to_blocks(x: jax.Array, value: int = 0) -> jax.Array:
    """Pads a vector to a multiple of `BLOCK`."""
    return jnp.pad(x, (0, round_up_to_block(x.size) - x.size), constant_values=value)


def count(mask: jax.Array) -> jax.Array:
    """Returns the number of true entries."""
    if not devices.is_cpu():
        return mask.sum(dtype=jnp.int32)
    # Padding prevents the vectorisation of what it is fused with, so prefer a block that divides.
    block = next((size for size in (BLOCK, 24, 16) if mask.size % size == 0), None)
    blocks = mask.reshape(-1, block) if block else pad_to_blocks(mask.ravel()).reshape(-1, BLOCK)
    return blocks.sum(axis=1, dtype=jnp.int32).sum()


def as_bits(mask: jax.Array) -> jax.Array:
    """Packs a vector into words of 32 bits, the lowest bit first."""
    return jnp.where(pad_to_blocks(mask).reshape(-1, BLOCK), _BITS, 0).sum(axis=1, dtype=jnp.uint32)


def indices_of(
    mask: jax.Array, size: int, is_tie: jax.Array | None = None, tie_quota: jax.Array | int = 0
) -> jax.Array:
    """Returns the indices of the first `size` true entries of a vector, padded with -1.

    Of those that are also in `is_tie`, only the first `tie_quota` count.
    """
    is_tie = jnp.zeros_like(mask) if is_tie is None else is_tie & mask
    if not devices.is_cpu():
        is_selected = mask & (~is_tie | (jnp.cumsum(is_tie) <= tie_quota))
        return jnp.nonzero(is_selected, size=size, fill_value=-1)[0]
    words = as_bits(mask)

    def take_lowest_bit(state: tuple) -> tuple:
        """The loop body is small, so XLA compiles the whole loop as one kernel."""
        word_index, bits, index_count, tie_quota, indices = state
        bits = jnp.where(bits == 0, slice_rows(words, word_index, 1)[0], bits)
        lowest_bit = bits & -bits
        index = BLOCK * (word_index + 1) - 1 - lax.clz(lowest_bit).astype(jnp.int32)
        needs_quota = slice_rows(is_tie, index, 1)[0]
        is_selected = (lowest_bit != 0) & (~needs_quota | (tie_quota > 0))
        indices = lax.dynamic_update_index_in_dim(
            indices, index, index_count, 0, allow_negative_indices=False
        )
        bits ^= lowest_bit
        word_index += bits == 0
        tie_quota -= is_selected & needs_quota
        return word_index, bits, index_count + is_selected, tie_quota, indices

    initial_state = 0, jnp.uint32(0), 0, tie_quota, jnp.zeros(size + 1, jnp.int32)
    _, _, index_count, _, indices = lax.while_loop(
        lambda state: (state[0] < words.size) & (state[2] < size), take_lowest_bit, initial_state
    )
    return jnp.where(jnp.arange(size) < index_count, indices[:size], -1)


@jax.custom_batching.custom_vmap
def batch_max(x: jax.Array) -> jax.Array:
    """Returns `x` or, under `vmap`, its maximum over the batch.

    Use it for the trip count of a loop in which extra iterations are harmless. With a count for
    each item, `vmap` would copy the whole loop state in every iteration.
    """
    return x


batch_max.def_vmap(lambda _, batched, x: (batch_max(x.max(axis=0)) if batched[0] else x, False))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 4))
def scan_prefix(
    step: Callable, carry: Any, rows: Any, used: jax.Array, reverse: bool = False
) -> Any:
    """Returns the outputs of `lax.scan`, but spends no time on the rows from `used` on.

    Their outputs are undefined, and in reverse they must leave the carry as it is. `step` may not
    close over traced values. Gradients come from the whole scan, as only that can be reversed.
    """

    used = batch_max(used)

    def run_step(count: jax.Array, state: tuple) -> tuple:
        index = used - 1 - count if reverse else count
        carry, output = step(state[0], jax.tree.map(lambda x: slice_rows(x, index, 1)[0], rows))
        return carry, lax.dynamic_update_index_in_dim(
            state[1], output, index, 0, allow_negative_indices=False
        )

    outputs = jax.eval_shape(functools.partial(lax.scan, step), carry, rows)[1]
    return lax.fori_loop(0, used, run_step, (carry, jnp.zeros(outputs.shape, outputs.dtype)))[1]


@scan_prefix.defjvp
def _scan_head_jvp(step: Callable, reverse: bool, primals: tuple, tangents: tuple) -> tuple:
    return jax.jvp(
        lambda carry, rows: lax.scan(step, carry, rows, reverse=reverse)[1],
        primals[:2],
        tangents[:2],
    )


def slice_rows(x: jax.Array | np.ndarray, start: jax.Array | int, size: int) -> jax.Array:
    """Returns `x[start : start + size]` for a traced `start`."""
    return lax.dynamic_slice_in_dim(x, start, size, allow_negative_indices=False)


def mix_bits(x: jax.Array) -> jax.Array:
    """Mixes the bits of int32 values, one to one."""
    for multiplier in (0x7FEB352D, 0x2C1B3C6D):
        x = (x ^ lax.shift_right_logical(x, 16)) * multiplier
    return x ^ lax.shift_right_logical(x, 16)


def zeros(size: int, example: Any) -> Any:
    """Returns zeros for `size` pytrees like `example`, along a new leading axis."""
    return jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), example)


def stack(trees: Sequence[Any]) -> Any:
    """Stacks pytrees of one structure into a batch, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def length(batch: Any) -> int:
    """Returns the size of the leading axis of a pytree."""
    return len(jax.tree.leaves(batch)[0])


def layout(tree: Any) -> tuple:
    """Returns the structure, shapes and types of a pytree: what a program is compiled for."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((np.shape(leaf), leaf.dtype) for leaf in leaves)


def num_bytes(tree: Any) -> int:
    """Returns the bytes in a pytree of arrays, or of their shapes."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))
