"""The max-plus recurrence `end[k] = max(end[k − 1], ready[k]) + duration[k]`, from `end = 0`.

It describes items that pass through a pipeline, such as jobs through the machines of a flow shop.
A CPU unrolls the stages, so that the times never leave the registers. The GPU compiler needs time
exponential in their number to fuse that chain, so an accelerator uses the closed form

    end[k] = total[k] + max(0, max over j ≤ k of (ready[j] − total[j − 1]))

in which `total` is the running sum of the durations.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays, devices, unrolling


class StageTimes(NamedTuple):
    """When each item arrives at one stage, starts it, and ends it."""

    arrival: jax.Array
    start: jax.Array
    end: jax.Array


def fold_stages(
    combine: Callable[..., jax.Array],
    ready_times: jax.Array,
    durations: jax.Array,
    *per_stage: jax.Array,
    is_backward: jax.Array | bool = False,
    reduce: Callable[..., jax.Array] = jnp.sum,
) -> jax.Array:
    """Runs the recurrence for each item, and folds `combine(total, times, *entries)` over stages.

    Args:
      combine: Returns the new total, which starts at 0. It may not close over traced values.
      ready_times: `[..., M]`.
      durations: `[M, N]`.
      per_stage: Each `[M]` or `[..., M]`.
      is_backward: Whether to take the rows of `durations` from the last to the first.
      reduce: Gives the same total from each stage's `combine(0, ...)`.

    Returns:
      The `[..., N]` totals.
    """
    if not devices.is_cpu():
        durations = jnp.where(is_backward, durations[::-1], durations)
        ready_times, *entries = (x[..., None] for x in (ready_times, *per_stage))
        ends = _solve_recurrence(ready_times, durations)
        arrivals = jnp.concatenate([jnp.zeros_like(ends[..., :1, :]), ends[..., :-1, :]], axis=-2)
        times = StageTimes(arrivals, jnp.maximum(arrivals, ready_times), ends)
        return reduce(combine(0, times, *entries), axis=-2)
    columns = (jnp.moveaxis(x, -1, 0)[..., None] for x in (ready_times, *per_stage))
    rows = durations, durations[::-1], *columns
    fused = jax.custom_jvp(functools.partial(_fold, _scan, combine))
    # The gradient of a plain loop compiles many times faster.
    fused.defjvp(lambda *args: jax.jvp(functools.partial(_fold, lax.scan, combine), *args))
    return fused(rows, jnp.asarray(is_backward))


def compute_end_times(ready_times: jax.Array, durations: jax.Array) -> jax.Array:
    """Returns the `[M]` end times of one item."""
    if not devices.is_cpu():
        return _solve_recurrence(ready_times[:, None], durations[:, None])[:, 0]

    def run_stage(arrival: jax.Array, stage: tuple) -> tuple[jax.Array, jax.Array]:
        end = jnp.maximum(arrival, stage[0]) + stage[1]
        return end, end

    return _scan(run_stage, jnp.zeros((), ready_times.dtype), (ready_times, durations))[1]


def _solve_recurrence(ready_times: jax.Array, durations: jax.Array) -> jax.Array:
    """Returns `[..., M, N]` end times, for `[..., M, 1]` ready times and `[M, N]` durations."""
    totals = jnp.cumsum(durations, axis=0)
    delays = jnp.maximum(ready_times - (totals - durations), 0)
    return totals + lax.cummax(delays, delays.ndim - 2)


def _fold(scan: Callable, combine: Callable, rows: tuple, is_backward: jax.Array) -> jax.Array:
    def run_stage(state: tuple, stage: tuple) -> tuple[tuple, None]:
        arrival, total = state
        duration, opposite, ready_time, *entries = stage
        start = jnp.maximum(arrival, ready_time)
        times = StageTimes(arrival, start, start + jnp.where(is_backward, opposite, duration))
        return (times.end, combine(total, times, *entries)), None

    zero = jnp.zeros_like(rows[0][0] + rows[2][0])
    return scan(run_stage, (zero, zero), rows)[0][1]


def _scan(step: Callable, state: Any, stages: tuple) -> tuple[Any, Any]:
    """Equals `lax.scan`. Unless there are very many stages, XLA can fuse all of its steps."""
    if arrays.length(stages) > unrolling.LONGEST:
        return lax.scan(step, state, stages)
    outputs = []
    step = jax.jit(step)  # So that it is traced once, and not for each stage.
    for stage in zip(*map(jnp.unstack, stages), strict=True):
        state, output = step(state, stage)
        outputs.append(output)
    return state, jax.tree.map(lambda *xs: jnp.stack(xs), *outputs)
