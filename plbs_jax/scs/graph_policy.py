"""The size-independent SCS policy.

Once per instance, each position of each string gets a *load*, the weighted length of its suffix,
and two vectors of *discounted counts*, which weight each remaining letter by a power of its
distance. A string with a higher load has a higher weight, and a letter that many strings need soon
is cheap, since one step advances all of them. For the child that takes letter `x`:

    weight_i = exp(rate · load_i) / Σ_j exp(rate · load_j at the beam's mean state)
    advanced = Σ weight_i, over the strings whose next letter is x
    demand_k = Σ_i weight_i · discounted_counts_k(i), minus `advanced` for the letter x
    cost     = Σ_i weight_i / rate − exp(b) · advanced
               + Σ_k 0.15 · exp(2 d_k) · Σ_letters √(demand_k + 0.03 · exp(2 e_k))
    score    = −8 · exp(c) · cost,    where rate = 1.2 · exp(a) / √(max load + 1)

One small network outputs `a` to `e` at each level. Another outputs the letter weights of the load
and the decay rates of the counts.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, scans
from plbs_jax.backend.rows import fold_rows
from plbs_jax.guide import Level
from plbs_jax.policies.networks import Head, TableGuide
from plbs_jax.scs.space import NextLetterTable
from plbs_jax.strings.instance import Strings

COLUMNS_PER_LETTER = 3  # The next letter, and counts with a fast and a slow decay.


class Tables(NamedTuple):
    """`[N + 1, M]` loads, `[M, N + 1, 3 A]` discounted counts, and instance features."""

    strings: Strings
    load: jax.Array
    discounted_counts: jax.Array
    features: jax.Array


class GraphNetwork(nn.Module):
    """The learned parts of the policy."""

    hidden_size: int

    def setup(self) -> None:
        self.letter_head = Head(self.hidden_size, 6)
        self.level_head = Head(self.hidden_size, 7)

    def prepare(self, space: NextLetterTable) -> Tables:
        strings = space.strings
        counts = arrays.masked_mean(strings.count_letters(), strings.string_mask)
        frequency = counts / jnp.maximum(counts.sum(), 1e-6)
        effective_alphabet_size = 1 / jnp.clip(jnp.square(frequency).sum(), 1e-6, 1)
        count = strings.num_strings
        features = jnp.stack(
            [
                jnp.log(count) - 3,
                4 / count,
                jnp.log(effective_alphabet_size) - 1.5,
                2 / effective_alphabet_size,
            ]
        )
        rarity_weight, repeat_weight, alternation_weight, bigram_weight, fast_decay, slow_decay = (
            self.letter_head(*features)
        )

        letters = strings.letters
        following, second_following = (
            jnp.pad(letters, ((k, 0), (0, 0)), constant_values=-1)[:-k] for k in (1, 2)
        )
        cost = jnp.exp(
            -(0.2 + rarity_weight / 2)
            * strings.gather_by_letter(jnp.log(frequency * effective_alphabet_size + 0.05))
            + (0.2 + repeat_weight) * (letters == following)
            + alternation_weight * (letters == second_following)
            - bigram_weight / 2 * _compute_bigram_log_ratio(strings, following, frequency)
        )
        cost = jnp.where(letters >= 0, cost, 0)
        cost *= strings.lengths.sum() / jnp.maximum(cost.sum(), 1e-6)
        decay = jnp.stack([0.0, nn.sigmoid(2 * fast_decay - 0.5), nn.sigmoid(2 * slow_decay + 1.5)])
        load = jnp.pad(jnp.cumsum(cost, axis=0), ((1, 0), (0, 0)))
        return Tables(strings, load, _compute_discounted_counts(space, decay), features)

    def score(self, tables: Tables, level: Level) -> jax.Array:
        strings = tables.strings
        string_mask = tables.strings.string_mask
        load = arrays.take(tables.load, (level.parents, jnp.arange(string_mask.size)))
        mean_load = arrays.masked_mean(load, level.beam_mask)
        max_load = mean_load.max()
        scale = jnp.sqrt(max_load + 1)
        slack = (max_load - mean_load) / scale
        a, b, c, *count_coefficients = self.level_head(
            jnp.log(scale) - 1.5,
            2 / scale,
            jnp.log(arrays.masked_mean(slack, string_mask) + 0.1),
            jnp.log(arrays.masked_mean(jnp.exp(-2 * slack), string_mask) + 1e-3) + 1,
            *tables.features,
        )
        rate = 1.2 * jnp.exp(a) / scale
        weight = jnp.exp(jnp.minimum(rate * (load - max_load), 20))
        total = arrays.dot(jnp.exp(-rate * scale * slack), string_mask)
        weight *= string_mask / total
        sums = sum_weighted_rows(strings, tables.discounted_counts, level.parents, weight)
        advanced, *demands = jnp.split(sums, COLUMNS_PER_LETTER, axis=1)

        cost = _sum_rows(weight) / rate - jnp.exp(b) * advanced
        for demand, d, e in zip(
            demands, count_coefficients[::2], count_coefficients[1::2], strict=True
        ):
            floor = 0.03 * jnp.exp(2 * e)
            before = jnp.sqrt(demand + floor)
            after = jnp.sqrt(nn.relu(demand - advanced) + floor)
            cost += 0.15 * jnp.exp(2 * d) * (_sum_rows(before) + after - before)
        return -8 * jnp.exp(c) * cost


def make_guide(hidden_size: int) -> TableGuide:
    return TableGuide(GraphNetwork(hidden_size), is_pointwise=True)


def sum_weighted_rows_reference(
    strings: Strings, table: jax.Array, nodes: jax.Array, weight: jax.Array
) -> jax.Array:
    """Returns `Σ_i weight[b, i] · table[i, nodes[b, i]]` for each node `b`."""
    rows = arrays.take(table, (jnp.arange(nodes.shape[1]), nodes))
    return jnp.einsum("bi,bic->bc", weight, rows, precision="highest")


@jax.custom_jvp
def sum_weighted_rows(
    strings: Strings, table: jax.Array, nodes: jax.Array, weight: jax.Array
) -> jax.Array:
    """Computes `sum_weighted_rows_reference` in one pass over rows, and uses its gradient."""

    def sum_for_node(node: jax.Array, weight: jax.Array) -> jax.Array:
        start = jnp.zeros(table.shape[2])
        return fold_rows(
            lambda total, row, w: total + w * row, start, strings.num_strings, table, node, weight
        )

    return jax.vmap(sum_for_node)(nodes, weight)


sum_weighted_rows.defjvp(
    lambda primals, tangents: jax.jvp(sum_weighted_rows_reference, primals, tangents)
)


def _sum_rows(x: jax.Array) -> jax.Array:
    return arrays.dot(x, jnp.ones(x.shape[1]))[:, None]


def _compute_discounted_counts(space: NextLetterTable, decay: jax.Array) -> jax.Array:
    """Counts the remaining letters, each weighted by `decay` to the power of its distance."""
    alphabet = jnp.tile(jnp.arange(space.strings.padded_letters), len(decay))
    decay = jnp.repeat(decay, space.strings.padded_letters)
    matches = jnp.float32(space.next_letters[:, :, None] == alphabet)
    return scans.accumulate_with_decay(matches, decay, jnp.int32(len(matches))).swapaxes(0, 1)


def _compute_bigram_log_ratio(
    strings: Strings, following: jax.Array, frequency: jax.Array
) -> jax.Array:
    """Returns `[N, M]` the log ratio of the observed to the expected count of each bigram."""
    bigram_mask = (strings.letters >= 0) & (following >= 0)
    slot_count = min(strings.padded_letters**2, 2**16)
    bigram = jnp.where(
        bigram_mask, (strings.letters * strings.padded_letters + following) % slot_count, 0
    )
    observed = arrays.take(jnp.zeros(slot_count, jnp.int32).at[bigram].add(bigram_mask), bigram)
    expected = strings.gather_by_letter(frequency) * arrays.take(
        frequency, jnp.maximum(following, 0)
    )
    return bigram_mask * jnp.log((observed + 1) / (expected * strings.lengths.sum() + 2))
