"""The constrained LCS policy: the LCS policy's score, minus a penalty for each pattern's state.

Penalties are in solution letters. Let `L` be the expected remaining length, and `w` the expected
number of random letters needed to match a pattern's `r` unmatched letters. With `x = log(w / L)`:

    required:   the r-th unmatched letter costs  exp(a) · sigmoid(x + b) + exp(c) · fraction²
    forbidden:  the r-th unmatched letter gains  exp(a) · softplus(b − x)

`fraction` is the largest fraction of a string's suffix that the pattern's suffix requires. A
forbidden pattern with few unmatched letters also blocks its next letter. That costs a fraction of
`L`, with diminishing cost for further patterns that block the same letter.

Both too low and too high a penalty on required letters lead to dead ends. So each node is scored
with a low and a high weight on that penalty, and ranked by the smaller gap to the level's best.

Small networks output `a`, `b` and the other coefficients for each pattern at each level. The
parameters of the LCS policy are the shipped ones, and are frozen in training.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays, devices
from plbs_jax.guide import Guide, Level, Params
from plbs_jax.lcs import graph_policy, policies
from plbs_jax.lcs.patterns.space import Patterns, Space, gather_by_pattern
from plbs_jax.lcs.penalties import sum_penalties
from plbs_jax.policies.networks import Head

_REQUIRED_WEIGHTS = 0.7, 4  # The low and the high weight of the required patterns' penalty.
_LCS_HIDDEN_SIZE = 24  # The hidden size of the shipped LCS policy.


class Tables(NamedTuple):
    """An instance, the tables of the LCS policy, and `[A]` letter frequencies."""

    space: Space
    unconstrained: graph_policy.Tables
    frequency: jax.Array


class _PatternStatistics(NamedTuple):
    """Statistics of one set of patterns at the beam's mean state.

    Attributes:
      remaining: `[P]` the unmatched length of each pattern.
      x: `[K + 1, P]` as in the module docstring, for every unmatched length.
      features: The network inputs.
    """

    remaining: jax.Array
    x: jax.Array
    features: tuple


class PatternNetwork(nn.Module):
    """Returns `[B, A]` costs of the required and forbidden patterns, and a factor for scores."""

    hidden_size: int

    @nn.compact
    def __call__(
        self, tables: Tables, level: Level, remaining_length: jax.Array, log_rate: jax.Array
    ) -> tuple[jax.Array, ...]:
        space = tables.space
        nodes = level.parents
        summary = tables.unconstrained.summary
        shared = jnp.log(remaining_length) / 2 - 2, 2 * log_rate, *summary.features
        required_cost = cost = jnp.zeros(level.g.shape)

        def compute_statistics(patterns: Patterns, remaining: jax.Array) -> _PatternStatistics:
            mean_state = jnp.round(arrays.masked_mean(remaining, level.beam_mask)).astype(jnp.int32)
            waiting_time = jnp.where(
                patterns.next_letters < 0, 0, 1 / tables.frequency[patterns.next_letters]
            )
            x = jnp.log((waiting_time.cumsum(axis=0) + 0.5) / remaining_length)
            current_x = gather_by_pattern(x, mean_state)
            pattern_mask = mean_state > 0
            others = (
                jnp.log1p((pattern_mask * y).sum()) - 1
                for y in (nn.sigmoid(2 * current_x), nn.sigmoid(-2 * current_x))
            )
            total_unmatched = jnp.log1p(mean_state.sum() / remaining_length)
            return _PatternStatistics(
                mean_state,
                x,
                (current_x / 2, 2 / (mean_state + 1), total_unmatched, *others, *shared),
            )

        if nodes.required.size:
            remaining, x, features = compute_statistics(space.required, nodes.required)
            suffix_lengths = arrays.masked_mean(nodes.strings, level.beam_mask) + 1
            required_fraction = jnp.minimum(
                (space.min_suffix_lengths / suffix_lengths).max(axis=2), 1.5
            )
            head = Head(self.hidden_size, 3, name="required")
            a, b, c = head(2 * gather_by_pattern(required_fraction, remaining) - 1, *features)
            steps = (
                jnp.exp(a - 0.3) * nn.sigmoid(x + 2 * b) + jnp.exp(c - 1.5) * required_fraction**2
            )
            required_cost = _sum_over_patterns(
                space.required, nodes.required, steps.cumsum(axis=0), cost.shape[1]
            )

        if nodes.forbidden.size:
            patterns = space.forbidden
            _, x, features = compute_statistics(patterns, nodes.forbidden)
            a, b, c, d = Head(self.hidden_size, 4, name="forbidden")(*features)
            steps = jnp.exp(a - 1.5) * nn.softplus(2 * b - x - 1.5)
            cost -= _sum_over_patterns(
                patterns, nodes.forbidden, steps.cumsum(axis=0), cost.shape[1]
            )
            block_probability = (patterns.next_letters >= 0) * nn.sigmoid(-2 * (x + c + 0.7))
            block_weight = (
                block_probability * jnp.exp(d - 1) / jnp.maximum(jnp.arange(len(x)), 1)[:, None]
            )
            cost += _compute_blocking_cost(
                patterns, nodes.forbidden, block_weight, 0.3 * remaining_length * tables.frequency
            )
        # A temperature that changes no ranking. Without it, training would distort the penalties to
        # fit the loss.
        return required_cost, cost, jnp.exp(Head(self.hidden_size, 1, name="sharpness")(*shared)[0])


@dataclasses.dataclass(frozen=True)
class GraphPolicy(Guide):
    """Combines `PatternNetwork` with the LCS policy. `hidden_size=0` makes both handcrafted."""

    materializes_children: ClassVar[bool] = False
    is_pointwise = True  # A duplicate changes no maximum.
    hidden_size: int

    def init(self, key: jax.Array, space: Space, level: Level) -> Params:
        unconstrained = jax.tree.map(jnp.asarray, policies.load_policy().params)
        tables = self.prepare({"strings": unconstrained}, space)
        one = jnp.float32(1)
        pattern_params = PatternNetwork(self.hidden_size).init(key, tables, level, one, one)
        return {"strings": unconstrained, "patterns": pattern_params}

    def prepare(self, params: Params, space: Space) -> Tables:
        strings = space.graph.strings
        counts = arrays.masked_mean(strings.count_letters(), strings.string_mask) + 0.01
        return Tables(
            space, self._apply_lcs_network(params, "prepare", space.graph), counts / counts.sum()
        )

    def score(self, params: Params, tables: Tables, level: Level) -> jax.Array:
        nodes = level.parents
        unconstrained = level._replace(parents=nodes.strings, g=nodes.length[:, None] + 1.0)
        penalties, remaining, consumed = self._apply_lcs_network(
            params, "compute_penalties", tables.unconstrained, unconstrained
        )
        string_mask = tables.space.graph.strings.string_mask
        deficit = penalties.threshold - remaining
        slope = (deficit * (2 * penalties.quadratic + 3 * penalties.cubic * deficit)).sum()
        # Solution letters per unit of expected length: a prior for random strings, updated with the
        # observed rate.
        length = unconstrained.g[0, 0]
        prior_rate = 1 + tables.unconstrained.summary.surplus
        rate = (length + 10) / (consumed + 10 / prior_rate)
        log_rate = graph_policy.compute_log_rate(length, consumed)
        remaining_length = rate * jnp.where(string_mask, remaining, jnp.inf).min().clip(0)
        score_per_letter = slope / rate
        network = PatternNetwork(self.hidden_size)
        outputs: Any = network.apply(
            params.get("patterns", {}), tables, level, remaining_length + 1, log_rate
        )
        required_cost, cost, sharpness = outputs
        length_tables = tables.unconstrained.length_tables
        total_penalty = sum_penalties(length_tables, penalties, nodes.strings, level.beam_mask)
        score = -total_penalty - score_per_letter * cost
        weighted_scores = [
            score - weight * score_per_letter * required_cost for weight in _REQUIRED_WEIGHTS
        ]
        gaps = (x - jnp.where(level.valid, x, -1e30).max() for x in weighted_scores)
        return sharpness * (jnp.maximum(*gaps) if nodes.required.size else score)

    def _apply_lcs_network(self, params: Params, method: str, *args: Any) -> Any:
        network = graph_policy.GraphNetwork(_LCS_HIDDEN_SIZE if self.hidden_size else 0)
        return network.apply(lax.stop_gradient(params.get("strings", {})), *args, method=method)


def _sum_over_patterns(
    patterns: Patterns, remaining: jax.Array, table: jax.Array, num_letters: int
) -> jax.Array:
    """Returns `[B, A]` each child's sum of a `[K + 1, P]` table, for `[B, P]` parents."""
    entries = (
        gather_by_pattern(table, remaining),
        gather_by_pattern(table, jnp.maximum(remaining - 1, 0)),
        patterns.heads(remaining),
    )
    # Use the layout `[P, A, B]`: a CPU reduces the first axis much faster than the middle one.
    current, after, heads = devices.stop_fusion([x.T[:, None] for x in entries])
    return jnp.where(heads == jnp.arange(num_letters)[:, None], after, current).sum(axis=0).T


def _compute_blocking_cost(
    patterns: Patterns, remaining: jax.Array, block_weight: jax.Array, letter_cost: jax.Array
) -> jax.Array:
    """Returns `[B, A]` the cost of the letters that each child's forbidden patterns block."""

    def compute_for_children(remaining: jax.Array) -> jax.Array:
        after = jnp.maximum(remaining - 1, 0)
        letters = jnp.arange(letter_cost.size)
        heads = patterns.heads(remaining)
        current = arrays.dot(gather_by_pattern(block_weight, remaining), heads[:, None] == letters)
        demand = jnp.where(letters[:, None] == letters, 0, current)
        demand = demand.at[heads, patterns.heads(after)].add(gather_by_pattern(block_weight, after))
        return (letter_cost * demand / (1 + demand)).sum(axis=1)

    return jax.vmap(compute_for_children)(remaining)
