"""The hand-made guide, and what the dueling network sees of a node."""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, devices
from plbs_jax.guide import Guide, Level, Params
from plbs_jax.items import ActionGroup, Items
from plbs_jax.jobshop.space import (
    NEVER,
    NextOperations,
    PartialSchedule,
    Tables,
    get_next_operations,
)

_MAX_EXPONENT = 40.0  # The product of two weights must be finite in float32.
_SHARPNESS = 8.0  # Makes the scores of a level differ by about 1, as logits should.


class Outlook(NamedTuple):
    """A node as floats, in mean processing times.

    Attributes:
      upcoming: The next operations, in the instance's own unit.
      job_mask: `[J]` which jobs are unfinished.
      now: The earliest start of any next operation.
      starts: `[J]` that of each; `now` for a finished job.
      machine_starts: `[M]` when each machine can start, which is not before `now`.
      job_bounds: `[J]` the makespan if each job never waited again.
      machine_bounds: `[M]` the makespan if each machine were never idle again.
      scale: The spread that future waits add to a bound. It grows as the root of the time left.
    """

    upcoming: NextOperations
    job_mask: jax.Array
    now: jax.Array
    starts: jax.Array
    machine_starts: jax.Array
    job_bounds: jax.Array
    machine_bounds: jax.Array
    scale: jax.Array


def compute_outlook(space: Tables, node: PartialSchedule) -> Outlook:
    upcoming = get_next_operations(space, node)
    job_mask = upcoming.starts < NEVER
    now = jnp.where(job_mask.any(), upcoming.starts.min(), node.machine_ready.max())
    starts = jnp.where(job_mask, upcoming.starts, now) / space.unit
    machine_starts = jnp.where(
        node.loads > 0, jnp.maximum(node.machine_ready, now), node.machine_ready
    )
    machine_bounds = (machine_starts + node.loads + space.machine_tails) / space.unit
    job_bounds = starts + upcoming.remaining_times / space.unit
    scale = jnp.sqrt(1 + node.loads.max() / space.unit / 2)
    per_job_and_machine = starts, machine_starts / space.unit, job_bounds, machine_bounds
    return Outlook(upcoming, job_mask, now / space.unit, *per_job_and_machine, scale)


@dataclasses.dataclass(frozen=True)
class SoftBound(Guide):
    """Ranks by a soft maximum of the bounds of the node, of each job and of each machine.

        cost = T · log Σ exp(bound / T),    where T is the level's mean `Outlook.scale`

    A child delays only its machine and the jobs of the conflict set, so it takes O(1) to score.
    """

    materializes_children: ClassVar[bool] = False

    def score(self, params: Params, tables: Tables, level: Level) -> jax.Array:
        outlooks = jax.vmap(functools.partial(compute_outlook, tables))(level.parents)
        temperature = arrays.masked_mean(outlooks.scale, level.beam_mask)
        compute_costs = functools.partial(self._compute_costs, tables, temperature)
        costs = jax.vmap(compute_costs)(outlooks, level.g)
        return devices.stop_fusion(-costs)

    def _compute_costs(
        self, space: Tables, temperature: jax.Array, outlook: Outlook, g: jax.Array
    ) -> jax.Array:
        upcoming = outlook.upcoming
        in_conflict = upcoming.conflict_mask
        peak = jnp.maximum(outlook.job_bounds.max(), outlook.machine_bounds.max())

        def weigh(bound: jax.Array) -> jax.Array:
            return jnp.exp(jnp.minimum((bound - peak) / temperature, _MAX_EXPONENT))

        is_other_machine = jnp.arange(space.loads.size) != upcoming.machine
        total = _sum_unfused(
            weigh(outlook.machine_bounds) * (space.machine_mask & is_other_machine)
        )
        total += _sum_unfused(weigh(outlook.job_bounds) * (outlook.job_mask & ~in_conflict))

        machine_start = arrays.take(outlook.machine_starts, upcoming.machine)
        idle_times = jnp.where(in_conflict, outlook.starts - machine_start, 0)
        total += weigh(arrays.take(outlook.machine_bounds, upcoming.machine) + idle_times)
        total += weigh(outlook.job_bounds)
        # The other jobs of the conflict set all start when the child's operation ends.
        undelayed = in_conflict * weigh(machine_start + upcoming.remaining_times / space.unit)
        delays = idle_times + upcoming.processing_times / space.unit
        total += jnp.maximum(_sum_unfused(undelayed) - undelayed, 0) * weigh(peak + delays)

        total += weigh(-g / space.unit)
        return _SHARPNESS * (peak + temperature * jnp.log(total + jnp.exp(-_MAX_EXPONENT)))


def _sum_unfused(values: jax.Array) -> jax.Array:
    """Fused with its neighbours, a short float sum takes several times as long."""
    return devices.stop_fusion(devices.stop_fusion(values).sum())


def describe_items(space: Tables, node: PartialSchedule) -> dict[str, Items]:
    """Describes the jobs and the machines. `facts` lie within about 1 at every size."""
    outlook = compute_outlook(space, node)
    upcoming, now, starts, scale = outlook.upcoming, outlook.now, outlook.starts, outlook.scale
    times = upcoming.processing_times / space.unit
    remaining = upcoming.remaining_times / space.unit
    next_steps = (
        jnp.arange(node.steps.size),
        jnp.minimum(node.steps + 1, space.routes.route_lengths),
    )
    next_machines, next_times = arrays.take((space.machines, space.processing_times), next_steps)
    has_next = next_steps[1] < space.routes.route_lengths
    queues = jnp.zeros(node.loads.size).at[upcoming.machines].add(times, mode="promise_in_bounds")
    queue_ends = outlook.machine_starts + queues
    machine_slacks = 2 * jax.nn.soft_sign(
        (outlook.machine_bounds - outlook.machine_bounds.max()) / scale
    )
    mean_remaining = _sum_unfused(remaining) / jnp.maximum(outlook.job_mask.sum(), 1)

    unbounded_job_facts = (
        (outlook.job_bounds - outlook.job_bounds.max()) / scale,
        starts - now,
        (remaining - mean_remaining) / scale,
        outlook.job_mask * (upcoming.starts - node.job_ready) / space.unit,
        2 * (starts - arrays.take(outlook.machine_starts, upcoming.machines)),
        arrays.take(queues, upcoming.machines) / 2,
        has_next * (arrays.take(queue_ends, next_machines) - starts - times) / 2,
        remaining / 2,
    )
    job_facts = (
        *map(jax.nn.soft_sign, unbounded_job_facts),
        times - 1,
        next_times / space.unit - 1,
        arrays.take(machine_slacks, upcoming.machines),
        has_next * arrays.take(machine_slacks, next_machines),
        jnp.float32(upcoming.conflict_mask),
    )
    unbounded_machine_facts = (
        outlook.machine_starts - now,
        queues / 2,
        node.loads / space.unit / 2,
        (queue_ends - now) / 2,
    )
    machine_facts = machine_slacks, *map(jax.nn.soft_sign, unbounded_machine_facts)
    return {
        "jobs": Items(
            amounts=(starts, outlook.job_bounds),
            facts=(*job_facts, *_describe_shop(space, outlook)),
            left=outlook.job_mask,
            mask=space.routes.route_lengths > 0,
        ),
        "machines": Items(
            amounts=(outlook.machine_bounds,), facts=machine_facts, mask=space.machine_mask
        ),
    }


def _describe_shop(space: Tables, outlook: Outlook) -> tuple[jax.Array, ...]:
    """Returns the time left, whether jobs or machines decide, the shape and the open jobs."""
    peak_difference = outlook.machine_bounds.max() - outlook.job_bounds.max()
    job_count = (space.routes.route_lengths > 0).sum()
    return (
        jnp.log(outlook.scale) - 1,
        jax.nn.soft_sign(peak_difference / outlook.scale),
        jnp.log(job_count / space.machine_mask.sum()) / 2,
        2 * outlook.job_mask.sum() / job_count - 1,
    )


def describe_actions(space: Tables, node: PartialSchedule) -> list[ActionGroup]:
    """Returns the idle time that each action leaves, and for how long it holds the machine."""
    outlook = compute_outlook(space, node)
    upcoming = outlook.upcoming
    idle_times = outlook.starts - arrays.take(outlook.machine_starts, upcoming.machine)
    delays = idle_times + upcoming.processing_times / space.unit
    features = tuple(upcoming.conflict_mask * values for values in (idle_times, delays))
    return [ActionGroup(axes=("jobs",), features=features)]


def compute_features(space: Tables, node: PartialSchedule, g: jax.Array) -> jax.Array:
    """Returns bounds relative to the root's, for the networks that see one child at a time."""
    outlook = compute_outlook(space, node)
    mean_bound = (outlook.machine_bounds * space.machine_mask).sum() / space.machine_mask.sum()
    bounds = -g / space.unit, outlook.job_bounds.max(), outlook.machine_bounds.max(), mean_bound
    return 10 * (jnp.stack(bounds) * space.unit / (space.root_bound + 1) - 1)
