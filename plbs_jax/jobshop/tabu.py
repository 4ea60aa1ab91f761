"""Tabu search on the critical path, compiled as one loop.

A schedule is a disjunctive graph: each operation links to its neighbors on its job and on its
machine. An iteration computes all heads and tails, samples a critical path, and moves one of its
operations to or from an end of its block: the neighborhood N7 of Zhang et al. (2007). Makespans
are estimated as by Balas and Vazacopoulos (1998). Index `N` stands for no operation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from plbs_jax.backend import arrays, devices
from plbs_jax.jobshop.space import NEVER

_MAX_DISTANCE = 12  # The most operations that a move passes.
_TABU_TABLE_SIZE = 2**14  # A hash collision only forbids one more move.
_TABU_COST, _INFEASIBLE_COST = 2**31 - 2, 2**31 - 1
_HASH_MULTIPLIERS = 0x2C1B3C6D, 0x297A2D39


class Graph(NamedTuple):
    """An instance as `[N + 1]` arrays. Padding and index `N` take no time and have no neighbors.

    Attributes:
      times: The processing times.
      job_predecessors: The previous operation of the job.
      job_successors: The next one.
      operation_count: The number of operations that are not padding.
      min_tenure: A reversed arc stays tabu for this many iterations, or up to half as many more.
    """

    times: Any
    job_predecessors: Any
    job_successors: Any
    operation_count: Any
    min_tenure: Any


class TabuState(NamedTuple):
    """The state of one search.

    Attributes:
      predecessors: `[N + 1]` the previous operation on the machine.
      successors: `[N + 1]` the next one.
      tabu_until: By the hash of an arc, the iteration until which it may not be restored.
      iteration: The number of iterations so far.
      seed: Seeds the random choices.
      best_makespan: The least makespan so far.
      best_iteration: When it was reached.
      best_order: `[N + 1]` a topological order of that schedule.
    """

    predecessors: Any
    successors: Any
    tabu_until: Any
    iteration: Any
    seed: Any
    best_makespan: Any
    best_iteration: Any
    best_order: Any


class _Side(NamedTuple):
    """The graph in one direction of time. Swapping two sides turns a move into its mirror image.

    Attributes:
      job_neighbors: The previous operation of the job.
      machine_neighbors: The previous operation on the machine.
      lengths: The longest path up to and including each operation.
    """

    job_neighbors: jax.Array
    machine_neighbors: jax.Array
    lengths: jax.Array


class _PathEntries(NamedTuple):
    """The operations of a critical path.

    Attributes:
      operation: Their indices.
      time: Their processing times.
      head: Their starts.
      tail: The longest path from their starts.
      job_head: The end of the job predecessor.
      machine_head: The end of the machine predecessor.
      job_tail: The `tail` of the job successor.
      machine_tail: The `tail` of the machine successor.
      job_successor: Its index.
      successor_end: Its end; `NEVER` if there is none.
      successor_tail: The longest path after its end.
      ends_block: Whether the path leaves the machine after the operation.
    """

    operation: jax.Array
    time: jax.Array
    head: jax.Array
    tail: jax.Array
    job_head: jax.Array
    machine_head: jax.Array
    job_tail: jax.Array
    machine_tail: jax.Array
    job_successor: jax.Array
    successor_end: jax.Array
    successor_tail: jax.Array
    ends_block: jax.Array


def make_state(predecessors: Any, successors: Any, seed: int) -> TabuState:
    """Returns the state of a search that starts from these machine orders."""
    zero = np.int32(0)
    tabu_until = np.zeros(_TABU_TABLE_SIZE, np.int32)
    best = np.int32(NEVER), zero, np.zeros_like(predecessors)
    return TabuState(predecessors, successors, tabu_until, zero, np.int32(seed), *best)


def advance(graph: Graph, state: TabuState, iteration_count: Any, path_length: int) -> TabuState:
    """Runs some iterations. They see the last `path_length` operations of a critical path."""
    return lax.fori_loop(0, iteration_count, lambda _, x: _iterate(graph, x, path_length), state)


def _iterate(graph: Graph, state: TabuState, path_length: int) -> TabuState:
    order, ends = _compute_ends(graph, state)
    tails = _compute_tails(graph, state, order)
    makespan = ends.max()
    is_best = makespan < state.best_makespan
    state = state._replace(
        iteration=state.iteration + 1,
        best_makespan=jnp.minimum(makespan, state.best_makespan),
        best_iteration=jnp.where(is_best, state.iteration, state.best_iteration),
        best_order=jnp.where(is_best, order, state.best_order),
    )
    salt = arrays.mix_bits(state.seed + arrays.mix_bits(state.iteration))
    past = _Side(graph.job_predecessors, state.predecessors, ends)
    future = _Side(graph.job_successors, state.successors, tails)
    path = _sample_critical_path(graph, past, makespan, salt, path_length)

    # Along `path` time runs backwards, so there the roles of the two sides are swapped.
    paths = jnp.stack([path[::-1], path])
    forward_costs = _evaluate_moves(graph, state, paths[0], (past, future), is_mirrored=False)
    backward_costs = _evaluate_moves(graph, state, paths[1], (future, past), is_mirrored=True)
    costs = jnp.stack([forward_costs, backward_costs])
    index = _find_minimum(costs.ravel(), salt)
    is_mirrored, distance, position = jnp.unravel_index(index, costs.shape)
    padded_paths = jnp.pad(paths, ((0, 0), (0, _MAX_DISTANCE)))
    segment = lax.dynamic_slice(padded_paths, (is_mirrored, position), (1, _MAX_DISTANCE + 1))[0]
    segment = jnp.where(
        _get(costs.ravel(), index) < _INFEASIBLE_COST, segment, graph.times.size - 1
    )
    return _apply_move(graph, state, segment, distance + 1, is_mirrored == 1, salt)


def _get(values: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


def _set(values: jax.Array, index: Any, value: Any) -> jax.Array:
    return lax.dynamic_update_index_in_dim(values, value, index, 0, allow_negative_indices=False)


def _compute_ends(graph: Graph, state: TabuState) -> tuple[jax.Array, jax.Array]:
    """Returns a topological order, by Kahn's algorithm, and the end time of each operation."""
    null = graph.times.size - 1
    indices = jnp.arange(null + 1)
    is_source = (graph.job_predecessors == null) & (state.predecessors == null)
    is_source &= indices < graph.operation_count

    def append_source(index: jax.Array, carry: tuple) -> tuple:
        order, count = carry
        return _set(order, count, index), count + _get(is_source, index)

    order, count = lax.fori_loop(0, graph.operation_count, append_source, (indices, 0))

    def visit(index: jax.Array, carry: tuple) -> tuple:
        order, count, ends = carry
        operation = _get(order, index)
        predecessors = _get(graph.job_predecessors, operation), _get(state.predecessors, operation)
        start = jnp.maximum(*(_get(ends, neighbor) for neighbor in predecessors))
        ends = _set(ends, operation, start + _get(graph.times, operation))
        on_job, on_machine = (
            _get(graph.job_successors, operation),
            _get(state.successors, operation),
        )
        is_job_ready = (on_job != null) & (_get(ends, _get(state.predecessors, on_job)) >= 0)
        is_machine_ready = (on_machine != null) & (on_machine != on_job)
        is_machine_ready &= _get(ends, _get(graph.job_predecessors, on_machine)) >= 0
        pair = jnp.stack([jnp.where(is_job_ready, on_job, on_machine), on_machine])
        order = lax.dynamic_update_slice(order, pair, (count,), allow_negative_indices=False)
        return order, count + is_job_ready + is_machine_ready, ends

    ends = jnp.where(indices < graph.operation_count, -1, 0)
    order, _, ends = lax.fori_loop(
        0, graph.operation_count, visit, (jnp.pad(order, (0, 1)), count, ends)
    )
    return order[:-1], ends


def _compute_tails(graph: Graph, state: TabuState, order: jax.Array) -> jax.Array:
    """Returns the longest path from the start of each operation."""

    def visit(index: jax.Array, tails: jax.Array) -> jax.Array:
        operation = _get(order, graph.operation_count - 1 - index)
        successors = _get(graph.job_successors, operation), _get(state.successors, operation)
        tail = jnp.maximum(*(_get(tails, neighbor) for neighbor in successors))
        return _set(tails, operation, tail + _get(graph.times, operation))

    return lax.fori_loop(0, graph.operation_count, visit, jnp.zeros_like(graph.times))


def _find_minimum(costs: jax.Array, salt: jax.Array) -> jax.Array:
    """Returns the index of a minimum, at random among ties."""
    indices = jnp.arange(costs.size)
    scrambler = salt & (2 ** costs.size.bit_length() - 1)
    return jnp.where(costs == costs.min(), indices ^ scrambler, NEVER).min() ^ scrambler


def _sample_critical_path(
    graph: Graph, past: _Side, makespan: jax.Array, salt: jax.Array, length: int
) -> jax.Array:
    """Returns the operations of a random critical path from its end, padded with `N`."""

    def step(index: jax.Array, carry: tuple) -> tuple:
        path, operation = carry
        on_job, on_machine = (_get(links, operation) for links in past[:2])
        lead = 2 * (_get(past.lengths, on_job) - _get(past.lengths, on_machine))
        takes_job = lead + ((salt >> (index & 31)) & 1) > 0
        return _set(path, index, operation), jnp.where(takes_job, on_job, on_machine)

    last = _find_minimum(makespan - past.lengths, salt)
    return lax.fori_loop(0, length, step, (jnp.zeros(length, jnp.int32), last))[0]


def _hash_arcs(first: jax.Array, second: jax.Array, is_mirrored: Any) -> jax.Array:
    """Returns the index in `tabu_until` of "`first` comes before `second`"."""
    first, second = jnp.where(is_mirrored, second, first), jnp.where(is_mirrored, first, second)
    mixed = first * _HASH_MULTIPLIERS[0] + second * _HASH_MULTIPLIERS[1]
    return (mixed >> 16) & (_TABU_TABLE_SIZE - 1)


def _describe_path(graph: Graph, path: jax.Array, past: _Side, future: _Side) -> _PathEntries:
    """Gathers what the estimates need, once for all moves."""
    job_successors, machine_successors = arrays.take(future[:2], path)
    job_heads, machine_heads = (arrays.take(past.lengths, x) for x in arrays.take(past[:2], path))
    times = arrays.take(graph.times, path)
    job_tails = arrays.take(future.lengths, job_successors)
    null = graph.times.size - 1
    entries = _PathEntries(
        operation=path,
        time=times,
        head=arrays.take(past.lengths, path) - times,
        tail=arrays.take(future.lengths, path),
        job_head=job_heads,
        machine_head=machine_heads,
        job_tail=job_tails,
        machine_tail=arrays.take(future.lengths, machine_successors),
        job_successor=job_successors,
        successor_end=jnp.where(
            job_successors == null, NEVER, arrays.take(past.lengths, job_successors)
        ),
        successor_tail=job_tails - arrays.take(graph.times, job_successors),
        ends_block=(machine_successors != jnp.roll(path, -1)) | (machine_successors == null),
    )
    return devices.stop_fusion(entries)


def _evaluate_moves(
    graph: Graph, state: TabuState, path: jax.Array, sides: tuple[_Side, _Side], is_mirrored: bool
) -> jax.Array:
    """Returns `[distance − 1, position]` the cost of moving an operation later in its block.

    That is the longest path through the changed operations. A tabu move ranks after all others,
    unless its estimate is a new best makespan.
    """
    padded = jnp.pad(path, (1, _MAX_DISTANCE), constant_values=graph.times.size - 1)
    entries = _describe_path(graph, padded, *sides)

    def shift(distance: int) -> _PathEntries:
        return jax.tree.map(lambda x: x[1 + distance : 1 + distance + path.size], entries)

    moved = shift(0)
    starts_block = shift(-1).ends_block
    in_block = ~moved.ends_block
    end = moved.machine_head
    longest = jnp.zeros_like(end)
    is_tabu = jnp.zeros_like(in_block)
    costs = []
    for passed in map(shift, range(1, _MAX_DISTANCE + 1)):
        end = jnp.maximum(end, passed.job_head) + passed.time
        longest = jnp.maximum(longest, end + passed.job_tail)
        moved_end = jnp.maximum(end, moved.job_head) + moved.time
        estimate = jnp.maximum(
            longest, moved_end + jnp.maximum(moved.job_tail, passed.machine_tail)
        )
        slots = _hash_arcs(passed.operation, moved.operation, is_mirrored)
        is_tabu |= arrays.take(state.tabu_until, slots) > state.iteration
        cost = jnp.where(is_tabu & (estimate >= state.best_makespan), _TABU_COST, estimate)
        # A cycle needs a path from the moved operation's job successor to the passed one.
        has_no_path = (moved.successor_tail < passed.tail) | (moved.successor_end > passed.head)
        is_acyclic = has_no_path & (moved.job_successor != passed.operation)
        is_move = in_block & is_acyclic & (starts_block | passed.ends_block)
        costs.append(jnp.where(is_move, cost, _INFEASIBLE_COST))
        in_block &= ~passed.ends_block
    return jnp.stack(costs)


def _apply_move(
    graph: Graph,
    state: TabuState,
    segment: jax.Array,
    distance: jax.Array,
    is_mirrored: jax.Array,
    salt: jax.Array,
) -> TabuState:
    """Moves `segment[0]` past the next `distance` operations, and forbids the reverse."""
    null = graph.times.size - 1
    moved, last = segment[0], _get(segment, distance)
    predecessors, successors = state.predecessors, state.successors
    before = jnp.where(is_mirrored, _get(predecessors, last), last)
    after = jnp.where(is_mirrored, last, _get(successors, last))
    arcs = (_get(predecessors, moved), _get(successors, moved)), (before, moved), (moved, after)
    indices = jnp.arange(null + 1)
    for first, second in arcs:
        successors = jnp.where((indices == first) & (indices < null), second, successors)
        predecessors = jnp.where((indices == second) & (indices < null), first, predecessors)

    tenure = graph.min_tenure + (salt >> 12 & 0xFFFF) % (graph.min_tenure // 2 + 1)
    passed = jnp.where(jnp.arange(_MAX_DISTANCE) < distance, segment[1:], last)
    tabu_until = state.tabu_until.at[_hash_arcs(moved, passed, is_mirrored)].set(
        state.iteration + tenure, mode="promise_in_bounds"
    )
    return state._replace(predecessors=predecessors, successors=successors, tabu_until=tabu_until)
