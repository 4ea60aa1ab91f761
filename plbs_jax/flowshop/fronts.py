"""A permutation flow shop as arrays, and how a job passes through its machines.

A *front* is the time at which each machine becomes free. The next job leaves machine `k` at

    end_k = max(end_{k−1}, front_k) + time_k

which `backend.max_plus` computes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax import rounding
from plbs_jax.backend import buckets
from plbs_jax.stored_keys import pin_stored_keys


@pin_stored_keys(
    processing_times="times",
    job_count="num_jobs",
    machine_count="num_machines",
    heads="before",
    tails="after",
)
class PaddedShop(NamedTuple):
    """One instance, or a window of an order.

    Attributes:
      processing_times: `[M, N]`, in the type of `choose_dtype`. Padding comes last, and is 0.
      job_count: The number of jobs that are not padding.
      machine_count: The number of such machines.
      heads: `[M]` the front of the jobs before the window.
      tails: `[M]` how long the jobs after it take, from when each machine can start on them.
    """

    processing_times: jax.Array
    job_count: jax.Array
    machine_count: jax.Array
    heads: jax.Array
    tails: jax.Array

    @property
    def machine_mask(self) -> jax.Array:
        return jnp.arange(len(self.processing_times)) < self.machine_count

    @property
    def job_mask(self) -> jax.Array:
        return jnp.arange(self.processing_times.shape[1]) < self.job_count

    def standardize(self) -> tuple[PaddedShop, jax.Array, jax.Array]:
        """Returns the instance with times of `time / unit − shift`, and those two numbers.

        Subtracting a constant from all times changes no order's rank. So the times get a mean of 1,
        and at least the spread of uniform ones. The front of machine `k` falls by `k · shift`.
        """
        mask = self.machine_mask[:, None] & self.job_mask
        mean = self.processing_times.mean(where=mask)
        unit = jnp.clip(3**0.5 * self.processing_times.std(where=mask), mean / 1000, mean) + 1e-6
        shift = mean / unit - 1
        return (
            self._replace(processing_times=mask * (self.processing_times / unit - shift)),
            unit,
            shift,
        )


def convert_to_floats[Tree](tree: Tree) -> Tree:
    """Converts the times of a shop or of nodes, which may be int32, for a guide."""
    return jax.tree.map(lambda x: jnp.float32(x) if x.ndim and x.dtype == jnp.int32 else x, tree)


def get_padded_shape(job_count: int, machine_count: int) -> tuple[int, int]:
    """Returns the padded numbers of machines and jobs. Padding costs time, so there is little."""
    padded_job_count = buckets.round_up(job_count, minimum=24, divisions=8, min_step=8)
    return buckets.round_up_to_multiple(machine_count, 5), padded_job_count


def choose_dtype(times: np.ndarray, term_count: int = 1) -> type:
    """Returns int32 if float32 may round a sum of so many completion times, and int32 holds one.

    Integer times make the gains integers, with which the search proves in exact arithmetic.
    """
    horizon = min(times.sum(), (sum(times.shape) - 1) * times.max())
    may_round = term_count * horizon >= rounding.FLOAT32_LIMIT
    return np.int32 if may_round and horizon < rounding.INT32_LIMIT else np.float32


def pad(
    times: np.ndarray, dtype: type = np.float32, shape: tuple[int, int] | None = None
) -> PaddedShop:
    """Pads `[jobs, machines]` times to a shape, by default that of `get_padded_shape`."""
    padded: np.ndarray = np.zeros(shape or get_padded_shape(*times.shape), dtype)
    padded[: times.shape[1], : len(times)] = times.T
    job_count, machine_count = map(np.int32, times.shape)
    zeros = np.zeros(len(padded), padded.dtype)
    return PaddedShop(padded, job_count, machine_count, zeros, zeros)  # type: ignore[arg-type]
