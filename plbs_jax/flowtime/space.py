"""The state space of the permutation flow shop with least total flowtime.

A node is the unscheduled jobs and the front. An action is the next job, at the cost of its
completion time.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, devices
from plbs_jax.backend.max_plus import compute_end_times, fold_stages
from plbs_jax.flowshop.fronts import PaddedShop
from plbs_jax.problem import Moves, Problem
from plbs_jax.stored_keys import pin_stored_keys


@pin_stored_keys(unscheduled="left", completion_times="front")
class PartialSchedule(NamedTuple):
    """The start of a schedule: `[N]` which jobs are unscheduled, and the `[M]` front."""

    unscheduled: jax.Array
    completion_times: jax.Array


@dataclasses.dataclass(frozen=True)
class TotalFlowtime(Problem):
    """Find the order of jobs with the least sum of completion times."""

    def root(self, space: PaddedShop) -> PartialSchedule:
        return PartialSchedule(space.job_mask, space.heads)

    def moves(self, space: PaddedShop, node: PartialSchedule) -> Moves:
        end = fold_stages(
            lambda _, operation: operation.end,
            node.completion_times,
            space.processing_times,
            reduce=jnp.max,
        )
        return Moves(node.unscheduled, devices.stop_fusion(-end))

    def extend(
        self, space: PaddedShop, node: PartialSchedule, action: jax.Array
    ) -> PartialSchedule:
        front = compute_end_times(
            node.completion_times, arrays.take(space.processing_times.T, action)
        )
        return PartialSchedule(
            node.unscheduled & (jnp.arange(node.unscheduled.size) != action), front
        )

    def max_depth(self, space: PaddedShop) -> int:
        return space.processing_times.shape[1]


FLOWTIME = TotalFlowtime()
