"""Selecting the highest scores of a level."""

import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays, devices

_MAX_HEAP_WIDTH = 16  # Up to this width, the heap of `lax.top_k` is fastest on a CPU too.
_MIN_KEY = jnp.iinfo(jnp.int32).min


def select_top_k(scores: jax.Array, valid: jax.Array, count: int) -> jax.Array:
    """Returns the indices of the `count` best valid scores, in unspecified order, padded with -1.

    NaN is the worst score, and the lower index wins a tie.
    """
    limit = jnp.finfo(jnp.float32).max
    scores = jnp.where(scores > -limit, scores, -limit).astype(jnp.float32)

    def select_by_heap() -> jax.Array:
        selected_count = min(count, scores.size)
        top_scores, index = lax.top_k(jnp.where(valid, scores, -jnp.inf), selected_count)
        index = jnp.where(top_scores > -jnp.inf, index, -1)
        return jnp.pad(index, (0, count - selected_count), constant_values=-1)

    def select_by_threshold() -> jax.Array:
        bits = lax.bitcast_convert_type(scores, jnp.int32)
        keys = jnp.where(valid, jnp.where(bits < 0, _MIN_KEY - bits, bits), _MIN_KEY)
        # Under a plain `vmap`, each iteration of the inner loop would copy the whole result.
        select = jax.custom_batching.sequential_vmap(lambda keys: _select_top_keys(keys, count))
        if keys.size % arrays.BLOCK:  # Fused with the padding, no later step would be vectorised.
            keys = devices.stop_fusion(arrays.pad_to_blocks(devices.stop_fusion(keys), _MIN_KEY))
        return select(keys)

    uses_threshold = count > _MAX_HEAP_WIDTH and devices.is_cpu()
    return select_by_threshold() if uses_threshold else select_by_heap()


def _select_top_keys(keys: jax.Array, count: int) -> jax.Array:
    """Returns, in ascending order, the indices of the highest keys that exceed `_MIN_KEY`."""
    threshold = jnp.maximum(_find_threshold(keys, count), _MIN_KEY + 1)
    tie_quota = count - arrays.count(keys > threshold)
    return arrays.indices_of(keys >= threshold, count, keys == threshold, tie_quota)


def _find_threshold(keys: jax.Array, count: int) -> jax.Array:
    """Bisects for a value that at most `count` keys exceed and at least `count` keys reach."""

    def bisect(interval: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = interval
        middle = (low & high) + ((low ^ high) >> 1)  # The mean, without overflow.
        above_count = arrays.count(keys > middle)
        low = jnp.where(above_count == count, middle, low)
        low = jnp.where(above_count > count, middle + 1, low)
        return low, jnp.where(above_count > count, high, middle)

    highest = keys.max()
    lowest = jnp.where(keys > _MIN_KEY, keys, highest).min()
    highest = jnp.where(arrays.count(keys > _MIN_KEY) <= count, lowest, highest)
    return lax.while_loop(lambda interval: interval[0] < interval[1], bisect, (lowest, highest))[0]
