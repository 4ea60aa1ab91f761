"""The size-independent LCS policy.

Once per instance, `propagation` estimates the *expected remaining length* of a solution from each
position of each string. Once per level, the policy reads that estimate `u_i` for each of the `m`
strings at the beam's mean state, and applies a hinge penalty to the estimate of each child:

    scale    = √(min u + 1)
    slack_i  = (u_i − min u) / scale
    weight_i = softplus((surplus · scale · exp(2 a_i) + exp(b_i)) / 2 − slack_i)
    slope_i  = 4 · exp(c_i) · weight_i / (mean weight · √m)
    margin_i = scale · (weight_i + 0.5) · exp(d_i)
    cubic_i  = sigmoid(2 e_i − 2)
    y_i      = max(u_i + margin_i − the child's u_i, 0) / margin_i
    score    = −Σ_i slope_i · margin_i · ((1 − cubic_i) · y_i² / 2 + cubic_i · y_i³ / 3)

`weight_i` is the bottleneck weight of string `i`. A small network outputs `a` to `e`; with all
outputs at 0, this is the `handmade` policy. The score is invariant to permutations of the strings
and of the alphabet.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from plbs_jax.backend import arrays
from plbs_jax.guide import Level
from plbs_jax.lcs import messages, propagation
from plbs_jax.lcs.penalties import LengthTables, Penalties, build_length_tables, sum_penalties
from plbs_jax.lcs.space import SuccessorGraph
from plbs_jax.policies.networks import Head, TableGuide
from plbs_jax.strings.instance import Strings

_MIN_KMER_SIMILARITY = 0.02  # At or below this k-mer similarity, strings exchange no messages.


class Summary(NamedTuple):
    """Global statistics of an instance.

    Attributes:
      effective_alphabet_size: The size of a uniform alphabet with the same match probability.
      kmer_similarity: The fraction of k-mers that two strings share, in excess of chance.
      surplus: The relative excess of the LCS of `m` random strings over a greedy match in one.
      features: These and the string count, normalized as network inputs.
    """

    effective_alphabet_size: jax.Array
    kmer_similarity: jax.Array
    surplus: jax.Array
    features: jax.Array


class Tables(NamedTuple):
    """The per-instance tables, with the `[M]` inverse temperatures of their estimates."""

    length_tables: LengthTables
    summary: Summary
    inverse_temperature: jax.Array


class SlackStatistics(NamedTuple):
    """The distribution of the expected remaining length `u` over the strings.

    Attributes:
      mean: The mean of `u`.
      scale: `√(min u + 1)`, the spread of `u` for random strings.
      slack: `[M]` `(u − min u) / scale`.
      features: The same values, normalized as network inputs.
    """

    mean: jax.Array
    scale: jax.Array
    slack: jax.Array
    features: tuple[jax.Array, ...]


class GraphNetwork(nn.Module):
    """The learned parts of the graph policy."""

    hidden_size: int

    def setup(self) -> None:
        self.letter_head = Head(self.hidden_size, 1)
        # The explicit names are keys in stored policies.
        self.temperature_head = Head(self.hidden_size, 3, name="tilt_head")
        self.kmer_head = Head(self.hidden_size, 5, name="word_head")
        self.penalty_head = Head(self.hidden_size, 5, name="price_head")

    def prepare(self, graph: SuccessorGraph) -> Tables:
        strings = graph.strings
        composition = strings.count_letters() / jnp.maximum(strings.lengths, 1)[:, None]
        frequency = arrays.masked_mean(composition, strings.string_mask)
        kmers = messages.find_shared_kmers(strings, frequency)
        own_counts = lax.cond(
            _compute_kmer_similarity(strings, kmers) > _MIN_KMER_SIMILARITY,
            lambda: messages.count_in_own_string(kmers),
            lambda: jnp.ones(kmers.ids.shape, jnp.int16),
        )
        is_family = messages.are_homologous(kmers, own_counts, strings.num_strings)
        summary = _summarize(
            strings, frequency, is_family * _compute_kmer_similarity(strings, kmers)
        )
        expected_length, inverse_temperature = self._estimate_lengths(
            strings, composition, frequency, summary
        )
        settings = self.kmer_head(jnp.array([-1.0, 1.0]), *summary.features)  # For two rounds.
        expected_length = lax.cond(
            summary.kmer_similarity > _MIN_KMER_SIMILARITY,
            lambda: _exchange_messages(expected_length, kmers, own_counts != 1, settings),
            lambda: expected_length,
        )
        return Tables(build_length_tables(graph, expected_length), summary, inverse_temperature)

    def score(self, tables: Tables, level: Level) -> jax.Array:
        penalties, _, _ = self.compute_penalties(tables, level)
        return -sum_penalties(tables.length_tables, penalties, level.parents, level.beam_mask)

    def compute_penalties(
        self, tables: Tables, level: Level
    ) -> tuple[Penalties, jax.Array, jax.Array]:
        """Returns a level's penalties, its mean state's `[M]` `u`, and the mean `u` consumed."""
        length_tables, summary, inverse_temperature = tables
        strings = length_tables.graph.strings
        mean_state = jnp.round(arrays.masked_mean(level.parents, level.beam_mask)).astype(jnp.int32)
        indices = jnp.stack([mean_state, strings.lengths]), jnp.arange(mean_state.size)
        remaining, initial = arrays.take(length_tables.by_position, indices)
        mean, scale, slack, features = _compute_slack_statistics(strings, remaining)
        consumed = jnp.maximum(strings.average(initial) - mean, 0)
        log_rate = compute_log_rate(level.g[0, 0], consumed)
        a, b, c, d, e = self.penalty_head(
            *features, jnp.log(inverse_temperature), 2 * log_rate, *summary.features
        )
        bottleneck_weight = _compute_bottleneck_weight(
            summary.surplus * scale * jnp.exp(2 * a) + jnp.exp(b), slack
        )
        slope = bottleneck_weight / strings.average(bottleneck_weight) * strings.string_mask
        slope *= 4 * jnp.exp(c) / jnp.sqrt(strings.num_strings)
        margin = scale * (bottleneck_weight + 0.5) * jnp.exp(d)
        cubic = nn.sigmoid(2 * e - 2)
        penalties = Penalties(
            threshold=remaining + margin,
            quadratic=slope * (1 - cubic) / (2 * margin),
            cubic=slope * cubic / (3 * margin**2),
        )
        return penalties, remaining, consumed

    def _estimate_lengths(
        self, strings: Strings, composition: jax.Array, frequency: jax.Array, summary: Summary
    ) -> tuple[jax.Array, jax.Array]:
        """Returns `u` after two rounds of propagation, and the last inverse temperatures.

        The strings with the smallest `u` are the bottlenecks. The first round finds them, and the
        second upweights the letters that are frequent in them. The result interpolates between that
        round's `u` and `remaining length / effective_alphabet_size`.
        """

        def compute_log_ratio(fraction: jax.Array) -> jax.Array:
            return jnp.log(fraction * summary.effective_alphabet_size + 0.05)

        inverse_temperature = jnp.full(len(composition), 0.02 + summary.surplus / 2)
        expected_length = propagation.propagate_along_successors(
            strings, frequency, inverse_temperature
        )
        root_estimate = arrays.take(
            expected_length, (strings.lengths, jnp.arange(inverse_temperature.size))
        )
        _, scale, slack, features = _compute_slack_statistics(strings, root_estimate)
        log_match_rate = jnp.log(
            (root_estimate * summary.effective_alphabet_size + 1) / (strings.lengths + 1)
        )
        inverse_temperature, blend, string_weight = self.temperature_head(
            *features, 4 * log_match_rate, *summary.features
        )

        inverse_temperature = 0.02 + 2 * nn.sigmoid(
            2 * inverse_temperature + jnp.log(summary.surplus)
        )
        string_weight = (
            strings.string_mask
            * jnp.exp(string_weight)
            * _compute_bottleneck_weight(summary.surplus * scale + 1, slack)
        )
        bottleneck_log_ratio = arrays.dot(
            string_weight / string_weight.sum(), compute_log_ratio(composition)
        )
        min_frequency = jnp.where(strings.string_mask[:, None], composition, 1).min(axis=0)
        (weights,) = self.letter_head(
            compute_log_ratio(frequency),
            compute_log_ratio(min_frequency),
            4 * (bottleneck_log_ratio - compute_log_ratio(frequency)),
            *summary.features,
        )
        weights = frequency * jnp.exp(weights)
        expected_length = propagation.propagate_along_successors(
            strings, weights / (weights.sum() + 1e-9), inverse_temperature
        )
        by_length = jnp.arange(len(expected_length))[:, None] / summary.effective_alphabet_size
        blended = by_length + nn.sigmoid(blend + 1) * (expected_length - by_length)
        return blended, inverse_temperature


class GraphPolicy(TableGuide):
    """`GraphNetwork` as a guide."""

    def __init__(self, hidden_size: int = 16) -> None:
        super().__init__(GraphNetwork(hidden_size), is_pointwise=True)


def compute_log_rate(length: jax.Array, consumed: jax.Array) -> jax.Array:
    """Returns the log ratio of the solution length to the expected length consumed so far."""
    return jnp.log((length + 5) / (consumed + 5))


def compute_surplus(alphabet_size: ArrayLike, num_strings: ArrayLike) -> jax.Array:
    """Returns `Summary.surplus`, from the k at which one of σ^k k-mers matches all m strings."""
    return jnp.sqrt(2 * jnp.log(alphabet_size) * (1 - 1 / alphabet_size) / num_strings + 1e-4)


def _compute_kmer_similarity(strings: Strings, kmers: messages.SharedKmers) -> jax.Array:
    return kmers.share.sum() / jnp.maximum(strings.lengths.sum(), 1)


def _summarize(strings: Strings, frequency: jax.Array, kmer_similarity: jax.Array) -> Summary:
    num_strings = strings.num_strings
    effective_alphabet_size = 1 / jnp.clip(jnp.square(frequency).sum(), 1e-6, 1)
    surplus = compute_surplus(effective_alphabet_size, num_strings)
    features = [
        jnp.log(num_strings) / 2 - 1.5,
        4 / num_strings,
        jnp.log(effective_alphabet_size) - 1.5,
        2 / effective_alphabet_size,
        3 * jnp.sqrt(jnp.maximum(kmer_similarity, _MIN_KMER_SIMILARITY)) - 1,
    ]
    return Summary(effective_alphabet_size, kmer_similarity, surplus, jnp.stack(features))


def _compute_slack_statistics(strings: Strings, expected_length: jax.Array) -> SlackStatistics:
    mean = strings.average(expected_length)
    minimum = jnp.where(strings.string_mask, expected_length, jnp.inf).min()
    scale = jnp.sqrt(jnp.maximum(minimum, 0) + 1)
    slack = jnp.where(strings.string_mask, expected_length - minimum, 0) / scale
    features = (
        jnp.log1p(slack),
        jnp.arcsinh((expected_length - mean) / scale),
        jnp.log1p(strings.average(slack)),
        jnp.log(scale) - 2,
    )
    return SlackStatistics(mean, scale, slack, features)


def _compute_bottleneck_weight(surplus: jax.Array, slack: jax.Array) -> jax.Array:
    """Returns about how far each `u` is below the true remaining length, in units of `scale`."""
    return nn.softplus(surplus / 2 - slack) + 1e-6


def _exchange_messages(
    expected_length: jax.Array,
    kmers: messages.SharedKmers,
    is_repeated: jax.Array,
    settings: jax.Array,
) -> jax.Array:
    """Passes messages between the strings, with one round per column of `settings`."""
    log_share = jnp.log(jnp.maximum(kmers.share, 1e-9))

    def run_round(expected_length: jax.Array, setting: jax.Array) -> tuple[jax.Array, None]:
        strength, sharpness, repeat_penalty, span, decay_logit = setting
        log_confidence = 2 * strength + 2 * jnp.exp(sharpness / 2) * log_share
        confidence = jnp.exp(log_confidence - 4 * jnp.exp(repeat_penalty) * is_repeated)
        span = 5 * jnp.exp(span)
        decay = nn.sigmoid(decay_logit + 2)
        shifted = messages.propagate_across_strings(expected_length, kmers, confidence, span, decay)
        return shifted, None

    return lax.scan(run_round, expected_length, settings.T)[0]
