"""Running one function over a batch, in the way that suits the devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from plbs_jax.backend import arrays, buckets, devices

_AXIS = "batch"
# `map_sparse` has a branch for this fraction of a batch, if that skips at least this many bytes.
_SPARSE_DIVISOR, _MIN_SKIPPED_BYTES = 8, 2**18


def make_mesh(batch_size: int) -> Mesh | None:
    """Returns a mesh of as many devices as a batch can use; `None` for just one."""
    selected = jax.devices() if jax.process_count() > 1 else jax.devices()[:batch_size]
    return Mesh(np.array(selected), (_AXIS,)) if len(selected) > 1 else None


def map_batch(
    function: Callable[[Any], Any], batch: Any, mesh: Mesh | None = None, gather: bool = True
) -> Any:
    """Maps over the leading axis, split over the devices of `mesh`.

    A CPU runs item by item, which skips padding and keeps tables in the cache.
    With `gather`, every device gets the whole result; without, each keeps its own shard.
    """

    def map_locally(batch: Any) -> Any:
        if arrays.length(batch) == 1:
            return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], batch)))
        return lax.map(function, batch) if devices.is_cpu() else jax.vmap(function)(batch)

    if mesh is None:
        return map_locally(batch)
    size = arrays.length(batch)
    if size % mesh.size:
        padded = np.arange(size + -size % mesh.size) % size
        results = map_batch(function, jax.tree.map(lambda x: x[padded], batch), mesh, gather)
        return jax.tree.map(lambda x: x[:size], results)

    def map_shard(shard: Any) -> Any:
        results = map_locally(shard)
        return lax.all_gather(results, _AXIS, tiled=True) if gather else results

    return jax.shard_map(
        map_shard,
        mesh=mesh,
        in_specs=PartitionSpec(_AXIS),
        out_specs=PartitionSpec() if gather else PartitionSpec(_AXIS),
        check_vma=False,
    )(batch)


def map_sparse(function: Callable[[Any], Any], batch: Any, mask: jax.Array, item_bytes: int) -> Any:
    """Equals `vmap(function)(batch)` where `mask` is true. Other results are those of some item.

    If only the first few items are in the mask, as in a beam that is far from full, a CPU skips the
    rest. `item_bytes` is about how much memory `function` accesses for one item.
    """
    map_items = jax.vmap(function)
    size = mask.size // _SPARSE_DIVISOR
    if not (size and devices.has_cheap_branches() and mask.size * item_bytes >= _MIN_SKIPPED_BYTES):
        return map_items(batch)

    def map_prefix(batch: Any) -> Any:
        results = map_items(jax.tree.map(lambda x: x[:size], batch))
        return jax.tree.map(
            lambda x: jnp.concatenate([x, jnp.repeat(x[:1], mask.size - size, axis=0)]), results
        )

    is_dense = arrays.batch_max(arrays.count(mask[size:])) > 0
    return lax.cond(is_dense, map_items, map_prefix, batch)


def map_where(
    function: Callable[[Any], Any], batch: Any, where: jax.Array, chunk_size: int = 1
) -> Any:
    """Maps over the items of a batch in the mask `where`, and returns zeros for the rest.

    A CPU does no work on the rest, and vectorizes `chunk_size` items at a time. An accelerator runs
    all as one batch.
    """
    if not devices.is_cpu():
        results = jax.vmap(function)(batch)
        return jax.tree.map(lambda x: jax.vmap(jnp.where)(where, x, jnp.zeros_like(x)), results)
    chunk_size = min(chunk_size, where.size)
    indices = arrays.indices_of(where, buckets.round_up_to_multiple(where.size, chunk_size))
    # The last chunk is padded with repetitions of the last item.
    chunks = jnp.where(indices < 0, indices.max(), indices).reshape(-1, chunk_size)

    def map_chunk(index: jax.Array, results: Any) -> Any:
        items = arrays.take(batch, chunks[index])
        outputs = map_batch(function, items) if chunk_size == 1 else jax.vmap(function)(items)
        return jax.tree.map(lambda xs, x: xs.at[chunks[index]].set(x), results, outputs)

    zeros = arrays.zeros(where.size, jax.eval_shape(function, arrays.take(batch, 0)))
    return lax.fori_loop(0, -(-arrays.count(where) // chunk_size), map_chunk, zeros)
