"""The Ex heuristic (Djukanovic, Raidl and Blum, 2019) as a guide."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from plbs_jax.backend import arrays
from plbs_jax.backend.rows import fold_rows
from plbs_jax.guide import Guide, Level, Params
from plbs_jax.lcs.space import LCS, SuccessorGraph
from plbs_jax.problem import generate_children

_WINDOW = 32  # The number of terms evaluated. The others are approximately 1 or 0.
_LOG_ZERO = -1e30


class _Tables(NamedTuple):
    graph: SuccessorGraph
    log_alphabet_size: jax.Array
    # [r, k]: log P(a random k-mer is a subsequence of r random letters).
    log_subsequence_probability: jax.Array


@dataclasses.dataclass(frozen=True)
class ExpectedLength(Guide):
    """Ranks by the expected LCS length of uniformly random strings of the remaining lengths.

    For remaining lengths `r_i` that is `Σ_k [1 − (1 − Π_i P(k, r_i))^(σ^k)]`. The terms fall from 1
    to 0 within a few `k`, at about the same `k` for all nodes of a level, so a window suffices.
    """

    def prepare(self, params: Params, space: SuccessorGraph) -> _Tables:
        length = len(space.strings.letters)
        num_letters = jnp.maximum(space.strings.num_letters, 2)
        log_match = -jnp.log(num_letters)
        log_mismatch = jnp.log1p(-1 / num_letters)

        def compute_next_row(row: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            return row.at[1:].set(jnp.logaddexp(row[:-1] + log_match, row[1:] + log_mismatch)), row

        empty = jnp.full(length + _WINDOW, _LOG_ZERO).at[0].set(0)
        return _Tables(space, -log_match, lax.scan(compute_next_row, empty, length=length + 1)[1])

    def score(self, params: Params, tables: _Tables, level: Level) -> jax.Array:
        graph, log_alphabet_size, log_subsequence_probability = tables
        strings = graph.strings

        # Center the window at the k for which the mean parent expects one common subsequence.
        mean_state = jnp.round(arrays.masked_mean(level.parents, level.beam_mask)).astype(jnp.int32)
        log_common = arrays.dot(strings.string_mask, log_subsequence_probability[mean_state])
        center = arrays.count(log_common + log_alphabet_size * jnp.arange(log_common.size) > 0)
        first = jnp.maximum(center - _WINDOW // 2, 1)
        window = lax.dynamic_slice_in_dim(log_subsequence_probability[None], first, _WINDOW, axis=2)
        log_kmer_count = log_alphabet_size * (first + jnp.arange(_WINDOW))

        def add(total: jax.Array, row: jax.Array, string_mask: jax.Array) -> jax.Array:
            return total + string_mask * row

        def compute_expected_length(node: jax.Array) -> jax.Array:
            log_p = fold_rows(
                add, jnp.zeros(_WINDOW), strings.num_strings, window, node, strings.string_mask
            )
            # The log of −log(1 − p), which is log p itself once p is small.
            log_rate = jnp.log(-jnp.log1p(-jnp.exp(jnp.clip(log_p, -20, -1e-7))))
            log_rate = jnp.where(log_p < -20, log_p, log_rate)
            exists = -jnp.expm1(-jnp.exp(jnp.minimum(log_kmer_count + log_rate, 20)))
            return arrays.dot(exists, jnp.ones(_WINDOW))

        nodes = jax.vmap(lambda node: generate_children(LCS, graph, node, level.g.shape[1]))(
            level.parents
        )
        return jax.vmap(jax.vmap(compute_expected_length))(nodes)
