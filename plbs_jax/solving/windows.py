"""The default neighborhood, for any problem: keep a prefix and a suffix, and search between them.

A window is a problem of its own. Its root is the state after the prefix, and its actions exclude
the items of the suffix. Its last action replays the suffix, so its value is that of the whole
solution, and a path after which the suffix is infeasible is a dead end.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax.backend import arrays, buckets
from plbs_jax.guide import Guide, Level, Params, Tables
from plbs_jax.problem import Instance, Moves, Node, Problem, Space, replay_actions
from plbs_jax.solving import lns
from plbs_jax.solving.runner import Batch, Runner, SearchResult
from plbs_jax.storage.policy import Policy

_MIN_WINDOW_SIZE = 6


class Window(NamedTuple):
    """The slice `start:stop` of a solution's `actions`, which are padded with -1."""

    instance: Instance
    actions: Any
    start: Any
    stop: Any


class WindowSpace(NamedTuple):
    """A window, with the state and the value after its prefix, and its `[A]` allowed actions."""

    inner: Space
    actions: jax.Array
    start: jax.Array
    stop: jax.Array
    origin: Node
    prefix_value: jax.Array
    action_mask: jax.Array


class WindowNode(NamedTuple):
    """A node of the inner problem, and the index of its next action in the whole solution."""

    inner: Node
    position: jax.Array


@dataclasses.dataclass(frozen=True)
class WindowProblem(Problem[Window, WindowSpace, WindowNode]):
    """The windows of the solutions of `inner`, of up to `max_size` actions."""

    inner: Problem
    max_size: int

    @property
    def bound_is_free(self) -> bool:  # type: ignore[override]
        return self.inner.bound_is_free

    @property
    def filters_children(self) -> bool:
        return self.inner.filters_children

    def prepare(self, instance: Window) -> WindowSpace:
        space = self.inner.prepare(instance.instance)
        root = jax.tree.map(jnp.asarray, self.inner.root(space))
        origin, prefix_value, _ = replay_actions(
            self.inner, space, root, instance.actions, 0, instance.start
        )
        action_count = jax.eval_shape(self.inner.moves, space, root).feasible.size
        items = self.inner.action_items(space)
        items = jnp.arange(action_count) if items is None else jnp.asarray(items)
        # An item that the solution consumes more than once is not exclusive to the suffix.
        consumes = (items[:, None] == items[instance.actions]) & (instance.actions >= 0)
        in_suffix = (consumes & (jnp.arange(instance.actions.size) >= instance.stop)).any(axis=1)
        is_reserved = (items >= 0) & in_suffix & (consumes.sum(axis=1) == 1)
        return WindowSpace(space, *instance[1:], origin, prefix_value, ~is_reserved)

    def root(self, space: WindowSpace) -> WindowNode:
        return WindowNode(space.origin, space.start)

    def moves(self, space: WindowSpace, node: WindowNode) -> Moves:
        moves = self.inner.moves(space.inner, node.inner)
        is_inside, is_last = node.position < space.stop, node.position == space.stop
        # The suffix is empty, and so costs no time, unless the level is the window's last.
        length = jnp.where(arrays.batch_max(is_last), arrays.count(space.actions >= 0), 0)
        end, suffix_value, is_feasible = replay_actions(
            self.inner,
            space.inner,
            node.inner,
            space.actions,
            space.stop,
            length,
        )
        reaches_goal = is_last & is_feasible & self.inner.is_goal(space.inner, end)
        is_first_action = jnp.arange(moves.feasible.size) == 0
        most_to_gain = moves.most_to_gain
        if most_to_gain is not None:
            most_to_gain = jnp.where(is_inside, most_to_gain + space.prefix_value, 0)
        return Moves(
            (is_inside & moves.feasible & space.action_mask) | (reaches_goal & is_first_action),
            jnp.where(is_inside, moves.gain, space.prefix_value + suffix_value),
            most_to_gain=most_to_gain,
        )

    def extend(self, space: WindowSpace, node: WindowNode, action: jax.Array) -> WindowNode:
        child = self.inner.extend(space.inner, node.inner, action)
        is_inside = node.position < space.stop
        inner = jax.tree.map(lambda new, old: jnp.where(is_inside, new, old), child, node.inner)
        return WindowNode(inner, node.position + 1)

    def is_goal(self, space: WindowSpace, node: WindowNode) -> jax.Array:
        return node.position > space.stop

    def satisfies_constraints(self, space: WindowSpace, node: WindowNode) -> jax.Array:
        return self.inner.satisfies_constraints(space.inner, node.inner)

    def split_resources(self, node: WindowNode) -> tuple[Any, list[jax.Array]]:
        return self.inner.split_resources(node.inner)

    def prepare_bound(self, space: WindowSpace) -> tuple[WindowSpace, Any]:
        return space, self.inner.prepare_bound(space.inner)

    def most_to_gain(self, tables: tuple[WindowSpace, Any], node: WindowNode) -> jax.Array:
        space, inner_tables = tables
        bound = self.inner.most_to_gain(inner_tables, node.inner) + space.prefix_value
        return jnp.where(node.position > space.stop, 0, bound)

    def max_depth(self, space: WindowSpace) -> int:
        return self.max_size + 1


@dataclasses.dataclass(frozen=True)
class WindowGuide(Guide):
    """Scores the nodes of a window as `inner` scores them in the whole instance."""

    inner: Guide

    @property
    def materializes_children(self) -> bool:  # type: ignore[override]
        return self.inner.materializes_children

    @property
    def child_activation_bytes(self) -> int:
        return self.inner.child_activation_bytes

    def prepare(self, params: Params, space: WindowSpace) -> Tables:
        return self.inner.prepare(params, space.inner), space.prefix_value

    def score(self, params: Params, tables: Tables, level: Level) -> jax.Array:
        inner_tables, prefix_value = tables
        inner_level = level._replace(parents=level.parents.inner, g=level.g + prefix_value)
        return self.inner.score(params, inner_tables, inner_level)


class WindowNeighborhood(lns.Neighborhood[Window]):
    """Random windows of up to `max_size` actions, searched with the runner's policy."""

    round_seconds = 0.1

    def __init__(self, instance: Instance, max_size: int, beam_width: int) -> None:
        self._instance = instance
        self._max_size = max_size
        self._beam_width = beam_width
        self._actions, self._value = np.zeros(0, np.int32), -math.inf

    def set_solution(self, actions: np.ndarray, value: float) -> None:
        """Sets the solution to improve, with the sum of its gains."""
        self._actions, self._value = actions, value

    def propose(self, actions: np.ndarray, count: int, runner: Runner) -> Batch:
        assert np.array_equal(actions, self._actions), "Call set_solution first."
        length, rng = len(actions), runner.rng
        padded_length = buckets.round_up(length + 1, minimum=2 * self._max_size)
        padded = np.pad(np.int32(actions), (0, padded_length - length), constant_values=-1)
        max_size = min(self._max_size, length)
        windows = []
        for _ in range(count if length else 0):
            size = rng.integers(min(max(max_size // 3, _MIN_WINDOW_SIZE), max_size), max_size + 1)
            # Clipping gives the two ends of the solution their share of the windows.
            start = np.clip(
                rng.integers(-(size // 3), length - 2 * size // 3 + 1), 0, length - size
            )
            windows.append(Window(self._instance, padded, np.int32(start), np.int32(start + size)))
        problem = WindowProblem(runner.problem, self._max_size)
        # The bound lies just below the current value, so that ties survive pruning.
        primal_bound = self._value - 1e-6 * abs(self._value) - 1e-9
        return Batch(
            windows,
            self._beam_width,
            primal_bound=primal_bound if problem.bound_is_free else None,
            problem=problem,
            policy=Policy(WindowGuide(runner.policy.guide), runner.policy.params),
        )

    def make_instance(self, subproblem: Window) -> Instance:
        return subproblem

    def splice(self, actions: np.ndarray, solved: list[tuple[Window, SearchResult]]) -> np.ndarray:
        """Takes only the best window, since each was evaluated with the old prefix and suffix."""
        window, result = max(solved, key=lambda pair: pair[1].value)
        if result.value >= self._value:
            parts = actions[: window.start], result.actions[:-1], actions[window.stop :]
            self.set_solution(np.concatenate(parts), result.value)
        return self._actions
