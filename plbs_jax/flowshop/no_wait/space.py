"""The state space of the no-wait flow shop.

As no job waits, the least delay between the starts of two jobs depends on those two alone. With an
dummy job to begin and end on, a schedule is then a tour, and its makespan is the sum of the delays.
A node is the unscheduled jobs and the last one so far, and an action is the next job.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax import assignment, rounding
from plbs_jax.backend import arrays, buckets, hashing
from plbs_jax.problem import Moves, Problem
from plbs_jax.stored_keys import pin_stored_keys


@pin_stored_keys(row_count="num_rows")
class Delays(NamedTuple):
    """One instance: `[N, N]` delays, of which `row_count` are not padding. Row 0 is a dummy job."""

    matrix: jax.Array
    row_count: jax.Array

    @property
    def row_mask(self) -> jax.Array:
        return jnp.arange(len(self.matrix)) < self.row_count

    @property
    def link_mask(self) -> jax.Array:
        """`[N, N]` which job can follow which."""
        return self.row_mask[:, None] & self.row_mask & ~jnp.eye(len(self.matrix), dtype=bool)


@pin_stored_keys(unscheduled="left")
class PartialSchedule(NamedTuple):
    """The start of a schedule: `[N]` which jobs are unscheduled, and the last one in it."""

    unscheduled: jax.Array
    last: jax.Array


@dataclasses.dataclass(frozen=True)
class NoWaitFlowShop(Problem):
    """Find the tour of least total delay."""

    def root(self, space: Delays) -> PartialSchedule:
        return PartialSchedule(space.row_mask.at[0].set(False), jnp.int32(0))

    def moves(self, space: Delays, node: PartialSchedule) -> Moves:
        closing_delays = jnp.where(arrays.count(node.unscheduled) == 1, space.matrix[:, 0], 0)
        unscheduled_salts, last_salts = hashing.get_random_words(2 * len(space.matrix)).reshape(
            2, -1
        )
        hashes = (
            jnp.where(node.unscheduled, unscheduled_salts, 0).sum() - unscheduled_salts + last_salts
        )
        return Moves(
            node.unscheduled, -arrays.take(space.matrix, node.last) - closing_delays, hashes
        )

    def extend(self, space: Delays, node: PartialSchedule, action: jax.Array) -> PartialSchedule:
        return PartialSchedule(
            node.unscheduled & (jnp.arange(node.unscheduled.size) != action), action
        )

    def prepare_bound(self, space: Delays) -> tuple[jax.Array, jax.Array]:
        """Returns integer row and column duals of the assignment problem; they bound each delay."""
        temperatures = (space.matrix.max() + 1) * np.geomspace(0.1, 1e-3, 60, dtype=np.float32)
        row_duals, column_duals = assignment.reduce_costs(
            space.matrix, space.link_mask, temperatures
        )
        exact = jnp.abs(row_duals).sum() + jnp.abs(column_duals).sum() < 2**23
        return jnp.where(exact, row_duals, 0), jnp.where(exact, column_duals, 0)

    def most_to_gain(self, tables: tuple[jax.Array, jax.Array], node: PartialSchedule) -> jax.Array:
        row_duals, column_duals = tables
        rest = (
            arrays.dot(node.unscheduled, row_duals + column_duals)
            + row_duals[node.last]
            + column_duals[0]
        )
        return jnp.where(node.unscheduled.any(), -rest, 0)

    def max_depth(self, space: Delays) -> int:
        return len(space.matrix)


NO_WAIT = NoWaitFlowShop()


def compute_delays(times: Any) -> Any:
    """Returns `[n + 1, n + 1]` delays for `[n, m]` times, in NumPy or in JAX like the input."""
    xp = times.__array_namespace__()
    ends = xp.cumsum(xp.pad(times, ((1, 0), (1, 0))), axis=1)
    result = xp.zeros((len(ends), len(ends)), ends.dtype)
    for machine in range(times.shape[1]):
        result = xp.maximum(result, ends[:, machine + 1, None] - ends[:, machine])
    return result


def get_padded_size(count: int) -> int:
    """Returns the padded size for so many jobs, the dummy job included."""
    return buckets.round_up(count, minimum=32, divisions=4 if count <= 128 else 2, min_step=16)


def choose_dtype(delays: np.ndarray) -> type:
    """Returns int32 if float32 may round the length of a tour and int32 holds each gain."""
    may_round = delays.max(axis=1).sum() >= rounding.FLOAT32_LIMIT
    return np.int32 if may_round and 2 * delays.max() < rounding.INT32_LIMIT else np.float32


def pad(matrix: np.ndarray, dtype: type = np.float32, size: int | None = None) -> Delays:
    """Pads delays to `size` rows, by default `get_padded_size`."""
    padding = (size or get_padded_size(len(matrix))) - len(matrix)
    return Delays(np.pad(matrix.astype(dtype), (0, padding)), np.int32(len(matrix)))  # type: ignore[arg-type]
