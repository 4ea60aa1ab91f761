"""Dual variables of the assignment problem, which tell the good entries of a cost matrix."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_FORBIDDEN = 1e30


def reduce_costs(
    costs: jax.Array, mask: jax.Array, temperatures: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Returns row and column duals whose sum is at most each `[K, L]` cost in `mask`.

    They come from Sinkhorn's iteration, with one step at each of the falling `temperatures`.

    >>> costs = jnp.array([[1.0, 5.0], [12.0, 11.0]])
    >>> rows, columns = reduce_costs(costs, costs > 0, jnp.array([1.0, 0.1]))
    >>> print(rows.sum() + columns.sum())
    12.0
    """
    costs = jnp.where(mask, costs, _FORBIDDEN)
    row_mask, column_mask = mask.any(axis=1), mask.any(axis=0)

    def run_step(rows: jax.Array, temperature: jax.Array) -> tuple[jax.Array, None]:
        columns = -temperature * jax.nn.logsumexp((rows[:, None] - costs) / temperature, axis=0)
        columns = jnp.where(column_mask, columns, 0)
        rows = -temperature * jax.nn.logsumexp((columns - costs) / temperature, axis=1)
        return jnp.where(row_mask, rows, 0), None

    # Integer costs then get integer duals.
    rows = jnp.round(jax.lax.scan(run_step, jnp.zeros(len(costs)), jnp.asarray(temperatures))[0])
    columns = jnp.where(column_mask, (costs - rows[:, None]).min(axis=0), 0)
    return jnp.where(row_mask, (costs - columns).min(axis=1), 0), columns
