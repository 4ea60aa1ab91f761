"""One policy for no-wait flow shops of every size.

A node's remaining cost is close to the cost of giving each open job a successor: an assignment
problem. Sinkhorn's iteration solves its soft form, by scaling the rows and the columns of `K` in
turn until each open job has one successor and one predecessor:

    K_ij       = exp(−(reduced_ij + b · mutual_ij) / T),    where T = 0.5 · exp(a)
    u_i        = 1 / Σ_j K_ij · v_j,                        over the open jobs j
    v_j        = 1 / Σ_i K_ij · u_i,                        over the open jobs i
    bound      = Σ log u_i + Σ log v_j,                     over the child's open jobs
    score      = −2 · exp(c) · (delays so far + remaining duals + T · bound)

It runs for the whole instance, then for the mean of a level, and from there for each parent. A
small network gives `a`, `b` and `c`, and corrects the weight of what each round adds to the bound.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays
from plbs_jax.flowshop.no_wait import guides
from plbs_jax.flowshop.no_wait.guides import Duals
from plbs_jax.flowshop.no_wait.space import Delays
from plbs_jax.guide import Level
from plbs_jax.policies.networks import Head, TableGuide

_INSTANCE_ROUNDS, _LEVEL_ROUNDS, _PARENT_ROUNDS = 48, 6, 2
_FLOOR = 1e-9  # Of a link's weight, so that no message overflows.


class Tables(NamedTuple):
    """What the policy knows of an instance.

    Attributes:
      duals: Those of the whole soft assignment.
      unit: By how much a job's third best successor is usually worse than its best.
      reduced: `[N, N]` the delays less the duals, in units.
      mutual: `[N, N]` how much the assignment favours the reverse of each link, which no tour
        can take as well.
      features: Of the whole instance.
    """

    duals: Duals
    unit: jax.Array
    reduced: jax.Array
    mutual: jax.Array
    features: jax.Array


class GraphNetwork(nn.Module):
    """The learned parts of the policy."""

    hidden_size: int

    def setup(self) -> None:
        self.level_head = Head(self.hidden_size, 7 + 2 * _PARENT_ROUNDS)

    def prepare(self, space: Delays) -> Tables:
        links, row_mask = space.link_mask, space.row_mask

        def reduce_delays(duals: Duals) -> jax.Array:
            rest = space.matrix - duals.row_duals[:, None] - duals.column_duals
            return jnp.where(links, rest, 1e30)

        def compute_unit(duals: Duals) -> jax.Array:
            best = jnp.minimum(-lax.top_k(-reduce_delays(duals), 3)[0], spread)
            return arrays.masked_mean(best[:, 2] - best[:, 0], row_mask) + 1e-2 * spread

        def run_sinkhorn_step(duals: Duals, temperature: jax.Array) -> tuple[Duals, None]:
            kernel = jnp.exp(-reduce_delays(duals) / temperature) + _FLOOR * links
            row_duals = 1 / jnp.where(row_mask, arrays.dot(kernel, jnp.ones(row_mask.size)), 1)
            column_duals = 1 / jnp.where(row_mask, arrays.dot(row_duals, kernel), 1)
            steps = (temperature * jnp.log(x) for x in (row_duals, column_duals))
            return Duals(*map(jnp.add, duals, steps, strict=True)), None

        duals = guides.reduce_matrix(space)
        spread = jnp.where(links, reduce_delays(duals), 0).sum() / arrays.count(links) + 1e-3
        annealing = jnp.linspace(0, 1, _INSTANCE_ROUNDS // 2)
        duals = lax.scan(run_sinkhorn_step, duals, spread * 0.1**annealing)[0]
        duals = lax.scan(run_sinkhorn_step, duals, compute_unit(duals) * 0.4**annealing)[0]
        unit = compute_unit(duals)
        in_units = jnp.minimum(reduce_delays(duals) / unit, 1e3)
        mutual = jnp.exp(-nn.relu(in_units) / 0.4).T
        features = jnp.log(space.row_count) - 4, jnp.log(spread / unit) - 1.5
        return Tables(duals, unit, in_units, mutual, jnp.stack(features))

    def score(self, tables: Tables, level: Level) -> jax.Array:
        unscheduled, last = level.parents
        jobs = jnp.arange(unscheduled.shape[1])
        open_rows, open_columns = unscheduled | (jobs == last[:, None]), unscheduled | (jobs == 0)
        mean_row_mask, mean_column_mask = (
            arrays.masked_mean(x, level.beam_mask) for x in (open_rows, open_columns)
        )
        remaining = jnp.maximum(mean_column_mask.sum(), 1)
        a, b, c, *corrections = self.level_head(
            jnp.log(remaining) - 3,
            4 / remaining,
            3 * remaining * jnp.exp(-4 - tables.features[0]) - 1.5,
            *tables.features,
        )
        temperature = 0.5 * jnp.exp(a)
        kernel = jnp.exp(-(tables.reduced + b * tables.mutual) / temperature) + _FLOOR

        column_duals = jnp.ones(jobs.size)
        for _ in range(_LEVEL_ROUNDS):
            row_duals = 1 / arrays.dot(kernel, mean_column_mask * column_duals + _FLOOR)
            column_duals = 1 / arrays.dot(mean_row_mask * row_duals + _FLOOR, kernel)

        # Each half of a round raises a lower bound on a parent's soft assignment.
        row_sum, column_sum = _sum_logs(open_rows, row_duals), _sum_logs(open_columns, column_duals)
        bound = (1 + corrections.pop()) * (row_sum + column_sum)
        for _ in range(_PARENT_ROUNDS):
            row_duals = 1 / arrays.dot(open_columns * column_duals, kernel.T)
            column_duals = 1 / arrays.dot(open_rows * row_duals, kernel)
            previous_sums, (row_sum, column_sum) = (
                (row_sum, column_sum),
                (_sum_logs(open_rows, row_duals), _sum_logs(open_columns, column_duals)),
            )
            bound += (1 + corrections.pop()) * (row_sum - previous_sums[0]) + (
                1 + corrections.pop()
            ) * (column_sum - previous_sums[1])
        from_last = jnp.log(jnp.take_along_axis(row_duals, last[:, None], axis=1))
        own_link = arrays.take(tables.reduced, last)
        bound -= (1 + corrections.pop()) * from_last + (1 + corrections.pop()) * jnp.log(
            column_duals
        )
        cost = tables.duals.estimate_costs(level) / tables.unit + temperature * bound
        cost += corrections.pop() * jnp.minimum(own_link, 4)
        return -2 * jnp.exp(c) * (cost - lax.stop_gradient(cost[0, 0]))


def make_guide(hidden_size: int) -> TableGuide:
    return TableGuide(GraphNetwork(hidden_size), is_pointwise=True)


def _sum_logs(mask: jax.Array, messages: jax.Array) -> jax.Array:
    """Returns `[B, 1]` the sums of the logs of the messages at `[B, N]` open ends."""
    return arrays.dot(mask * jnp.log(messages), jnp.ones(mask.shape[1]))[:, None]
