"""The state space of the job shop.

An action schedules the next operation of a job as early as possible. Only the conflict set of
Giffler and Thompson (1960) is feasible: of all next operations take the one that can end first,
and branch on those that can start on its machine before then. The paths are the active schedules,
and one of them is optimal. An action costs the rise of a lower bound on the makespan.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax.backend import arrays, buckets, hashing
from plbs_jax.jobshop.instance import JobShop
from plbs_jax.problem import Moves, Problem

NEVER = 2**30  # Later than every time; see `instance.MAX_TOTAL_TIME`.


class Routes(NamedTuple):
    """One instance, or a time window of a schedule, in int32. Padded jobs have no operations.

    Attributes:
      machines: `[J, K]` the machine of each operation.
      processing_times: `[J, K]`, 0 for padding.
      route_lengths: `[J]` the number of operations of each job.
      job_heads: `[J]` the release time of each job.
      job_tails: `[J]` the time that must follow its last operation.
      machine_heads: `[M]` the release time of each machine.
      machine_tails: `[M]` the time that must follow its last operation.
    """

    machines: Any
    processing_times: Any
    route_lengths: Any
    job_heads: Any
    job_tails: Any
    machine_heads: Any
    machine_tails: Any


class Tables(NamedTuple):
    """An instance with a final column for finished jobs.

    Attributes:
      routes: The instance.
      machines: `[J, K + 1]`.
      processing_times: `[J, K + 1]`.
      remaining_times: `[J, K + 1]` of each operation, the rest of its job and the job's tail.
      loads: `[M]` the total processing time of each machine.
      machine_tails: `[M]` the least time that follows a machine's last operation.
      machine_mask: `[M]` which machines have operations.
      root_bound: The lower bound before any decision.
      unit: The mean processing time, as a float.
    """

    routes: Routes
    machines: jax.Array
    processing_times: jax.Array
    remaining_times: jax.Array
    loads: jax.Array
    machine_tails: jax.Array
    machine_mask: jax.Array
    root_bound: jax.Array
    unit: jax.Array


class PartialSchedule(NamedTuple):
    """A node.

    Attributes:
      steps: `[J]` the index of each job's next operation.
      job_ready: `[J]` when that can start, as far as the job is concerned; `NEVER` after the last.
      machine_ready: `[M]` when each machine becomes free.
      loads: `[M]` the processing time that each machine has left.
      bound: A lower bound on the makespan, but 0 at the root. It is the negated sum of the gains.
    """

    steps: jax.Array
    job_ready: jax.Array
    machine_ready: jax.Array
    loads: jax.Array
    bound: jax.Array


class NextOperations(NamedTuple):
    """The next operation of each job, as `[J]` arrays, and the machine that is branched on.

    Attributes:
      machines: Their machines.
      starts: Their earliest starts; `NEVER` for a finished job.
      processing_times: Their processing times.
      remaining_times: See `Tables`.
      conflict_mask: The conflict set.
      machine: Its machine.
    """

    machines: jax.Array
    starts: jax.Array
    processing_times: jax.Array
    remaining_times: jax.Array
    conflict_mask: jax.Array
    machine: jax.Array


def get_next_operations(space: Tables, node: PartialSchedule) -> NextOperations:
    jobs = jnp.arange(node.steps.size)
    tables = space.machines, space.processing_times, space.remaining_times
    machines, times, remaining_times = arrays.take(tables, (jobs, node.steps))
    starts = jnp.maximum(node.job_ready, arrays.take(node.machine_ready, machines))
    ends = starts + times
    first_end = ends.min()
    first_job = jnp.where(ends == first_end, jobs, jobs.size - 1).min()
    machine = arrays.take(machines, first_job)
    # An operation that takes no time does not start before its own end.
    is_early = (starts < first_end) | (jobs == first_job)
    conflict_mask = (machines == machine) & is_early & (starts < NEVER)
    return NextOperations(machines, starts, times, remaining_times, conflict_mask, machine)


def compute_child_bounds(
    space: Tables, node: PartialSchedule, upcoming: NextOperations
) -> jax.Array:
    """Returns `[J]` the lower bound after each job of the conflict set."""
    starts = jnp.where(upcoming.conflict_mask, upcoming.starts, 0)
    machine_rest = arrays.take(node.loads + space.machine_tails, upcoming.machine)
    own_bounds = starts + jnp.maximum(upcoming.remaining_times, machine_rest)

    # The other jobs of the conflict set wait until the operation ends.
    remaining = jnp.where(upcoming.conflict_mask, upcoming.remaining_times, 0)
    is_longest = remaining == remaining.max()
    is_only_longest = is_longest & (is_longest.sum() == 1)
    longest_other = jnp.where(is_only_longest, (remaining * ~is_longest).max(), remaining.max())
    other_bounds = starts + upcoming.processing_times + longest_other
    return jnp.maximum(
        jnp.maximum(own_bounds, other_bounds), jnp.maximum(node.bound, space.root_bound)
    )


@dataclasses.dataclass(frozen=True)
class JobShopProblem(Problem):
    """Find the schedule with the least makespan."""

    bound_is_free: ClassVar[bool] = True

    def prepare(self, instance: Routes) -> Tables:
        routes = jax.tree.map(jnp.asarray, instance)
        machines = jnp.pad(routes.machines, ((0, 0), (0, 1)))
        times = jnp.pad(routes.processing_times, ((0, 0), (0, 1)))
        mask = jnp.arange(times.shape[1]) < routes.route_lengths[:, None]
        remaining_times = mask * (
            jax.lax.cumsum(times, 1, reverse=True) + routes.job_tails[:, None]
        )
        zeros = jnp.zeros_like(routes.machine_heads)
        loads = zeros.at[machines].add(times)
        least_tails = (
            (zeros + NEVER).at[machines].min(jnp.where(mask, remaining_times - times, NEVER))
        )
        machine_mask = least_tails < NEVER
        machine_tails = machine_mask * jnp.maximum(routes.machine_tails, least_tails)
        root_bound = jnp.maximum(
            (mask[:, 0] * (routes.job_heads + remaining_times[:, 0])).max(),
            (machine_mask * (routes.machine_heads + loads + machine_tails)).max(),
        )
        unit = jnp.maximum(times.sum(), 1) / jnp.maximum(mask.sum(), 1)
        per_machine = loads, machine_tails, machine_mask
        return Tables(routes, machines, times, remaining_times, *per_machine, root_bound, unit)

    def root(self, space: Tables) -> PartialSchedule:
        routes = space.routes
        job_ready = jnp.where(routes.route_lengths > 0, routes.job_heads, NEVER)
        steps = jnp.zeros_like(routes.route_lengths)
        return PartialSchedule(steps, job_ready, routes.machine_heads, space.loads, jnp.int32(0))

    def moves(self, space: Tables, node: PartialSchedule) -> Moves:
        upcoming = get_next_operations(space, node)
        bounds = compute_child_bounds(space, node, upcoming)
        ends = upcoming.starts + upcoming.processing_times
        identity = _hash_children(space, node, upcoming.machine, ends) + arrays.mix_bits(bounds)
        gain = node.bound - bounds
        return Moves(upcoming.conflict_mask, gain, identity, most_to_gain=jnp.zeros(gain.shape))

    def extend(self, space: Tables, node: PartialSchedule, action: jax.Array) -> PartialSchedule:
        upcoming = get_next_operations(space, node)
        per_job = (
            upcoming.starts,
            upcoming.processing_times,
            compute_child_bounds(space, node, upcoming),
        )
        start, time, bound = arrays.take(per_job, action)
        is_job = jnp.arange(node.steps.size) == action
        is_machine = jnp.arange(node.loads.size) == upcoming.machine
        end = jnp.minimum(start + time, NEVER)
        return PartialSchedule(
            steps=jnp.minimum(node.steps + is_job, space.routes.route_lengths),
            job_ready=jnp.where(is_job, _get_ready_times(space, node, end), node.job_ready),
            machine_ready=jnp.where(is_machine, end, node.machine_ready),
            loads=node.loads - is_machine * time,
            bound=bound,
        )

    def most_to_gain(self, tables: Tables, node: PartialSchedule) -> jax.Array:
        return jnp.float32(0)

    def max_depth(self, space: Tables) -> int:
        return space.routes.machines.size


JOB_SHOP = JobShopProblem()


def _get_ready_times(space: Tables, node: PartialSchedule, ends: jax.Array) -> jax.Array:
    """Returns `[J]` each job's `job_ready` if its next operation ends at these times."""
    return jnp.where(node.steps + 1 < space.routes.route_lengths, ends, NEVER)


def _hash_children(
    space: Tables, node: PartialSchedule, machine: jax.Array, ends: jax.Array
) -> jax.Array:
    """Returns `[J]` hashes that sum over jobs and machines. A child changes one term of each."""
    job_salts = hashing.get_random_words(node.steps.size)
    machine_salts = jnp.asarray(hashing.get_random_words(node.loads.size, seed=1))
    job_terms = arrays.mix_bits(node.job_ready + job_salts * (node.steps + 1))
    machine_terms = arrays.mix_bits(node.machine_ready + machine_salts)
    new_job_terms = arrays.mix_bits(
        _get_ready_times(space, node, ends) + job_salts * (node.steps + 2)
    )
    new_machine_terms = arrays.mix_bits(ends + arrays.take(machine_salts, machine))
    unchanged = job_terms.sum() + machine_terms.sum() - arrays.take(machine_terms, machine)
    return unchanged - job_terms + new_job_terms + new_machine_terms


def get_padded_shape(job_count: int, route_length: int, machine_count: int) -> tuple[int, int, int]:
    """Returns the padded `J`, `K` and `M`."""
    round_up = functools.partial(buckets.round_up, minimum=8, divisions=4, min_step=8)
    return round_up(job_count), round_up(route_length), round_up(machine_count)


def pad(routes: Routes, shape: tuple[int, int, int] | None = None) -> Routes:
    """Pads an instance to a shape, by default that of `get_padded_shape`."""
    job_count, route_length = routes.machines.shape
    shape = shape or get_padded_shape(job_count, route_length, len(routes.machine_heads))
    job_count, route_length, machine_count = shape
    shapes = [(job_count, route_length)] * 2 + [(job_count,)] * 3 + [(machine_count,)] * 2

    def pad_field(values: Any, target: tuple[int, ...]) -> Any:
        xp = values.__array_namespace__()
        widths = [
            (0, size - current_size)
            for size, current_size in zip(target, values.shape, strict=True)
        ]
        return xp.pad(values.astype(np.int32), widths)

    return Routes(*map(pad_field, routes, shapes, strict=True))


def make_routes(machines: Any, times: Any, route_lengths: Any, machine_count: int) -> Routes:
    """Returns a padded instance with no release times and no tails."""
    per_job, per_machine = np.zeros(len(machines)), np.zeros(machine_count)
    return pad(Routes(machines, times, route_lengths, per_job, per_job, per_machine, per_machine))


def pad_shop(shop: JobShop) -> Routes:
    return make_routes(shop.machines, shop.processing_times, shop.route_lengths, shop.machine_count)
