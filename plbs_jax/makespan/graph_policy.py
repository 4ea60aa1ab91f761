"""One policy for flow shops of every size: `prices`, with what is known about makespan built in.

Each machine's *span* is its two fronts plus its remaining work, and the makespan will be the
longest span. With `PaddedShop.standardize` times, and `r` unscheduled jobs:

    w     = softmax(the machines' prices for being left + 2 · span / √r)
    cost  = Σ_k w_k · span_k + exp(b) · bound / r
            + (the prices of unscheduled jobs, of spans, and of the gaps within each front) / √m
    score = −4 · exp(a) · cost

`prices.PriceNetwork` gives the prices, and `a` and `b` follow from its summary of the level. It
sees the machines in the order in which the next job meets them, so both ends share its weights.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from plbs_jax import prices
from plbs_jax.backend import arrays, devices
from plbs_jax.backend.max_plus import StageTimes, fold_stages
from plbs_jax.flowshop.fronts import PaddedShop
from plbs_jax.guide import Level
from plbs_jax.policies.networks import TableGuide, ZeroDense
from plbs_jax.prices import Items


class GraphNetwork(nn.Module):
    """The learned parts of the policy."""

    hidden_size: int

    def setup(self) -> None:
        self.prices = prices.PriceNetwork(self.hidden_size)
        self.weights = ZeroDense(2)

    def prepare(self, shop: PaddedShop) -> tuple[PaddedShop, PaddedShop, jax.Array, jax.Array]:
        return shop, *shop.standardize()

    def score(
        self, tables: tuple[PaddedShop, PaddedShop, jax.Array, jax.Array], level: Level
    ) -> jax.Array:
        raw_shop, shop, unit, shift = tables
        nodes = level.parents
        times, machine_mask = (
            jnp.where(nodes.is_backward[0], x[::-1], x)
            for x in (shop.processing_times, shop.machine_mask)
        )
        offsets = shift * jnp.maximum(jnp.cumsum(machine_mask) - 1, 0)

        def standardize(front: jax.Array, offsets: jax.Array) -> jax.Array:
            """Also subtracts about one `shift` for each job that the front holds."""
            first = arrays.masked_mean(
                jnp.where(machine_mask, front, jnp.inf).min(axis=1), level.beam_mask
            )
            return machine_mask * jnp.maximum(
                (front - first * shift / (1 + shift)) / unit - offsets, 0
            )

        active_front = standardize(nodes.active_end.completion_times, offsets)
        opposite_front = standardize(nodes.opposite_end.completion_times, offsets.max() - offsets)
        remaining_times = nodes.compute_remaining_times(raw_shop) / unit + offsets
        opposite_gaps = -jnp.diff(opposite_front, append=0)
        unscheduled_fraction, *mean_state = (
            arrays.masked_mean(x, level.beam_mask)
            for x in (
                nodes.unscheduled,
                active_front + remaining_times,
                jnp.diff(active_front, prepend=0),
                opposite_gaps,
            )
        )
        span = mean_state[0]
        count = jnp.maximum(unscheduled_fraction.sum(), 1)
        slack = jnp.where(machine_mask, span, 0).max() - span
        sets = _describe_items(times, machine_mask, unscheduled_fraction, slack, *mean_state[1:])
        priced, summary = self.prices(sets, {("machines", "jobs"): times[None]})
        machines = priced["machines"]
        a, b = self.weights(summary)

        weight = nn.softmax(
            1.5 * machines.remaining_cost - 2 * slack / jnp.sqrt(count), where=machine_mask
        )
        per_job = priced["jobs"].remaining_cost * (count > 1.5)
        cost = arrays.dot(nodes.unscheduled, per_job)[:, None] - per_job
        cost += jnp.exp(b) * (level.g[0, 0] - level.g) / unit / count

        # Rows: the slack of the span, the gap in the active front, and that in the opposite one.
        scale = machine_mask / jnp.sqrt(shop.machine_count)
        slope, linear_coefficient, curve = (
            scale * x
            for x in (machines.slope, machines.linear_coefficient, machines.quadratic_coefficient)
        )
        breakpoint = jnp.array([[1.0], [2.0], [2.0]]) * jnp.exp((machines.breakpoint - 1) / 2)
        curve += 0.02 * scale
        of_slack, of_active, of_opposite = zip(
            slope, breakpoint, linear_coefficient, curve, strict=True
        )
        cost += arrays.dot(
            _compute_price(opposite_gaps, *of_opposite), jnp.ones(machine_mask.size)
        )[:, None]

        def add_price(
            total: jax.Array,
            operation: StageTimes,
            span_offset: jax.Array,
            *coefficients: jax.Array,
        ) -> jax.Array:
            gap = operation.end - operation.arrival
            return (
                total
                + _compute_price(span_offset - operation.start, *coefficients[:4])
                + _compute_price(gap, *coefficients[4:])
            )

        per_machine = span - remaining_times, -weight, *of_slack[1:], *of_active
        cost += fold_stages(add_price, active_front, times, *per_machine)
        return devices.stop_fusion(-4 * jnp.exp(a) * cost)


def make_guide(hidden_size: int) -> TableGuide:
    return TableGuide(GraphNetwork(hidden_size))


def _compute_price(x: jax.Array, slope: jax.Array, *hinge_parameters: jax.Array) -> jax.Array:
    return slope * x + prices.compute_hinge_penalty(x, *hinge_parameters)


def _describe_items(
    times: jax.Array,
    machine_mask: jax.Array,
    unscheduled_fraction: jax.Array,
    slack: jax.Array,
    *gaps: jax.Array,
) -> dict[str, Items]:
    """Describes the beam's mean node, which has a fraction of each job unscheduled."""
    count = jnp.maximum(unscheduled_fraction.sum(), 1)
    machine_count = machine_mask.sum()
    load = arrays.dot(times, unscheduled_fraction) / count
    variance = arrays.dot(jnp.square(times - load[:, None]), unscheduled_fraction) / count
    machine_facts = 4 * slack / jnp.sqrt(count), 4 * slack / count, 4 * load, 8 * variance

    positions = machine_mask * (2 * jnp.cumsum(machine_mask) - 1 - machine_count) / machine_count
    first, last = (
        times[jnp.argmax(x)] for x in (-positions + machine_mask, positions + machine_mask)
    )
    steps = jnp.abs(jnp.diff(times, axis=0))
    job_facts = (
        *(first, last, arrays.dot(positions, times) / jnp.sqrt(machine_count)),
        3 * arrays.masked_mean(steps, machine_mask[1:] & machine_mask[:-1]),
    )
    return {
        "machines": Items(
            (slack, *gaps), machine_facts, machine_mask.astype(jnp.float32), ordered=True
        ),
        "jobs": Items(facts=job_facts, left=unscheduled_fraction, are_actions=True),
    }
