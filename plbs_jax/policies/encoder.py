"""The graph network of the dueling policy, which runs once per instance.

It embeds each item from its constants and its links. For each set variable and element variable,
it also gives `[K, L]` kernels, which say what the variable means to each item of a linked set.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax import assignment
from plbs_jax.backend import arrays
from plbs_jax.items import Items, Links, Sets
from plbs_jax.policies.networks import Dense
from plbs_jax.policies.observation import compress, measure_scale

_NODE_SIZE, _EDGE_SIZE, _ROUND_COUNT = 32, 16, 2
# Of Sinkhorn's iteration, for a table whose typical entry is scaled to `_TABLE_SCALE`.
_TABLE_SCALE, _TEMPERATURES = 1e4, np.geomspace(2e3, 50, 12, dtype=np.float32)
KERNEL_COUNT = 4  # For each variable and linked set.

Pair = tuple[str, str]


class Encoding(NamedTuple):
    """The encoder's outputs.

    Attributes:
      embeddings: For each set, `[H, K]`.
      kernels: For each pair (source set, target set), `[V, C, K, L]`: `C` kernels for each of the
        source's subsets, and then for each of its elements.
    """

    embeddings: dict[str, jax.Array]
    kernels: dict[Pair, jax.Array]


class Encoder(nn.Module):
    """Passes messages along the links between item sets."""

    hidden_size: int

    @nn.compact
    def __call__(self, sets: Sets, links: Links) -> Encoding:
        """Encodes the `sets` of the root node."""
        edges = {pair: Dense(_EDGE_SIZE)(x) for pair, x in _make_edge_features(sets, links).items()}
        nodes = {name: Dense(_NODE_SIZE)(_make_item_features(x)) for name, x in sets.items()}

        def embed_pairs(source: str, target: str) -> jax.Array:
            from_source = Dense(_EDGE_SIZE)(nodes[source])[:, None]
            pairs = nn.relu(edges[source, target] + from_source + Dense(_EDGE_SIZE)(nodes[target]))
            return jnp.where((sets[source].mask[:, None] & sets[target].mask)[..., None], pairs, 0)

        for _ in range(_ROUND_COUNT):
            inputs = {name: [x] for name, x in nodes.items()}
            for source, target in edges:
                pairs = embed_pairs(source, target)
                source_count = jnp.maximum(sets[source].mask.sum(), 1)
                inputs[target] += [pairs.sum(axis=0) / source_count, pairs.max(axis=0)]
            means = [arrays.masked_mean(nodes[name], items.mask) for name, items in sets.items()]
            for name in sets:
                hidden = Dense(_NODE_SIZE)(jnp.hstack(inputs[name]))
                hidden += Dense(_NODE_SIZE)(jnp.concatenate(means))
                nodes[name] += Dense(_NODE_SIZE)(nn.relu(hidden))

        kernels = {}
        for source, target in edges:
            if variable_count := len(sets[source].subsets) + len(sets[source].elements):
                outputs = Dense(variable_count * KERNEL_COUNT)(embed_pairs(source, target))
                outputs = jnp.moveaxis(outputs, -1, 0)
                kernels[source, target] = outputs.reshape(variable_count, -1, *outputs.shape[1:])
        return Encoding({name: Dense(self.hidden_size)(x).T for name, x in nodes.items()}, kernels)


def _make_item_features(items: Items) -> jax.Array:
    """Returns `[K, F]` features that do not depend on the units."""
    mask = items.mask
    index = jnp.arange(mask.size)
    columns = [jnp.ones(mask.size), *items.subsets, *(index == x for x in items.elements)]
    if items.ordered:
        columns.append(2 * index / jnp.maximum(mask.sum() - 1, 1) - 1)
    features = jnp.stack(columns, axis=-1, dtype=jnp.float32) - 0.5
    facts = (fact for fact in items.facts if fact.ndim)
    if not (numbers := (*items.constants, *items.amounts, *facts)):
        return features
    values = jnp.where(mask, jnp.stack(numbers), 0)
    deviations = jnp.where(mask, values - values.mean(axis=1, keepdims=True, where=mask), 0)
    values = jnp.concatenate([values, deviations])
    return jnp.hstack([features, compress(values.T / jax.vmap(measure_scale)(values))])


def _make_edge_features(sets: Sets, links: Links) -> dict[Pair, jax.Array]:
    """Returns `[K, L, F]` for both directions of each link, and within each set with data."""
    blocks: dict[Pair, list[jax.Array]] = {}
    for name, items in sets.items():
        if (items.subsets and items.constants) or (name, name) in links:
            blocks[name, name] = [jnp.eye(items.mask.size)[..., None]]
    for (source, target), tables in sorted(links.items()):
        mask = sets[source].mask[:, None] & sets[target].mask
        describe = functools.partial(_describe_table, mask=mask, is_square=source == target)
        features = jax.vmap(describe, 2, 2)(jnp.atleast_3d(tables)).reshape(*mask.shape, -1)
        blocks.setdefault((source, target), []).append(features)
        blocks.setdefault((target, source), []).append(features.swapaxes(0, 1))
    return {pair: jnp.concatenate(blocks[pair], axis=-1) for pair in sorted(blocks)}


def _describe_table(table: jax.Array, mask: jax.Array, is_square: bool) -> jax.Array:
    """Returns `[K, L, F]` a table and its reduced costs, in units that the table itself gives.

    Offsets of whole rows and columns can hide the good entries. The reduced costs have none.
    """
    values = jnp.where(mask & jnp.isfinite(table), table, 0).astype(jnp.float32)
    if table.dtype == jnp.bool:
        return values[..., None]
    values /= measure_scale(values)
    if is_square:
        mask &= ~jnp.eye(len(mask), dtype=bool)
    rows, columns = assignment.reduce_costs(_TABLE_SCALE * values, mask, _TEMPERATURES)
    reduced = jnp.where(mask, values - (rows[:, None] + columns) / _TABLE_SCALE, 0)
    reduced = jnp.maximum(reduced, 0) / (measure_scale(reduced) + 1e-3)
    smallest = jnp.where(values != 0, jnp.abs(values), jnp.inf).min(axis=1)
    near_scale = 2 * measure_scale(jnp.where(jnp.isfinite(smallest), smallest, 0))
    features = (
        compress(values),
        jnp.exp(-jnp.abs(values) / near_scale),
        compress(reduced),
        mask * jnp.exp(-8 * reduced),
    )
    return jnp.stack(features, axis=-1)
