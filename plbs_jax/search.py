"""The one beam search. Plain, nested, batched and windowed searches all run this code.

A search is a state: `start` it, `advance` it by many levels in one compiled loop, and read its
`solution`. `beam_search` does all three. Everything composes with `jit` and `vmap`.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from plbs_jax import rounding, selection
from plbs_jax.backend import arrays, devices, numerics
from plbs_jax.backend.top_k import select_top_k
from plbs_jax.guide import DualBoundGuide, Guide, Level, Params, Tables, map_children
from plbs_jax.problem import Instance, Moves, Node, Problem, Space

# From this number of actions on, deduplicating a whole level is slower than selecting twice.
_MIN_SHORTLIST_ACTIONS = 8

TraceMode = Literal["value", "backpointers", "beams", "destinations"]


@struct.dataclass
class Context:
    """Everything that is constant during the searches of one instance."""

    problem: Problem = struct.field(pytree_node=False)
    guide: Guide = struct.field(pytree_node=False)
    params: Params
    space: Space
    tables: Tables

    def score(self, level: Level) -> jax.Array:
        return self.guide.score(self.params, self.tables, level)


class Beam(NamedTuple):
    """A padded frontier: `[B, ...]` nodes, their `[B]` values, and a `[B]` mask of used slots."""

    nodes: Node
    g: jax.Array
    beam_mask: jax.Array


class Incumbent(NamedTuple):
    """The best goal so far, at `slot` of the beam at `depth`. Its value is −∞ if there is none."""

    value: jax.Array
    depth: jax.Array
    slot: jax.Array
    exact_value: jax.Array  # As an int32, if the search has `Proof.exact_g`.


class SearchTrace(NamedTuple):
    """What labelling needs of each of `D` levels.

    Attributes:
      beam: `[D, B, ...]` the parents.
      is_goal: `[D, B]` which of them are goals.
      destination: `[D, B * A]` the slot of the next beam that holds each child, or a duplicate
        with the same value; -1 if there is none. `None` unless `trace_mode="destinations"`.
    """

    beam: Beam
    is_goal: jax.Array
    destination: jax.Array | None


class Pruning(NamedTuple):
    """What a search needs in order to prune the nodes that cannot improve on a known solution.

    Attributes:
      tables: The result of `Problem.prepare_bound`.
      primal_bound: The value of that solution.
      dual_bound: No solution has a higher value. It decreases while the search is exact.
    """

    tables: Any
    primal_bound: jax.Array
    dual_bound: jax.Array


class Proof(NamedTuple):
    """What a search needs in order to prove its incumbent optimal.

    Attributes:
      is_exact: Whether the beam width has not yet dropped any node.
      exact_level_count: The number of levels that began with `is_exact`.
      rounded_magnitude: The largest value in those levels that may be rounded; 0 if none is.
      exact_g: `[B]` the values of the beam as int32, if the gains have an integer dtype.
    """

    is_exact: jax.Array
    exact_level_count: jax.Array
    rounded_magnitude: jax.Array
    exact_g: jax.Array | None


class SearchState(NamedTuple):
    """The state of a search. Once the beam is empty, further levels change nothing.

    Attributes:
      beam: The current frontier.
      depth: The number of levels searched.
      incumbent: The best goal so far.
      expanded_count: The number of parents so far.
      generated_count: The number of children scored so far.
      proof: `None` unless `prove=True`.
      pruning: `None` unless a `primal_bound` is given.
      backpointers: `[D, B]` the flat child index that filled each slot of each level.
      trace: The levels themselves. It and `backpointers` depend on `trace_mode`.
    """

    beam: Beam
    depth: jax.Array
    incumbent: Incumbent
    expanded_count: jax.Array
    generated_count: jax.Array
    proof: Proof | None
    pruning: Pruning | None
    backpointers: jax.Array | None
    trace: SearchTrace | None


type _Progress = tuple[jax.Array, SearchState]  # The levels that remain in a call, and the state.


class Solution(NamedTuple):
    """`[D]` actions, -1 after the first `depth`, and their total gain: −∞ if no goal was found."""

    actions: jax.Array
    depth: jax.Array
    value: jax.Array
    optimal: jax.Array


@numerics.use_default_numerics()
def prepare(problem: Problem, guide: Guide, params: Params, instance: Instance) -> Context:
    """Builds the lookup tables of the problem and of the guide."""
    space = problem.prepare(instance)
    return Context(problem, guide, params, space, guide.prepare(params, space))


def make_singleton_beam(node: Node, g: jax.Array | float, beam_width: int) -> Beam:
    """Returns a beam that holds one node."""
    nodes = jax.tree.map(lambda x: jnp.repeat(jnp.asarray(x)[None], beam_width, axis=0), node)
    return Beam(nodes, jnp.full(beam_width, g, jnp.float32), jnp.arange(beam_width) == 0)


@numerics.use_default_numerics()
def start(
    context: Context,
    beam_width: int,
    *,
    origin: tuple[Node, jax.Array] | None = None,
    trace_mode: TraceMode = "backpointers",
    prove: bool = False,
    primal_bound: jax.Array | float | None = None,
    max_depth: int | None = None,
) -> SearchState:
    """Starts a search.

    Args:
      context: The instance and its guide.
      beam_width: How many nodes of a level survive (β).
      origin: The node to start from and its value; by default the root.
      trace_mode: What to store: only the best value; the backpointers; every beam too; or also
        each child's destination, which requires deduplicating every level in full.
      prove: Whether to track if the search is exact.
      primal_bound: A known value. Nodes are pruned if `Problem.most_to_gain` shows that they
        cannot exceed it, so the search may end with no goal.
      max_depth: How many levels to allocate; by default `Problem.max_depth`.
    """
    problem, space = context.problem, context.space
    node, g = origin or (problem.root(space), jnp.float32(0))
    beam = make_singleton_beam(node, g, beam_width)
    if problem.filters_children:
        is_feasible = problem.satisfies_constraints(space, arrays.take(beam.nodes, 0))
        beam = beam._replace(beam_mask=beam.beam_mask & is_feasible)
    level_count = (max_depth or problem.max_depth(space)) + 1

    proof = pruning = backpointers = trace = None
    if prove:
        has_integer_gains = jnp.issubdtype(_get_move_shapes(context, beam).gain.dtype, jnp.integer)
        exact_g = jnp.int32(beam.g) if has_integer_gains else None
        proof = Proof(jnp.bool(True), jnp.int32(0), jnp.float32(0), exact_g)
    if primal_bound is not None:
        tables = problem.prepare_bound(space)
        pruning = Pruning(tables, jnp.float32(primal_bound), jnp.float32(jnp.inf))
    if trace_mode != "value":
        backpointers = jnp.zeros((level_count, beam_width), jnp.int32)
    if trace_mode in ("beams", "destinations"):
        destination = None
        if trace_mode == "destinations":
            destination = jnp.zeros(beam_width * count_actions(context, beam), jnp.int32)
        trace = arrays.zeros(level_count, SearchTrace(beam, beam.beam_mask, destination))
    return SearchState(
        beam=beam,
        depth=jnp.int32(0),
        incumbent=Incumbent(jnp.float32(-jnp.inf), jnp.int32(0), jnp.int32(0), jnp.int32(0)),
        expanded_count=jnp.float32(0),
        generated_count=jnp.float32(0),
        proof=proof,
        pruning=pruning,
        backpointers=backpointers,
        trace=trace,
    )


def extend(problem: Problem, space: Space, beam: Beam) -> tuple[Level, Moves]:
    """Applies every feasible action to every node of a beam. The level still has duplicates."""
    moves = jax.vmap(lambda node: problem.moves(space, node))(beam.nodes)
    g = beam.g[:, None] + moves.gain
    return Level(beam.nodes, beam.beam_mask, g, moves.feasible & beam.beam_mask[:, None]), moves


def expand(problem: Problem, space: Space, beam: Beam) -> tuple[Level, jax.Array, jax.Array]:
    """Extends a beam, and deduplicates the whole level.

    Returns:
      The level; `[B]` which parents are goals; and `[B * A]` each child's representative.
    """
    level, moves = extend(problem, space, beam)
    deduplicated, representative = selection.deduplicate_level(
        problem, space, level, moves.identity
    )
    return deduplicated, _find_goals(problem, space, level), representative


def rebuild_level(context: Context, state: SearchState, beam: Beam) -> tuple[Level, jax.Array]:
    """Returns the level below a beam as the guide scored it, and each child's representative."""
    level, moves = extend(context.problem, context.space, beam)
    if _uses_shortlist(context, state, moves):
        return level, jnp.arange(level.g.size)
    return selection.deduplicate_level(context.problem, context.space, level, moves.identity)


@numerics.use_default_numerics()
def step(context: Context, state: SearchState) -> SearchState:
    """Searches one level: extends the beam, scores the children, and keeps the best."""
    return _step(context, state, is_proving=None if state.proof is None else state.proof.is_exact)


def _step(context: Context, state: SearchState, is_proving: jax.Array | None) -> SearchState:
    """With `is_proving=None`, the search is known to be inexact, and no proof is traced."""
    problem, space, beam, proof = context.problem, context.space, state.beam, state.proof
    level, moves = extend(problem, space, beam)
    exact_g = None
    if proof is not None and proof.exact_g is not None:
        g, exact_g = rounding.add_integer_gains(beam.g[:, None], proof.exact_g[:, None], moves.gain)
        level = level._replace(g=g)
    is_goal = _find_goals(problem, space, level)
    incumbent = devices.skip_unless(
        arrays.batch_max(arrays.count(is_goal)) > 0,
        lambda: update_incumbent(state, is_goal),
        lambda: state.incumbent,
    )

    score, pruning = context.score, state.pruning
    if pruning is not None:
        most_to_gain = _compute_child_bounds(problem, space, pruning.tables, level, moves)
        f_values = rounding.add_dual_bound(level.g, most_to_gain)
        level, pruning = _prune(pruning, level, f_values, incumbent, is_proving)
        if isinstance(context.guide, DualBoundGuide):
            score = lambda level: f_values  # noqa: E731
            moves = moves._replace(partial_hash=None)  # Bounds tie too often to complete a hash.

    destination = None
    if _uses_shortlist(context, state, moves):
        scores = score(level)
        hashes = _get_cheapest_hashes(context.guide, moves, scores)
        selected = selection.select_top_k_unique(
            problem, space, level, scores, hashes, exact_g, is_proving
        )
    else:
        level, representative, scores = _deduplicate_and_score(
            context, state, level, moves, exact_g, score, is_proving
        )
        children = select_top_k(arrays.flat(scores), level.valid.ravel(), beam.g.size)
        nodes = selection.materialize_beam(problem, space, level, children)
        selected = selection.Selection(children, nodes, arrays.count(level.valid) <= beam.g.size)
        destination = _find_destinations(level, representative, children)

    child = jnp.maximum(selected.children, 0)
    parent_count = arrays.count(beam.beam_mask)
    backpointers, trace = state.backpointers, state.trace
    if proof is not None and is_proving is not None:
        proof = proof._replace(
            is_exact=is_proving & selected.is_lossless,
            exact_level_count=proof.exact_level_count + (is_proving & (parent_count > 0)),
            rounded_magnitude=_update_rounded_magnitude(proof, beam, moves),
        )
    if proof is not None and exact_g is not None:
        proof = proof._replace(exact_g=arrays.take(exact_g.ravel(), child))
    if backpointers is not None:
        backpointers = backpointers.at[state.depth].set(child)
    if trace is not None:
        row = SearchTrace(beam, is_goal, None if trace.destination is None else destination)
        trace = jax.tree.map(lambda rows, x: rows.at[state.depth].set(x), trace, row)
    return SearchState(
        beam=Beam(selected.nodes, arrays.take(level.g.ravel(), child), selected.children >= 0),
        depth=state.depth + (parent_count > 0),
        incumbent=incumbent,
        expanded_count=state.expanded_count + parent_count,
        generated_count=state.generated_count + arrays.count(level.valid),
        proof=proof,
        pruning=pruning,
        backpointers=backpointers,
        trace=trace,
    )


@numerics.use_default_numerics()
def advance(
    context: Context, state: SearchState, levels: jax.Array | int | None = None
) -> SearchState:
    """Searches up to `levels` further levels, by default all, in one compiled loop."""
    if state.backpointers is None:
        level_count = context.problem.max_depth(context.space) + 1
    else:
        level_count = len(state.backpointers)

    def run_levels(carry: _Progress, run_step: Callable, only_exact: bool = False) -> _Progress:
        def is_running(carry: _Progress) -> jax.Array:
            remaining_levels, state = carry
            has_work = state.beam.beam_mask.any() & (state.depth < level_count)
            if only_exact and state.proof is not None:
                has_work &= state.proof.is_exact
            return (remaining_levels > 0) & arrays.batch_max(has_work)

        def run_level(carry: _Progress) -> _Progress:
            remaining_levels, state = carry
            return remaining_levels - 1, run_step(context, state)

        return lax.while_loop(is_running, run_level, carry)

    carry = jnp.int32(level_count if levels is None else levels), state
    if state.proof is None or devices.has_cheap_branches():
        return run_levels(carry, step)[1]
    # The branches of a proof get a loop of their own, which usually ends after a few levels.
    carry = run_levels(carry, step, only_exact=True)
    return run_levels(carry, functools.partial(_step, is_proving=None))[1]


def trace_path(state: SearchState, action_count: int) -> jax.Array:
    """Returns `[D]` the flat index of each level's child on the incumbent's path; -1 past it."""
    backpointers, incumbent = state.backpointers, state.incumbent
    assert backpointers is not None, "The search was started with trace_mode='value'."

    def step_back(count: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple:
        slot, path = carry
        depth = incumbent.depth - 1 - count
        child = backpointers[depth, slot]
        return child // action_count, path.at[depth].set(child)

    empty_path = jnp.full(len(backpointers), -1)
    return lax.fori_loop(0, incumbent.depth, step_back, (incumbent.slot, empty_path))[1]


@numerics.use_default_numerics()
def solution(context: Context, state: SearchState) -> Solution:
    """Returns the actions from the search's origin to its incumbent."""
    action_count = count_actions(context, state.beam)
    path = trace_path(state, action_count)
    actions = jnp.where(path < 0, -1, path % action_count)
    value = state.incumbent.value
    is_optimal = (get_dual_bound(state) <= value) & (get_rounded_magnitude(state) == 0)
    return Solution(actions, state.incumbent.depth, value, is_optimal & (value > -jnp.inf))


def is_exhausted(state: SearchState) -> jax.Array:
    """Whether the search has ended, and the beam width never dropped a node."""
    return ~state.beam.beam_mask.any() & (state.proof is not None and state.proof.is_exact)


def get_dual_bound(state: SearchState) -> jax.Array:
    """Returns a value that no solution exceeds, apart from rounding; infinity if none is proven."""
    if state.pruning is None:
        return jnp.where(is_exhausted(state), state.incumbent.value, jnp.inf)
    has_integer_gains = state.proof is not None and state.proof.exact_g is not None
    return jnp.floor(state.pruning.dual_bound) if has_integer_gains else state.pruning.dual_bound


def get_rounded_magnitude(state: SearchState) -> jax.Array:
    """Returns the largest rounded value on which the dual bound depends; 0 if it is exact."""
    if state.proof is None:
        return jnp.float32(0)
    limit = rounding.FLOAT32_LIMIT if state.proof.exact_g is None else rounding.INT32_LIMIT
    magnitude = jnp.abs(get_dual_bound(state))
    is_rounded = (magnitude >= limit) & jnp.isfinite(magnitude)
    return jnp.maximum(state.proof.rounded_magnitude, jnp.where(is_rounded, magnitude, 0))


@numerics.use_default_numerics()
def beam_search(
    problem: Problem,
    guide: Guide,
    params: Params,
    instance: Instance,
    beam_width: int,
    *,
    prove: bool = False,
) -> Solution:
    """Searches one instance from its root. `optimal` can be true only with `prove`."""
    context = prepare(problem, guide, params, instance)
    return solution(context, advance(context, start(context, beam_width, prove=prove)))


@numerics.use_default_numerics()
def init_params(problem: Problem, guide: Guide, key: jax.Array, instance: Instance) -> Params:
    """Returns random weights for a guide, given any instance. Consumes `key`."""
    space = problem.prepare(instance)
    level, _, _ = expand(problem, space, make_singleton_beam(problem.root(space), 0, 1))
    return guide.init(key, space, level)


def update_incumbent(state: SearchState, is_goal: jax.Array) -> Incumbent:
    """Returns the best of the search's incumbent and the nodes of its beam in the `[B]` mask."""
    values = jnp.where(is_goal, state.beam.g, -jnp.inf)
    slot, exact_value = jnp.argmax(values), jnp.int32(0)
    if state.proof is not None and state.proof.exact_g is not None:
        # Different integers may round to the same float32.
        exact_g = state.proof.exact_g
        is_tied = is_goal & (values == values[slot])
        slot = jnp.argmax(jnp.where(is_tied, exact_g, jnp.iinfo(jnp.int32).min))
        exact_value = exact_g[slot]
    new, old = Incumbent(values[slot], state.depth, slot, exact_value), state.incumbent
    wins_tie = (new.value == old.value) & is_goal[slot] & (new.exact_value > old.exact_value)
    is_better = (new.value > old.value) | wins_tie
    return jax.tree.map(lambda new, old: jnp.where(is_better, new, old), new, old)


def count_actions(context: Context, beam: Beam) -> int:
    """Returns `A`."""
    return _get_move_shapes(context, beam).feasible.size


def prefers_shortlist(problem: Problem, guide: Guide, moves: Moves) -> bool:
    """Whether a search deduplicates only the best children, unless it traces destinations."""
    if not devices.has_cheap_branches():  # One shortlist must fill the beam, as none follows.
        return moves.identity is None and not problem.filters_children
    if moves.identity is None or problem.filters_children:
        return True
    return not guide.needs_deduplication and moves.feasible.shape[-1] >= _MIN_SHORTLIST_ACTIONS


def _uses_shortlist(context: Context, state: SearchState, moves: Moves) -> bool:
    traces_destinations = state.trace is not None and state.trace.destination is not None
    return not traces_destinations and prefers_shortlist(context.problem, context.guide, moves)


def _get_move_shapes(context: Context, beam: Beam) -> Moves:
    node = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), beam.nodes)
    return jax.eval_shape(context.problem.moves, context.space, node)


def _find_goals(problem: Problem, space: Space, level: Level) -> jax.Array:
    """Returns `[B]` which parents of a level, before pruning and deduplication, are goals."""
    if problem.has_goal_test:
        return level.beam_mask & jax.vmap(problem.is_goal, (None, 0))(space, level.parents)
    return level.beam_mask & ~level.valid.any(axis=1)


def _deduplicate_and_score(
    context: Context,
    state: SearchState,
    level: Level,
    moves: Moves,
    exact_g: jax.Array | None,
    score: Callable[[Level], jax.Array],
    is_proving: jax.Array | None,
) -> tuple[Level, jax.Array, jax.Array]:
    """Returns the results of `selection.deduplicate_level`, and the scores."""
    problem, space = context.problem, context.space

    def deduplicate(hashes: jax.Array | None) -> tuple[Level, jax.Array]:
        unique, representative = selection.deduplicate_level(problem, space, level, hashes)
        if is_proving is None:
            return unique, representative
        is_needed = is_proving & (arrays.count(unique.valid) <= len(level.g))
        return selection.undo_collisions(problem, space, unique, representative, exact_g, is_needed)

    if state.trace is None and moves.partial_hash is not None and context.guide.is_pointwise:
        scores = score(level)
        return *deduplicate(_get_cheapest_hashes(context.guide, moves, scores)), scores
    unique, representative = deduplicate(moves.identity)
    return unique, representative, score(unique)


def _get_cheapest_hashes(guide: Guide, moves: Moves, scores: jax.Array) -> jax.Array | None:
    """Returns the cheapest child hashes that are valid for the `scores` of `guide`."""
    if moves.identity is None or moves.partial_hash is None or not guide.is_pointwise:
        return moves.identity
    return moves.partial_hash + lax.bitcast_convert_type(scores, jnp.int32)


def _prune(
    pruning: Pruning,
    level: Level,
    f_values: jax.Array,
    incumbent: Incumbent,
    is_exact: jax.Array | None,
) -> tuple[Level, Pruning]:
    """Prunes the children that cannot exceed the best known value, and updates the dual bound."""
    best_value = jnp.maximum(pruning.primal_bound, incumbent.value)
    valid = level.valid & ~(f_values <= best_value)
    if is_exact is None:
        return level._replace(valid=valid), pruning

    def compute_dual_bound() -> jax.Array:
        bounds = jnp.where(jnp.isnan(f_values), jnp.inf, f_values)
        bounds = jnp.where(valid, bounds, -jnp.inf)
        highest = jnp.maximum(bounds.max(), rounding.round_up(best_value))
        return jnp.where(is_exact, highest, jnp.inf)

    dual_bound = devices.skip_unless(
        arrays.batch_max(is_exact), compute_dual_bound, lambda: jnp.float32(jnp.inf)
    )
    dual_bound = jnp.minimum(pruning.dual_bound, dual_bound)
    return level._replace(valid=valid), pruning._replace(dual_bound=dual_bound)


def _compute_child_bounds(
    problem: Problem, space: Space, tables: Any, level: Level, moves: Moves
) -> jax.Array:
    """Returns `[B, A]` `most_to_gain` of the valid children, which are often few of the slots."""
    if moves.most_to_gain is not None:
        return jnp.float32(moves.most_to_gain)
    compute_bound = functools.partial(problem.most_to_gain, tables)
    if problem.bound_is_free or not devices.has_cheap_branches():
        return map_children(problem, lambda _, node, g: compute_bound(node), space, level)

    def fill_batch(bounds: jax.Array, children: jax.Array) -> jax.Array:
        nodes = selection.materialize_children(problem, space, level, children)
        values = jnp.float32(jax.vmap(compute_bound)(nodes))
        return bounds.at[children].set(values, mode="promise_in_bounds")

    zeros = jnp.zeros(level.g.size)
    bounds = selection.fold_masked(fill_batch, zeros, level.valid.ravel(), len(level.g))
    return bounds.reshape(level.g.shape)


def _find_destinations(level: Level, representative: jax.Array, children: jax.Array) -> jax.Array:
    g = level.g.ravel()
    slots = jnp.arange(children.size)
    slot = jnp.full(g.size, -1).at[children].set(slots, mode="drop", wrap_negative_indices=False)
    return jnp.where(g == g[representative], slot[representative], -1)


def _update_rounded_magnitude(proof: Proof, beam: Beam, moves: Moves) -> jax.Array:
    """Includes this level in `proof.rounded_magnitude`. It is free once the search is inexact."""

    def measure_level() -> jax.Array:
        valid = moves.feasible & beam.beam_mask[:, None] & proof.is_exact
        return rounding.find_rounded_magnitude(beam.g[:, None], moves.gain, valid)

    magnitude = devices.skip_unless(
        arrays.batch_max(proof.is_exact), measure_level, lambda: jnp.float32(0)
    )
    return jnp.maximum(proof.rounded_magnitude, magnitude)
