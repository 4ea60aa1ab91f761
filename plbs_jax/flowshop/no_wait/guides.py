"""The classic guide for tours, and the features for networks that see one node at a time."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays
from plbs_jax.flowshop.no_wait.space import Delays
from plbs_jax.guide import Guide, Level, Params


class Duals(NamedTuple):
    """`[N]` each: the part of a delay that is due to its first job, and to its second."""

    row_duals: jax.Array
    column_duals: jax.Array

    def estimate_costs(self, level: Level) -> jax.Array:
        """Returns `[B, A]` each child's delays so far, plus the duals of its open jobs."""
        both = self.row_duals + self.column_duals
        remaining_cost = arrays.dot(level.parents.unscheduled, both)
        return remaining_cost[:, None] - self.column_duals - level.g


def reduce_matrix(space: Delays) -> Duals:
    """Subtracts the minimum of each row from the delays, and then that of each column."""

    def compute_minima(matrix: jax.Array, axis: int) -> jax.Array:
        return jnp.where(space.row_mask, jnp.where(space.link_mask, matrix, jnp.inf).min(axis), 0)

    row_duals = compute_minima(space.matrix, 1)
    return Duals(row_duals, compute_minima(space.matrix - row_duals[:, None], 0))


@dataclasses.dataclass(frozen=True)
class ReducedCost(Guide):
    """Ranks by `g + h`, with the bound of the reduced matrix (Little et al., 1963) for `h`."""

    materializes_children: ClassVar[bool] = False
    is_pointwise = True

    def prepare(self, params: Params, space: Delays) -> Duals:
        return reduce_matrix(space)

    def score(self, params: Params, tables: Duals, level: Level) -> jax.Array:
        return -tables.estimate_costs(level)


def compute_features(space: Delays, level: Level) -> jax.Array:
    """Returns `[B * A, 4]` each child's bound, its cost so far and its last job's duals."""
    duals = reduce_matrix(space)
    unit = arrays.masked_mean(space.matrix[:, 0], space.row_mask) + 1e-6
    columns = jnp.broadcast_arrays(duals.estimate_costs(level), -level.g, *duals)
    values = jnp.stack(columns, axis=-1).reshape(-1, len(columns)) / unit
    return values - arrays.masked_mean(values, level.valid.ravel())
