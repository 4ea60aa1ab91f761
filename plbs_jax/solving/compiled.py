"""The search as three compiled programs, each over a batch of instances."""

import dataclasses
import functools
from concurrent.futures import Future
from typing import NamedTuple

import jax
import jax.numpy as jnp

from plbs_jax import rounding, search
from plbs_jax.backend import sharing
from plbs_jax.backend.program import Program
from plbs_jax.guide import Guide, Params
from plbs_jax.problem import Instance, Problem


@dataclasses.dataclass(frozen=True)
class Plan:
    """The static parameters of a search."""

    beam_width: int
    max_depth: int
    prunes: bool = False
    all_cores: bool = False


class Status(NamedTuple):
    """What the host reads after each call of `resume`. See `runner.SearchResult`."""

    actions: jax.Array
    value: jax.Array
    exact_value: jax.Array
    is_value_exact: jax.Array
    is_goal: jax.Array
    is_running: jax.Array
    finished: jax.Array
    is_exhausted: jax.Array
    dual_bound: jax.Array
    rounded_magnitude: jax.Array
    levels: jax.Array
    exact_level_count: jax.Array
    expanded_count: jax.Array
    generated_count: jax.Array


@functools.lru_cache(64)
def make_prepare_program(problem: Problem, guide: Guide, layout: tuple, batch_size: int) -> Program:
    """Returns `(instances, params) -> contexts` for an `arrays.layout`. All widths share it."""

    def prepare(instance: Instance, params: Params) -> tuple[sharing.Packed]:
        return (sharing.pack(search.prepare(problem, guide, params, instance)),)

    def get_shapes() -> tuple[tuple, tuple]:
        structure, leaves = layout
        params, instance = structure.unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in leaves)
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((batch_size, *x.shape), x.dtype), instance
        )
        return (batch,), (params,)

    return Program(prepare, get_shapes, (problem, guide, str(layout), batch_size), batch_size)


@functools.lru_cache(64)
def compile_search(prepare_program: Program, plan: Plan) -> tuple[Future, Future, Future]:
    """Starts compiling the programs of a search in the background.

    Returns:
      prepare: See `make_prepare_program`.
      start: `(contexts, primal_bound) -> states`. `primal_bound` is ignored unless `plan.prunes`.
      resume: `(contexts, states, levels) -> states, status`. Zero `levels` interrupt a search.
    """

    def start(packed: sharing.Packed, primal_bound: jax.Array) -> tuple[search.SearchState]:
        state = search.start(
            packed.unpack(),
            plan.beam_width,
            prove=True,
            primal_bound=primal_bound if plan.prunes else None,
            max_depth=plan.max_depth,
        )
        return (state,)

    def resume(packed: sharing.Packed, state: search.SearchState, levels: jax.Array) -> tuple:
        context = packed.unpack()
        state = search.advance(context, state, levels)
        return state, _get_status(context, state, plan.max_depth, is_interrupted=levels == 0)

    cache_key = prepare_program.cache_key, plan
    batch_size = prepare_program.batch_size
    primal_bound = jax.ShapeDtypeStruct((), jnp.float32)
    levels = jax.ShapeDtypeStruct((), jnp.int32)
    start_program = Program(
        start, lambda: (prepare_program.outputs, (primal_bound,)), ("start", cache_key), batch_size
    )
    resume_program = Program(
        resume,
        lambda: (prepare_program.outputs + start_program.outputs, (levels,)),
        ("resume", cache_key),
        batch_size,
        all_cores=plan.all_cores,
        donated=(1,),
    )
    return prepare_program.compiling, start_program.compiling, resume_program.compiling


def _get_status(
    context: search.Context, state: search.SearchState, max_depth: int, is_interrupted: jax.Array
) -> Status:
    """An unfinished search reports the best node of its beam, for `Domain.complete`."""
    assert state.proof is not None
    beam_mask = state.beam.beam_mask
    is_running = beam_mask.any() & (state.depth <= max_depth)
    is_reportable = beam_mask & (is_interrupted | ~is_running)
    if context.problem.has_goal_test:  # A partial solution may have no feasible completion.
        is_reportable &= state.incumbent.value == -jnp.inf
    best_node = search.update_incumbent(state, is_reportable)
    is_value_exact = jnp.abs(best_node.value) < rounding.INT32_LIMIT
    return Status(
        actions=search.solution(context, state._replace(incumbent=best_node)).actions,
        value=best_node.value,
        exact_value=best_node.exact_value,
        is_value_exact=is_value_exact & (state.proof.exact_g is not None),
        is_goal=(best_node.value > -jnp.inf) & (best_node.depth < state.depth),
        is_running=is_running,
        finished=~beam_mask.any(),
        is_exhausted=search.is_exhausted(state),
        dual_bound=search.get_dual_bound(state),
        rounded_magnitude=search.get_rounded_magnitude(state),
        levels=state.depth,
        exact_level_count=state.proof.exact_level_count,
        expanded_count=state.expanded_count,
        generated_count=state.generated_count,
    )
