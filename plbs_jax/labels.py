"""The ways to label the nodes of a level, given a traced search.

A search that reaches no goal labels nothing.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.typing import ArrayLike

from plbs_jax import search
from plbs_jax.backend import arrays, batches
from plbs_jax.guide import Level
from plbs_jax.problem import Node, replay_actions
from plbs_jax.search import Beam, Context, SearchState, SearchTrace
from plbs_jax.stored_keys import pin_stored_keys

_MIN_TAIL_LEVELS = 8
# Narrow nested searches are vectorized together, up to this number of children in a level.
_NESTED_CHUNK_CHILDREN = 2048


@pin_stored_keys(label_mask="labelled")
@struct.dataclass
class Examples:
    """Levels, with `[..., B, A]` targets (higher is better) and a mask of the labelled nodes."""

    levels: Level
    targets: jax.Array
    label_mask: jax.Array


class Labeller(abc.ABC):
    """Converts a finished search, started with this `trace_mode`, into training examples."""

    trace_mode: ClassVar[search.TraceMode] = "beams"

    def collect(
        self,
        context: Context,
        beam_width: int,
        count: int,
        key: jax.Array,
        *,
        tail_bias: ArrayLike = 0.0,
    ) -> tuple[Examples, jax.Array]:
        """Searches an instance and labels it. Also returns the value reached. Consumes `key`."""
        state = search.start(context, beam_width, trace_mode=self.trace_mode)
        state = search.advance(context, state)
        return self(context, state, count, key, tail_bias), state.incumbent.value

    def __call__(
        self,
        context: Context,
        state: SearchState,
        count: int,
        key: jax.Array,
        tail_bias: ArrayLike = 0.0,
    ) -> Examples:
        """Labels `count` (α) random levels from `find_first_depth` on. Consumes `key`."""
        depth_key, label_key = jax.random.split(key)
        first_depth = find_first_depth(state.incumbent.depth, state.beam.g.size, tail_bias)
        level_count = state.incumbent.depth - first_depth
        depths = first_depth + self.pick_depths(level_count, count, depth_key)
        levels = batches.map_batch(
            lambda beam: search.rebuild_level(context, state, beam)[0],
            arrays.take(_get_trace(state).beam, depths),
        )
        examples = self.label(context, state, depths, levels, label_key)
        has_solution = state.incumbent.value > -jnp.inf
        return dataclasses.replace(examples, label_mask=examples.label_mask & has_solution)

    def pick_depths(self, level_count: jax.Array, count: int, key: jax.Array) -> jax.Array:
        """Samples one depth from each of `count` equal intervals of the search."""
        fractions = (jnp.arange(count) + jax.random.uniform(key, (count,))) / count
        depths = (fractions * level_count).astype(jnp.int32)
        return jnp.clip(depths, 0, jnp.maximum(level_count - 1, 0))

    @abc.abstractmethod
    def label(
        self, context: Context, state: SearchState, depths: jax.Array, levels: Level, key: jax.Array
    ) -> Examples:
        """Labels the `levels` that the search visited at `depths`."""


def find_first_depth(level_count: jax.Array, beam_width: int, tail_bias: ArrayLike) -> jax.Array:
    """Returns the first depth to label: 0 for a `tail_bias` of 0, and that of the tail for 1.

    The tail is the last `β / 2` levels. Under random selection, the goals of a beam have distinct
    ancestors for about that many levels, so only there does the best goal say which node was best.

    >>> print(*(find_first_depth(jnp.int32(125), 50, tail_bias) for tail_bias in (0, 0.5, 1)))
    0 50 100
    """
    tail_length = max(beam_width // 2, _MIN_TAIL_LEVELS)
    return jnp.int32(tail_bias * jnp.maximum(level_count - tail_length, 0))


@dataclasses.dataclass(frozen=True)
class BestPath(Labeller):
    """Beam-unaware labels: 1 for the node on the path to the best goal found, 0 for the rest."""

    def label(
        self, context: Context, state: SearchState, depths: jax.Array, levels: Level, key: jax.Array
    ) -> Examples:
        child = jnp.arange(levels.g[0].size).reshape(levels.g[0].shape)
        on_path = search.trace_path(state, child.shape[1])[depths, None, None] == child
        return Examples(levels, on_path.astype(jnp.float32), levels.valid)


@dataclasses.dataclass(frozen=True)
class BestSuffix(BestPath):
    """Best-path labels for a search that starts after a given prefix of actions."""

    def collect(
        self,
        context: Context,
        beam_width: int,
        count: int,
        key: jax.Array,
        prefix: Any = None,
        *,
        tail_bias: ArrayLike = 0.0,
    ) -> tuple[Examples, jax.Array]:
        """As `Labeller.collect`. The `prefix` is padded with -1."""
        problem, space = context.problem, context.space
        root = jax.tree.map(jnp.asarray, problem.root(space))
        node, g, _ = replay_actions(problem, space, root, prefix, 0, arrays.count(prefix >= 0))
        state = search.start(context, beam_width, origin=(node, g), trace_mode=self.trace_mode)
        state = search.advance(context, state)
        return self(context, state, count, key, tail_bias), state.incumbent.value


@dataclasses.dataclass(frozen=True)
class AllBestPaths(Labeller):
    """1 for every node on any path to any equally good goal, through merged duplicates too."""

    trace_mode: ClassVar[search.TraceMode] = "destinations"

    def label(
        self, context: Context, state: SearchState, depths: jax.Array, levels: Level, key: jax.Array
    ) -> Examples:
        trace = _get_trace(state)
        destination = trace.destination
        assert destination is not None, "The search needs trace_mode='destinations'."
        is_best_goal = trace.is_goal & (trace.beam.g == state.incumbent.value)

        def find_children_on_path(on_path: jax.Array, depth: jax.Array) -> jax.Array:
            slot = destination[depth].reshape(levels.g.shape[1:])
            return (slot >= 0) & on_path[depth + 1][slot]

        def step_back(count: jax.Array, on_path: jax.Array) -> jax.Array:
            depth = state.depth - 2 - count
            has_child_on_path = find_children_on_path(on_path, depth).any(axis=1)
            return on_path.at[depth].set(on_path[depth] | has_child_on_path)

        on_path = lax.fori_loop(0, state.depth - 1, step_back, is_best_goal)
        targets = jax.vmap(find_children_on_path, (None, 0))(on_path, depths)
        return Examples(levels, targets.astype(jnp.float32), levels.valid)


@dataclasses.dataclass(frozen=True)
class NestedSearch(Labeller):
    """Beam-aware labels: a node's target is the value that a nested beam search from it reaches.

    A node whose nested search reaches only dead ends gets no label.

    Attributes:
      beam_width: The width of the nested searches.
      depth: If set, stop them after this many levels (d) and bootstrap. The survivors of all of a
        level's searches are scored together, and each search adds its best survivor's score,
        standardised over the level and squashed to the size of one step.
      nodes_per_level: If set, label only this many random nodes of each level, as LBS does.
      runs_to_end: Overrides `depth`. It may be traced, so that a schedule can set it.
    """

    beam_width: int = 50
    depth: int | None = None
    nodes_per_level: int | None = None
    runs_to_end: jax.Array | bool = False

    def pick_depths(self, level_count: jax.Array, count: int, key: jax.Array) -> jax.Array:
        depths = super().pick_depths(level_count, count, key)
        if self.depth is None or count == 1:
            return depths
        # Only a search that ends gives a true value, so always include a level near the end.
        return depths.at[-1].set(jnp.maximum(level_count - self.depth, 0))

    def label(
        self, context: Context, state: SearchState, depths: jax.Array, levels: Level, key: jax.Array
    ) -> Examples:
        label_mask = levels.valid
        if self.nodes_per_level is not None:
            label_mask = _sample_nodes(label_mask, self.nodes_per_level, key)

        def search_from_child(index: tuple[jax.Array, ...]) -> Any:
            parent = arrays.take(levels.parents, index[:2])
            child = context.problem.extend(context.space, parent, index[2])
            return self._run_nested_search(context, (child, levels.g[index]))

        indices = tuple(axis.ravel() for axis in jnp.indices(label_mask.shape))
        chunk_size = max(_NESTED_CHUNK_CHILDREN // (self.beam_width * label_mask.shape[-1]), 1)
        results = batches.map_where(search_from_child, indices, label_mask.ravel(), chunk_size)
        if self.depth is not None:
            by_level = jax.tree.map(lambda x: x.reshape(len(depths), -1, *x.shape[1:]), results)
            results = batches.map_batch(lambda level: _bootstrap(context, *level), by_level)
        targets = results.reshape(label_mask.shape)
        label_mask &= targets > -jnp.inf
        return Examples(levels, jnp.where(label_mask, targets, 0), label_mask)

    def _run_nested_search(self, context: Context, origin: tuple[Node, jax.Array]) -> Any:
        """Returns the value of the best goal and, when bootstrapping, the last level unscored."""
        nested = search.start(context, self.beam_width, origin=origin, trace_mode="value")
        if self.depth is None:
            return search.advance(context, nested).incumbent.value
        max_depth = context.problem.max_depth(context.space)
        nested = search.advance(
            context, nested, jnp.where(self.runs_to_end, max_depth, self.depth - 1)
        )
        level, is_goal, _ = search.expand(context.problem, context.space, nested.beam)
        incumbent = search.update_incumbent(nested, is_goal)
        return incumbent.value, level, level.g - nested.beam.g[:, None]


def _sample_nodes(valid: jax.Array, count: int, key: jax.Array) -> jax.Array:
    """Returns a mask of `count` random valid nodes in each of `[L, B, A]` levels."""
    random_priorities = jnp.where(valid, jax.random.uniform(key, valid.shape), -1)
    random_priorities = random_priorities.reshape(len(valid), -1)
    cutoff = lax.top_k(random_priorities, min(count, random_priorities.shape[1]))[0][:, -1]
    return valid & (random_priorities >= cutoff[:, None]).reshape(valid.shape)


def _bootstrap(
    context: Context, goal_values: jax.Array, survivors: Level, gains: jax.Array
) -> jax.Array:
    """Returns the targets of one level's `[V]` searches, from their `[V, B, A]` last levels."""
    joint_level = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), survivors)
    valid = survivors.valid.reshape(goal_values.size, -1)
    scores = jnp.where(valid, context.score(joint_level).reshape(valid.shape), -jnp.inf)
    best_index = jnp.arange(len(valid)), scores.argmax(axis=1)

    is_running = valid.any(axis=1)
    score = jnp.where(is_running, scores[best_index], 0)
    score -= arrays.masked_mean(score, is_running)
    score *= lax.rsqrt(arrays.masked_mean(jnp.square(score), is_running) + 1e-12)
    step_sizes = jnp.where(valid.ravel(), jnp.abs(gains).ravel(), 0)
    step_size = arrays.masked_mean(step_sizes, valid.ravel())
    estimate = survivors.g.reshape(valid.shape)[best_index] + step_size * jax.nn.sigmoid(score)
    return jnp.maximum(goal_values, jnp.where(is_running, estimate, -jnp.inf))


# A data collection strategy (Negrinho, Gormley and Gordon, 2018) applies once the beam has lost the
# teacher's path. It takes that beam and one that holds only the teacher's node, and returns the
# beam with which to continue.
Collection = Callable[[Beam, Beam], Beam]


def stop(beam: Beam, teacher_beam: Beam) -> Beam:
    """Ends the search."""
    return beam._replace(beam_mask=jnp.zeros_like(beam.beam_mask))


def reset(beam: Beam, teacher_beam: Beam) -> Beam:
    """Restarts from the teacher's node alone."""
    return teacher_beam


def carry_on(beam: Beam, teacher_beam: Beam) -> Beam:
    """Continues. Levels off the teacher's path are labelled by the search's own best path."""
    return beam


def oracle(beam: Beam, teacher_beam: Beam) -> Beam:
    """Inserts the teacher's node into the first free slot, or else into the last slot."""
    slot = jnp.minimum(arrays.count(beam.beam_mask), beam.beam_mask.size - 1)
    return jax.tree.map(lambda slots, teacher: slots.at[slot].set(teacher[0]), beam, teacher_beam)


COLLECTIONS = {"stop": stop, "reset": reset, "continue": carry_on, "oracle": oracle}


@dataclasses.dataclass(frozen=True)
class Teacher:
    """Labels with 1 the path of a better solution than the policy finds, which its beam may lose.

    Attributes:
      beam_width: The width of the search that finds that solution, unless one is given.
      collection: What happens when the beam loses it.
    """

    beam_width: int = 200
    collection: Collection = oracle

    def collect(
        self,
        context: Context,
        beam_width: int,
        count: int,
        key: jax.Array,
        actions: jax.Array | None = None,
        *,
        tail_bias: ArrayLike = 0.0,
    ) -> tuple[Examples, jax.Array]:
        """As `Labeller.collect`, with the teacher's value. Given `actions` are padded with -1."""
        has_solution = jnp.bool(True)
        if actions is None:
            teacher_state = search.advance(context, search.start(context, self.beam_width))
            actions = search.solution(context, teacher_state).actions
            has_solution = teacher_state.incumbent.value > -jnp.inf
        state, slots, value = follow_path(context, beam_width, actions, self.collection)
        action_count = search.count_actions(context, state.beam)
        actions = jnp.pad(actions, (0, max(slots.size - actions.size, 0)))[: slots.size]
        own_path = search.trace_path(state, action_count)
        path = jnp.where(slots < 0, own_path, slots * action_count + actions)
        level_count = jnp.argmax(path < 0)
        first_depth = find_first_depth(level_count, beam_width, tail_bias)
        depths = first_depth + BestPath().pick_depths(level_count - first_depth, count, key)

        def label_level(depth: jax.Array) -> Examples:
            beam = arrays.take(_get_trace(state).beam, depth)
            level, representative = search.rebuild_level(context, state, beam)
            on_path = jnp.arange(level.g.size) == representative[path[depth]]
            targets = on_path.reshape(level.g.shape).astype(jnp.float32)
            return Examples(level, targets, level.valid & has_solution)

        return batches.map_batch(label_level, depths), jnp.where(has_solution, value, -jnp.inf)


def follow_path(
    context: Context, beam_width: int, actions: jax.Array, collection: Collection
) -> tuple[SearchState, jax.Array, jax.Array]:
    """Searches alongside the path of `actions`, which are padded with -1.

    Returns:
      The search; `[D]` the slot in which each of its beams holds the parent of the path's next
      node, or -1; and the value of the path.
    """
    problem, space = context.problem, context.space
    initial_state = search.start(context, beam_width, trace_mode="beams")

    def find_slot(node: Node, g: jax.Array, beam: Beam) -> jax.Array:
        # Deduplication may have replaced the node by an equal one with a higher value.
        matches = beam.beam_mask & (beam.g >= g)
        for slots, leaf in zip(jax.tree.leaves(beam.nodes), jax.tree.leaves(node), strict=True):
            matches &= (slots == leaf).reshape(beam_width, -1).all(axis=1)
        return jnp.where(matches.any(), jnp.argmax(matches), -1)

    def follow_action(depth: jax.Array, carry: tuple) -> tuple:
        state, slots, node, g = carry
        slots = slots.at[depth].set(find_slot(node, g, state.beam))
        g += problem.moves(space, node).gain[actions[depth]]
        node = problem.extend(space, node, actions[depth])
        state = search.step(context, state)
        repaired = collection(state.beam, search.make_singleton_beam(node, g, beam_width))
        is_lost = find_slot(node, g, state.beam) < 0
        beam = jax.tree.map(lambda new, old: jnp.where(is_lost, new, old), repaired, state.beam)
        return state._replace(beam=beam), slots, node, g

    slots = jnp.full(len(_get_trace(initial_state).is_goal), -1)
    carry = initial_state, slots, arrays.take(initial_state.beam.nodes, 0), jnp.float32(0)
    state, slots, _, value = lax.fori_loop(0, arrays.count(actions >= 0), follow_action, carry)
    if collection is carry_on:
        return search.advance(context, state), slots, value
    # The other strategies may invalidate the backpointers of the search's own incumbent.
    return state._replace(incumbent=initial_state.incumbent), slots, value


def _get_trace(state: SearchState) -> SearchTrace:
    assert state.trace is not None, "The search needs trace_mode='beams' or 'destinations'."
    return state.trace
