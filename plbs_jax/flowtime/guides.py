"""The published guide, and the features for networks that see one node at a time."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays
from plbs_jax.backend.max_plus import fold_stages
from plbs_jax.flowshop.fronts import PaddedShop, convert_to_floats
from plbs_jax.flowtime.space import PartialSchedule
from plbs_jax.guide import Guide, Level, Params


@dataclasses.dataclass(frozen=True)
class FlowtimeAndIdleTime(Guide):
    """The guide of Libralesso, Focke, Secardin and Jost (2022), for `k` of `n` jobs scheduled:

    cost = k/n · flowtime so far + (1 − k/n) · k/m · idle time so far
    """

    materializes_children: ClassVar[bool] = False

    def score(self, params: Params, tables: PaddedShop, level: Level) -> jax.Array:
        tables, level = convert_to_floats((tables, level))
        unscheduled, front = level.parents
        work = tables.processing_times.sum(axis=0)
        elapsed = fold_stages(
            lambda total, operation, machine_mask: total + operation.end * machine_mask,
            front,
            tables.processing_times,
            tables.machine_mask,
        )
        idle = elapsed - arrays.dot(~unscheduled, work)[:, None] - work
        scheduled_count = tables.job_count - unscheduled[0].sum() + 1
        progress = scheduled_count / tables.job_count
        return progress * level.g - (1 - progress) * scheduled_count / tables.machine_count * idle


def compute_features(space: PaddedShop, node: PartialSchedule, g: jax.Array) -> jax.Array:
    """Returns the flowtime so far, and the front and the remaining work as they add to the rest."""
    unscheduled_count = node.unscheduled.sum()
    work = space.processing_times.mean(axis=0)
    terms = (
        node.completion_times[0],
        node.completion_times.mean(),
        node.completion_times[-1],
        arrays.dot(node.unscheduled, work),
    )
    return jnp.stack([g, *(unscheduled_count * x for x in terms)]) / (
        space.job_count * work.sum() + 1
    )
