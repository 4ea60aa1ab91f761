"""The published guide, and the features for networks that see one node at a time."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, devices
from plbs_jax.backend.max_plus import StageTimes, fold_stages
from plbs_jax.flowshop.fronts import PaddedShop, convert_to_floats
from plbs_jax.guide import Guide, Level, Params
from plbs_jax.makespan.space import PartialSchedule


@dataclasses.dataclass(frozen=True)
class BoundAndIdleTime(Guide):
    """The guide of Libralesso, Focke, Secardin and Jost (2022), for `k` of `n` jobs scheduled:

    cost = bound · (k/n + (1 − k/n) · Σ over both ends and all machines of idle time / front)
    """

    materializes_children: ClassVar[bool] = False

    def score(self, params: Params, tables: PaddedShop, level: Level) -> jax.Array:
        tables, level = convert_to_floats((tables, level))
        unscheduled, active_end, opposite_end, is_backward, _ = level.parents
        machine_mask = jnp.where(is_backward[0], tables.machine_mask[::-1], tables.machine_mask)

        def add_idle_fraction(
            total: jax.Array,
            operation: StageTimes,
            busy_times: jax.Array,
            machine_mask: jax.Array,
        ) -> jax.Array:
            return total + machine_mask * (operation.start - busy_times) / jnp.maximum(
                operation.end, 1
            )

        idle = fold_stages(
            add_idle_fraction,
            active_end.completion_times,
            tables.processing_times,
            active_end.busy_times,
            machine_mask,
            is_backward=is_backward[0],
        )
        idle += arrays.dot(
            (opposite_end.completion_times - opposite_end.busy_times)
            / jnp.maximum(opposite_end.completion_times, 1),
            machine_mask,
        )[:, None]
        progress = 1 - (unscheduled[0].sum() - 1) / tables.job_count
        return devices.stop_fusion(level.g * (progress + (1 - progress) * idle))


def compute_features(space: PaddedShop, node: PartialSchedule, g: jax.Array) -> jax.Array:
    """Returns the bound, the mean idle time at each end, and the mean remaining work."""
    idle = (
        (end.completion_times - end.busy_times).mean()
        for end in (node.active_end, node.opposite_end)
    )
    work = arrays.dot(node.unscheduled, space.processing_times.mean(axis=0))
    return 10 * jnp.stack([g, *idle, work / 10]) / (space.processing_times.sum(axis=1).max() + 1)
