"""The paper's features: a node's remaining string lengths, sorted ascending."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from plbs_jax.backend import arrays, devices
from plbs_jax.guide import Level
from plbs_jax.lcs.graph_policy import compute_surplus
from plbs_jax.lcs.space import SuccessorGraph, children_by_string
from plbs_jax.strings.instance import Shape


@dataclasses.dataclass(frozen=True)
class SortedLengths:
    """Gives `[B * A, m]` sorted remaining lengths, as fractions of `n`, for one instance size."""

    size: Shape

    def __call__(self, space: SuccessorGraph, level: Level) -> jax.Array:
        return _sort_child_lengths(space, level, self.size.num_strings).T / self.size.length


@dataclasses.dataclass(frozen=True)
class SortedSlack:
    """Gives the same lengths as a function of their slack over the shortest string.

        feature = −exp(−slack / 2),    slack = (length − min_length) / √(min_length + 4)

    `min_length` is the level's mean of the shortest length. A much longer string is rarely the
    bottleneck, so its feature saturates. Slack is clipped at −2, since a few outlier nodes would
    otherwise dominate the normalization and destabilize training.

    With `adapts_unit`, the divisor is `(√(σ · (min_length + 4)) + surplus · min_length) / 4`. It
    grows with the alphabet, and with the surplus of few strings, as the range that matters does.
    """

    size: Shape
    adapts_unit: bool = False

    def __call__(self, space: SuccessorGraph, level: Level) -> jax.Array:
        lengths = _sort_child_lengths(space, level, self.size.num_strings)
        min_length = arrays.masked_mean(lengths[0], level.valid.ravel())
        unit = jnp.sqrt(min_length + 4)
        if self.adapts_unit:
            surplus = compute_surplus(self.size.num_letters, self.size.num_strings)
            unit = (self.size.num_letters**0.5 * unit + surplus * min_length) / 4
        slack = jnp.maximum((lengths - min_length) / unit, -2)
        return -jnp.exp(-slack / 2).T


def _sort_child_lengths(space: SuccessorGraph, level: Level, num_strings: int) -> jax.Array:
    remaining = children_by_string(space, level.parents[:, :num_strings])
    return sort_columns(remaining.reshape(num_strings, -1))


def sort_columns(x: jax.Array) -> jax.Array:
    """Equals `jnp.sort(x, axis=0)`. A CPU sorts all columns at once, by a sorting network."""
    if not devices.is_cpu():
        return lax.sort(x, dimension=0, is_stable=False)
    # In a loop of single stages, XLA would copy the array at each.
    unroll = 1 if x.size < 2**12 else 2

    def compare_exchange(x: jax.Array, partner: jax.Array) -> tuple[jax.Array, None]:
        other = arrays.take(x, partner)
        is_lower = jnp.arange(len(x)) < partner
        x = jnp.where(is_lower[:, None], jnp.minimum(x, other), jnp.maximum(x, other))
        # XLA would fuse unrolled stages, and so duplicate their work.
        return lax.optimization_barrier(x) if unroll > 1 else x, None

    stages = jnp.asarray(_get_bitonic_partners(len(x)))
    return lax.scan(compare_exchange, x, stages, unroll=unroll)[0]


def _get_bitonic_partners(size: int) -> np.ndarray:
    """Returns `[stages, size]` the index that each row is compared with; its own if idle."""
    masks = []
    for order in range((size - 1).bit_length()):
        masks += [(2 << order) - 1, *(1 << bit for bit in reversed(range(order)))]
    rows = np.arange(size)
    partners = rows ^ np.array(masks, np.int32)[:, None]
    return np.where(partners < size, partners, rows)
