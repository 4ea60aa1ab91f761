"""Runs tabu searches from the incumbent, and from blends of the best schedules so far.

A weighted mean of two schedules' start times respects every route, so sorting by it gives a
schedule between them. That is a form of path relinking (Peng, Lü and Cheng, 2015).
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from plbs_jax.backend import buckets, numerics, resources
from plbs_jax.backend.program import Program
from plbs_jax.jobshop import orders, tabu
from plbs_jax.jobshop.instance import JobShop
from plbs_jax.jobshop.tabu import TabuState
from plbs_jax.solving.runner import Runner

_ROUND_SECONDS = 0.25  # The estimated time of one call.
_ITERATION_SECONDS, _OPERATION_SECONDS = 14e-6, 30e-9  # The cost model of one iteration.
_BASE_TENURE = 5
# A search ends after so many iterations without improvement, and more for each operation.
_STALL_ITERATIONS, _STALL_ITERATIONS_PER_OPERATION = 4000, 15
_STALLS_PER_MEMBER = 16  # The time limit, in stall limits, that justifies one more member.
_MAX_POPULATION_SIZE = 24
_MIN_DISTANCE = 0.3  # The mean difference of two members' start times, in mean processing times.


class Member(NamedTuple):
    """A schedule: a topological order of the operations' ids, and the start time of each id."""

    makespan: int
    order: np.ndarray
    start_times: np.ndarray


class TabuRefinement:
    """A refinement that keeps its searches and its population from call to call."""

    def __init__(self, shop: JobShop, runner: Runner, device: Any) -> None:
        self._shop = shop
        self._runner = runner
        self._device = device
        self._ids = np.flatnonzero(shop.operation_mask)
        self._null = buckets.round_up(len(self._ids), minimum=64, divisions=2)
        self._graph = self._make_graph()
        self._iteration_seconds = _ITERATION_SECONDS + _OPERATION_SECONDS * len(self._ids)
        self._stall_limit = _STALL_ITERATIONS + _STALL_ITERATIONS_PER_OPERATION * len(self._ids)
        self._searches: list[TabuState] = []
        self._population: list[Member] = []
        self._best: Member | None = None

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        """Advances each search by one round, and returns the best schedule so far."""
        runner, clock = self._runner, self._runner.clock
        # Without a time limit, the result must not depend on the core count.
        search_count = runner.core_count if clock.timed else 1
        incumbent = self._evaluate(orders.get_operation_ids(self._shop, actions))
        if self._best is None or incumbent.makespan < self._best.makespan:
            self._best = incumbent
            self._searches.sort(key=lambda state: state.best_makespan)
            self._searches[search_count - 1 :] = [self._start_search(incumbent.order)]
        while len(self._searches) < search_count:
            self._searches.append(self._start_search(self._draw_order(self._best)))

        with clock.compiling(), jax.default_device(self._device):
            shop = self._shop
            path_length = buckets.round_up(
                2 * (shop.job_count + shop.max_route_length), minimum=32, divisions=2
            )
            advance = _compile_search(self._null, path_length, self._device)
        seconds = min(_ROUND_SECONDS, clock.left / 4) if clock.timed else _ROUND_SECONDS
        iteration_count = min(math.ceil(seconds / self._iteration_seconds), self._stall_limit)
        runner.estimated_seconds += iteration_count * self._iteration_seconds
        states = resources.get_thread_pool(search_count).map(
            lambda state: advance(self._graph, state, iteration_count), self._searches
        )
        self._searches = []
        for state in states if iteration_count else ():
            member = self._evaluate(self._ids[state.best_order[: len(self._ids)]])
            self._best = min(self._best, member, key=lambda other: other.makespan)
            if state.iteration - state.best_iteration < self._stall_limit:
                self._searches.append(state)
            else:
                self._add_member(member)
        return self._best.order // self._shop.max_route_length

    @property
    def _population_size(self) -> int:
        runner = self._runner
        seconds = runner.clock.limit * runner.core_count if runner.clock.timed else 0
        size = seconds / (_STALLS_PER_MEMBER * self._stall_limit * self._iteration_seconds)
        return int(np.clip(size, 2, _MAX_POPULATION_SIZE))

    def _evaluate(self, order: np.ndarray) -> Member:
        starts, front = orders.compute_start_times(self._shop, order)
        start_times = np.zeros(self._shop.machines.size)
        start_times[order] = starts
        return Member(max(front.jobs), order, start_times)

    def _add_member(self, member: Member) -> None:
        """Lets a schedule compete with a similar member if there is one, or else with the worst."""
        population = self._population
        distances = [np.abs(other.start_times - member.start_times).sum() for other in population]
        if min(distances, default=math.inf) < _MIN_DISTANCE * self._shop.processing_times.sum():
            similar = population.pop(int(np.argmin(distances)))
            member = min(member, similar, key=lambda other: other.makespan)
        population.append(member)
        population.sort(key=lambda other: other.makespan)
        del population[self._population_size :]

    def _draw_order(self, best: Member) -> np.ndarray:
        """Blends two members or, until there are enough, the best schedule and a random one."""
        shop, rng = self._shop, self._runner.rng
        if len(self._population) < self._population_size:
            first = best
            actions = orders.dispatch(shop, rng.random(shop.machines.shape))
            second = self._evaluate(orders.get_operation_ids(shop, actions))
        else:
            indices = rng.choice(len(self._population), 2, replace=False)
            first, second = (self._population[index] for index in indices)
        weight = rng.uniform(0.3, 0.7)
        blend = weight * first.start_times + (1 - weight) * second.start_times
        return first.order[np.argsort(blend[first.order], kind="stable")]

    def _link(self, indices: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the predecessor and successor of each index among those of its group."""
        by_group = np.argsort(groups, kind="stable")
        is_arc = np.diff(groups[by_group]) == 0
        firsts, seconds = indices[by_group[:-1][is_arc]], indices[by_group[1:][is_arc]]
        predecessors, successors = np.full((2, self._null + 1), self._null, np.int32)
        predecessors[seconds] = firsts
        successors[firsts] = seconds
        return predecessors, successors

    def _make_graph(self) -> tabu.Graph:
        shop, count = self._shop, len(self._ids)
        times = np.pad(shop.processing_times.take(self._ids), (0, self._null + 1 - count))
        links = self._link(np.arange(count), self._ids // shop.max_route_length)
        min_tenure = _BASE_TENURE + shop.job_count // shop.machine_count
        return tabu.Graph(times.astype(np.int32), *links, np.int32(count), np.int32(min_tenure))

    def _start_search(self, order: np.ndarray) -> TabuState:
        links = self._link(np.searchsorted(self._ids, order), self._shop.machines.take(order))
        return tabu.make_state(*links, seed=int(self._runner.rng.integers(2**31)))


@functools.lru_cache(16)
@numerics.use_default_numerics()
def _compile_search(
    null: int, path_length: int, device: Any
) -> Callable[[tabu.Graph, TabuState, int], TabuState]:
    """Returns `tabu.advance` for `null` padded operations, compiled or loaded from the cache."""

    def advance(graph: tabu.Graph, state: TabuState, count: jax.Array) -> tuple[TabuState]:
        return (tabu.advance(graph, state, count, path_length),)

    def get_shapes() -> tuple[tuple, tuple]:
        vector, scalar = np.zeros(null + 1, np.int32), np.int32(0)
        graph = tabu.Graph(vector, vector, vector, scalar, scalar)
        example = graph, tabu.make_state(vector, vector, 0), scalar
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), example), ()

    program = Program(advance, get_shapes, ("tabu", null, path_length), 1).compiling.result()

    def run(graph: tabu.Graph, state: TabuState, iteration_count: int) -> TabuState:
        arguments = graph, state, [np.int32(iteration_count)]
        (leaves,) = program(*([np.asarray(x)[None] for x in argument] for argument in arguments))
        return TabuState(*(np.asarray(leaf)[0] for leaf in leaves))

    return run
