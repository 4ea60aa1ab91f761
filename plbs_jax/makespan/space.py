"""The state space of the permutation flow shop with least makespan.

A schedule read backwards is one for the machines in reverse, and is just as long. So the search
adds jobs at the two ends in turn, and both ends choose from many jobs. No schedule can be
shorter than a node's

    bound = max over the machines of (front at the start + remaining work + front at the end)

which is the makespan once no job is left. An action is a job, at the cost of the bound's rise.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax.backend import arrays, devices
from plbs_jax.backend.max_plus import StageTimes, compute_end_times, fold_stages
from plbs_jax.flowshop.fronts import PaddedShop
from plbs_jax.problem import Moves, Problem
from plbs_jax.stored_keys import pin_stored_keys


@pin_stored_keys(completion_times="front", busy_times="busy")
class ScheduleEnd(NamedTuple):
    """One end of a schedule: `[M]` its front, and how long each machine works before that."""

    completion_times: jax.Array
    busy_times: jax.Array


@pin_stored_keys(unscheduled="left", active_end="near", opposite_end="far", is_backward="backwards")
class PartialSchedule(NamedTuple):
    """Both ends of a schedule. Machines are in the order in which the next job meets them.

    Attributes:
      unscheduled: `[N]` which jobs are unscheduled.
      active_end: The end that takes the next job.
      opposite_end: The other end.
      is_backward: Whether the next job goes to the back.
      bound: As above, but 0 at the root, so that the costs add up to the makespan.
    """

    unscheduled: jax.Array
    active_end: ScheduleEnd
    opposite_end: ScheduleEnd
    is_backward: jax.Array
    bound: jax.Array

    def compute_remaining_times(self, shop: PaddedShop) -> jax.Array:
        """Returns `[..., M]` the remaining work plus the opposite end's front."""
        work = shop.processing_times.sum(axis=1)
        work = jnp.where(self.is_backward[..., None], work[::-1], work)
        return (
            work
            - self.active_end.busy_times
            - self.opposite_end.busy_times
            + self.opposite_end.completion_times
        )


@dataclasses.dataclass(frozen=True)
class Makespan(Problem):
    """Find the order of jobs in which the last one ends soonest."""

    bound_is_free: ClassVar[bool] = True

    def root(self, space: PaddedShop) -> PartialSchedule:
        active_end, opposite_end = (
            ScheduleEnd(front, jnp.zeros_like(front)) for front in (space.heads, space.tails)
        )
        return PartialSchedule(
            space.job_mask,
            active_end,
            opposite_end,
            jnp.bool(False),
            jnp.zeros((), space.heads.dtype),
        )

    def moves(self, space: PaddedShop, node: PartialSchedule) -> Moves:
        bound = _compute_child_bounds(node, space, space.processing_times)
        return Moves(node.unscheduled, devices.stop_fusion(node.bound - bound))

    def extend(
        self, space: PaddedShop, node: PartialSchedule, action: jax.Array
    ) -> PartialSchedule:
        time = arrays.take(space.processing_times.T, action)
        (bound,) = _compute_child_bounds(node, space, time[:, None])
        time = jnp.where(node.is_backward, time[::-1], time)
        extended_end = ScheduleEnd(
            compute_end_times(node.active_end.completion_times, time),
            node.active_end.busy_times + time,
        )
        active_end, opposite_end = jax.tree.map(jnp.flip, (node.opposite_end, extended_end))
        unscheduled = node.unscheduled & (jnp.arange(node.unscheduled.size) != action)
        return PartialSchedule(unscheduled, active_end, opposite_end, ~node.is_backward, bound)

    def most_to_gain(self, tables: PaddedShop, node: PartialSchedule) -> jax.Array:
        return jnp.float32(0)

    def max_depth(self, space: PaddedShop) -> int:
        return space.processing_times.shape[1]


MAKESPAN = Makespan()


def decode_order(actions: np.ndarray) -> np.ndarray:
    """Returns the jobs from the first to the last."""
    return np.concatenate([actions[::2], actions[1::2][::-1]])


def encode_order(order: np.ndarray) -> np.ndarray:
    """The inverse of `decode_order`."""
    return np.column_stack([order, order[::-1]]).ravel()[: len(order)]


def _compute_child_bounds(node: PartialSchedule, shop: PaddedShop, times: jax.Array) -> jax.Array:
    """Returns the bounds of the children that add the jobs with these `[M, J]` times."""

    def update_bound(
        bound: jax.Array, operation: StageTimes, remaining_times: jax.Array
    ) -> jax.Array:
        return jnp.maximum(bound, operation.start + remaining_times)

    remaining_times = node.compute_remaining_times(shop)
    return fold_stages(
        update_bound,
        node.active_end.completion_times,
        times,
        remaining_times,
        is_backward=node.is_backward,
        reduce=jnp.max,
    )
