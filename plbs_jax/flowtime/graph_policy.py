"""One policy for flow shops of every size: `prices`, with what is known about flowtime built in.

A delay of the front costs once for each of the `r` jobs that are left, and those jobs would best
run shortest first. With `PaddedShop.standardize` times:

    w      = softmax(the machines' prices for being left)
    τ_j    = Σ_k w_k · time_kj
    wait_j = total time_j + Σ_i min(τ_i, τ_j), over the jobs i that the beam has left
    cost   = flowtime so far + r · Σ_k w_k · front_k + Σ_j wait_j, over the unscheduled jobs
             + √r · (the prices of the unscheduled jobs, and of the gaps between adjacent fronts)
    score  = −exp(a) · cost / √r

`prices.PriceNetwork` gives the prices, and `a` follows from its summary of the level.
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
        self.sharpness = ZeroDense(1)

    def prepare(self, shop: PaddedShop) -> tuple[PaddedShop, jax.Array, jax.Array]:
        shop, unit, shift = shop.standardize()
        return shop, unit, shift * (jnp.cumsum(shop.machine_mask) - 1)

    def score(self, tables: tuple[PaddedShop, jax.Array, jax.Array], level: Level) -> jax.Array:
        shop, unit, offsets = tables
        unscheduled = level.parents.unscheduled
        front = level.parents.completion_times / unit - offsets
        unscheduled_fraction, mean_state = (
            arrays.masked_mean(x, level.beam_mask) for x in (unscheduled, front)
        )
        sets = _describe_items(shop, unscheduled_fraction, mean_state)
        priced, summary = self.prices(sets, {("machines", "jobs"): shop.processing_times[None]})
        machines, jobs = priced["machines"], priced["jobs"]

        count = jnp.maximum(unscheduled_fraction.sum(), 1)
        later_count = jnp.maximum(count - 1, 0)
        sqrt_count = jnp.sqrt(count)
        weight = nn.softmax(machines.remaining_cost * 1.5, where=shop.machine_mask)
        per_job = _compute_waiting_times(
            arrays.dot(weight, shop.processing_times), unscheduled_fraction
        ) + shop.processing_times.sum(axis=0)
        per_job += sqrt_count * jobs.remaining_cost
        per_job = (per_job - arrays.dot(per_job, unscheduled_fraction) / count) * (count > 1.5)
        cost = (
            (level.g[0, 0] - level.g) / unit + arrays.dot(unscheduled, per_job)[:, None] - per_job
        )

        # The first machine has no gap before it, and neither has padding.
        scale = jnp.sqrt(later_count + 1e-9) * (
            shop.machine_mask & (jnp.arange(mean_state.size) > 0)
        )
        gap_slope, linear_coefficient, curve = (
            scale * x[0]
            for x in (machines.slope, machines.linear_coefficient, machines.quadratic_coefficient)
        )
        slope = later_count * weight + gap_slope - jnp.pad(gap_slope[1:], (0, 1))
        breakpoint = 2.5 * jnp.exp((machines.breakpoint[0] - 1) / 2)
        per_machine = mean_state, slope, breakpoint, linear_coefficient, curve + 0.1 * scale
        cost += fold_stages(_add_price, front, shop.processing_times, *per_machine)
        return devices.stop_fusion(-jnp.exp(self.sharpness(summary)) / sqrt_count * cost)


def make_guide(hidden_size: int) -> TableGuide:
    return TableGuide(GraphNetwork(hidden_size))


def _compute_waiting_times(duration: jax.Array, unscheduled_fraction: jax.Array) -> jax.Array:
    """Returns `[N]` what each job adds to the total wait, if the shortest run first."""
    return arrays.dot(jnp.minimum(duration[:, None], duration), unscheduled_fraction)


def _describe_items(
    shop: PaddedShop, unscheduled_fraction: jax.Array, front: jax.Array
) -> dict[str, Items]:
    """Describes the beam's mean node, which has a fraction of each job unscheduled."""
    times = shop.processing_times
    machine_mask = shop.machine_mask
    count = jnp.maximum(unscheduled_fraction.sum(), 1)
    mean_time = times.sum(axis=0) / shop.machine_count
    priorities = unscheduled_fraction * jnp.exp(
        -4 * (mean_time - jnp.where(unscheduled_fraction > 0, mean_time, 1e3).min())
    )
    load, early_load = (
        arrays.dot(times, x) / (x.sum() + 1e-9) for x in (unscheduled_fraction, priorities)
    )
    excess_load = load - arrays.masked_mean(load, machine_mask)
    machine_facts = 4 * (load - load.max()), jnp.sqrt(count) * excess_load, 4 * early_load
    steps = jnp.abs(jnp.diff(times, axis=0))
    job_facts = (
        *(
            times[0],
            times[shop.machine_count - 1],
            4 * _compute_waiting_times(mean_time, unscheduled_fraction) / count,
        ),
        3 * arrays.masked_mean(steps, machine_mask[1:]),
    )
    gaps = jnp.diff(front, prepend=front[:1])
    return {
        "machines": Items((gaps,), machine_facts, machine_mask.astype(jnp.float32), ordered=True),
        "jobs": Items(facts=job_facts, left=unscheduled_fraction, are_actions=True),
    }


def _add_price(
    total: jax.Array,
    operation: StageTimes,
    mean_state: jax.Array,
    slope: jax.Array,
    *hinge_parameters: jax.Array,
) -> jax.Array:
    """Adds a machine's curve, with the slope on its front and the rest on the gap before it."""
    return (
        total
        + slope * (operation.end - mean_state)
        + prices.compute_hinge_penalty(operation.end - operation.arrival, *hinge_parameters)
    )
