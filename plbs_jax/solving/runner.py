"""Running batches of searches from Python, on all cores or devices, until a time limit."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from plbs_jax import rounding
from plbs_jax.backend import arrays, buckets, devices, numerics, resources
from plbs_jax.guide import DualBoundGuide
from plbs_jax.problem import Instance, Problem
from plbs_jax.solving import compiled, cost_model
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.cost_model import CostModel
from plbs_jax.storage.policy import Policy

_MAX_BATCH_SIZE = 256  # Per accelerator.
_FIRST_CALL_SECONDS = 0.02  # The estimated time of the first call of `resume`.
# Each further call costs a wide search about one level, in page faults.
_MAX_CALL_SECONDS = 0.5
_MAX_CALL_GROWTH = 4  # The ratio of the levels of consecutive calls.
_MIN_PARALLEL_LEVEL_SECONDS = 4e-3  # A faster level gains nothing from being split over cores.
# Between these fractions of its depth, a search that will miss the deadline is abandoned. Earlier,
# its level rate is unreliable. Later, finishing is better than restarting.
_ABANDON_INTERVAL = 0.2, 0.5
# If `Problem.max_depth` is an estimate, it grows by this factor, up to this estimated search time.
_DEPTH_GROWTH, _MAX_DEEPENED_SECONDS = 8, 30.0


class Batch(NamedTuple):
    """Jobs of one padded shape.

    Attributes:
      jobs: What `Runner.map` converts to instances.
      beam_width: The width of their searches.
      depth: Their approximate depth, if it is known.
      primal_bound: If given, a value to prune against.
      only_proof: Whether to rank by the dual bound, and stop as soon as the search is inexact.
      max_seconds: If given, a search stops early if it will not reach `depth` in this time.
      problem: The state space, if it is not the runner's.
      policy: The policy, if it is not the runner's.
    """

    jobs: Sequence
    beam_width: int
    depth: int | None = None
    primal_bound: float | None = None
    only_proof: bool = False
    max_seconds: float | None = None
    problem: Problem | None = None
    policy: Policy | None = None


class SearchResult(NamedTuple):
    """What one search found.

    Attributes:
      actions: The path to its best goal or, if it is unfinished, perhaps to its best node.
      value: The sum of their gains; −∞ if every path was pruned or reached a dead end.
      finished: Whether it ran until its beam was empty.
      is_goal: Whether `actions` lead to a goal.
      dual_bound: No solution has a higher value, apart from rounding; −∞ if none exists.
      rounded_magnitude: The largest rounded value on which that depends; 0 if it is exact.
      levels: How many levels it searched.
      exact_level_count: How many of them it began without having dropped a node.
      expanded_count: How many nodes it expanded.
      generated_count: How many children it scored.
    """

    actions: np.ndarray
    value: float = 0.0
    finished: bool = False
    is_goal: bool = False
    dual_bound: float = math.inf
    rounded_magnitude: float = 0.0
    levels: int = 0
    exact_level_count: int = 0
    expanded_count: float = 0.0
    generated_count: float = 0.0


class _Call(NamedTuple):
    """The jobs of one call of the compiled programs."""

    batch: Batch
    batch_size: int
    plan: compiled.Plan
    programs: tuple[Future, ...]
    costs: CostModel


class Runner:
    """Searches batches of instances under one policy and one clock.

    On accelerators, the instances of a batch are vmapped and sharded. A CPU is faster with one
    instance at a time on each core.

    Attributes:
      rng: The source of every random choice of the solver.
      estimated_seconds: The cost model's time for all searches so far. It is deterministic.
      max_beam_width: The largest width so far.
      expanded_count: The number of nodes that all searches expanded.
      generated_count: The number of children that they scored.
      busy_core_count: How many cores other threads of this solve are using.
    """

    def __init__(self, problem: Problem, policy: Policy, clock: Clock, seed: int = 0) -> None:
        self.problem = problem
        self.policy = policy
        self.clock = clock
        self.rng = np.random.default_rng(seed)
        self.estimated_seconds = 0.0
        self.max_beam_width = 0
        self.expanded_count = 0.0
        self.generated_count = 0.0
        self.busy_core_count = 0
        self._depth_factor = 1

    @property
    def core_count(self) -> int:
        """How many searches can run concurrently."""
        if not devices.is_cpu():
            return 1
        return max(resources.get_core_count() - self.busy_core_count, 1)

    def get_cost_model(
        self, example: Instance, problem: Problem | None = None, policy: Policy | None = None
    ) -> CostModel:
        """Returns the costs of searching instances shaped like `example`."""
        problem, policy = problem or self.problem, policy or self.policy
        layout = arrays.layout((policy.params, example))
        with self.clock.compiling():
            costs = cost_model.from_shapes(problem, policy.guide, layout)
        if problem.is_depth_bounded:
            return costs
        return dataclasses.replace(costs, max_depth=self._depth_factor * costs.max_depth)

    def choose_initial_width(
        self, instance: Instance, seconds: float, depth: int | None = None
    ) -> int:
        """Returns the default width, or less if a search would take more than `seconds`."""
        costs = self.get_cost_model(instance)
        levels = costs.max_depth
        if costs.choose_width(seconds, levels) < costs.choose_width(math.inf, levels):
            # Most searches end long before `max_depth`. A greedy search measures their depth.
            levels = depth or self._measure_depth(instance) or levels
        return costs.choose_width(seconds, levels)

    def search(
        self, instances: Sequence[Instance], beam_width: int, **options: Any
    ) -> list[SearchResult]:
        """Searches instances of one padded shape. The keywords are those of `Batch`."""
        batch = Batch(instances, beam_width, **options)
        return self.map([batch], lambda instance: instance, lambda _, result: result)

    def map(
        self,
        all_batches: Sequence[Batch],
        make_instance: Callable[[Any], Instance],
        postprocess: Callable[[Any, SearchResult], Any],
    ) -> list:
        """Returns `postprocess(job, result)` for a search of each `make_instance(job)`, in order.

        No result depends on the other jobs. Both callbacks run concurrently with other searches.
        """
        thread_count = self.core_count
        has_idle_cores = thread_count >= 2 * sum(len(batch.jobs) for batch in all_batches)
        calls = []
        for batch in all_batches:
            batch_calls, concurrency = self._plan_calls(batch, make_instance, has_idle_cores)
            calls += batch_calls
            thread_count = min(thread_count, concurrency)
        with self.clock.compiling():
            wait([program for call in calls for program in call.programs])
        resources.keep_freed_memory()
        cancelled = threading.Event()

        @numerics.use_default_numerics()
        def run_call(call: _Call) -> tuple[list[SearchResult], list]:
            results = [SearchResult(np.zeros(0, np.int32))] * len(call.batch.jobs)
            if self.clock.left:
                instances = list(map(make_instance, call.batch.jobs))
                results = self._run_to_full_depth(call, instances, cancelled)
            return results, list(map(postprocess, call.batch.jobs, results, strict=True))

        # XLA releases the GIL, so threads keep the cores busy.
        is_parallel = min(thread_count, len(calls)) > 1
        map_calls = resources.get_thread_pool(thread_count).map if is_parallel else map
        try:
            outcomes = list(map_calls(run_call, calls))
        finally:
            cancelled.set()  # KeyboardInterrupt reaches only this thread.
        for call, (results, _) in zip(calls, outcomes, strict=True):
            self._update_statistics(call, results)
        return [output for _, outputs in outcomes for output in outputs]

    def get_programs(
        self,
        example: Instance,
        plan: compiled.Plan,
        batch_size: int = 1,
        batch: Batch | None = None,
    ) -> tuple[Future, ...]:
        """Returns `compiled.compile_search` for instances shaped like `example`."""
        problem, policy = self._get_problem_and_policy(batch)
        layout = arrays.layout((policy.params, example))
        with self.clock.compiling():
            prepare = compiled.make_prepare_program(problem, policy.guide, layout, batch_size)
            return compiled.compile_search(prepare, plan)

    def _get_problem_and_policy(self, batch: Batch | None) -> tuple[Problem, Policy]:
        if batch is None:
            return self.problem, self.policy
        policy = Policy(DualBoundGuide()) if batch.only_proof else batch.policy or self.policy
        return batch.problem or self.problem, policy

    def _measure_depth(self, instance: Instance) -> int | None:
        (result,) = self.search([instance], 1)
        return result.levels if result.is_goal else None

    def _plan_calls(
        self, batch: Batch, make_instance: Callable[[Any], Instance], has_idle_cores: bool
    ) -> tuple[list[_Call], int]:
        """Returns the calls for a batch, and how many of its searches fit in memory at once."""
        width, example = int(batch.beam_width), make_instance(batch.jobs[0])
        costs = self.get_cost_model(example, batch.problem, batch.policy)
        costs = costs.with_max_depth(batch.depth)
        concurrency = costs.get_max_concurrency(width)
        batch_size = _choose_batch_size(len(batch.jobs), concurrency)
        # Splitting an operation changes the order of its sums, so only a timed solve may do it.
        is_slow = costs.estimate_seconds(width, 1) > _MIN_PARALLEL_LEVEL_SECONDS
        all_cores = has_idle_cores and is_slow and (self.clock.timed or batch.only_proof)
        plan = compiled.Plan(width, costs.max_depth, batch.primal_bound is not None, all_cores)
        programs = self.get_programs(example, plan, batch_size, batch)
        if not batch.only_proof:
            self.max_beam_width = max(self.max_beam_width, width)
        chunks = (batch.jobs[i : i + batch_size] for i in range(0, len(batch.jobs), batch_size))
        calls = [_Call(batch._replace(jobs=x), batch_size, plan, programs, costs) for x in chunks]
        return calls, concurrency

    def _update_statistics(self, call: _Call, results: list[SearchResult]) -> None:
        for result in results:
            self.estimated_seconds += call.costs.setup_seconds
            self.estimated_seconds += call.costs.estimate_seconds(
                call.plan.beam_width, result.levels
            )
            self.expanded_count += result.expanded_count
            self.generated_count += result.generated_count

    def _run_to_full_depth(
        self, call: _Call, instances: list, cancelled: threading.Event
    ) -> list[SearchResult]:
        """Repeats a search with more levels while it exceeds an estimated `max_depth`."""
        problem, _ = self._get_problem_and_policy(call.batch)
        growth = 1
        while True:
            results = self._run(call, instances, cancelled)
            max_depth, width = call.plan.max_depth, call.plan.beam_width
            if problem.is_depth_bounded or not any(_needs_depth(x, max_depth) for x in results):
                return results
            costs = dataclasses.replace(call.costs, max_depth=_DEPTH_GROWTH * max_depth)
            if (
                not self.clock.left
                or costs.estimate_seconds(width, costs.max_depth) > _MAX_DEEPENED_SECONDS
                or costs.estimate_bytes(width) > resources.get_available_memory()
            ):
                return results
            plan = dataclasses.replace(call.plan, max_depth=costs.max_depth)
            programs = self.get_programs(instances[0], plan, call.batch_size, call.batch)
            with self.clock.compiling():
                wait(programs)
            growth *= _DEPTH_GROWTH
            self._depth_factor = max(self._depth_factor, growth)
            call = call._replace(plan=plan, programs=programs)

    def _run(self, call: _Call, instances: list, cancelled: threading.Event) -> list[SearchResult]:
        """Advances the searches of one call, and checks the clock between groups of levels."""
        batch = call.batch
        prepare, start, resume = (program.result() for program in call.programs)
        padding = instances[:1] * (call.batch_size - len(instances))
        _, policy = self._get_problem_and_policy(batch)
        (context,) = prepare(
            *map(jax.tree.leaves, (arrays.stack(instances + padding), policy.params))
        )
        (state,) = start(context, [rounding.round_down(batch.primal_bound or 0)])
        first_levels = math.ceil(
            _FIRST_CALL_SECONDS / call.costs.estimate_seconds(call.plan.beam_width, 1)
        )
        levels_per_call, warm_time = first_levels, None
        while True:
            levels = levels_per_call if self.clock.left and not cancelled.is_set() else 0
            call_start_time = time.perf_counter()
            state, leaves = resume(context, state, [np.int32(levels)])
            status = compiled.Status._make(map(np.asarray, leaves))
            is_running = status.is_running
            max_seconds, max_levels = _MAX_CALL_SECONDS, _MAX_CALL_GROWTH * levels
            if batch.max_seconds and batch.depth:
                # The first call includes page faults, so the level rate is measured from its end.
                warm_time = warm_time or time.perf_counter()
                fraction = np.asarray(status.levels) / batch.depth
                is_running = is_running & ~self._is_late(fraction, warm_time, batch.max_seconds)
            if batch.only_proof:
                is_running = is_running & (status.levels == status.exact_level_count)
                # Without a time limit, the level at which it stops must not depend on the clock.
                max_seconds, max_levels = math.inf, _MAX_CALL_GROWTH * first_levels
            if not (levels and is_running.any()):
                rows = (compiled.Status(*(x[i] for x in status)) for i in range(len(instances)))
                return [_make_search_result(row, batch.primal_bound) for row in rows]
            level_seconds = (time.perf_counter() - call_start_time) / levels
            call_seconds = min(max_seconds, self.clock.left / 4)
            levels_per_call = math.ceil(min(call_seconds / level_seconds, max_levels))

    def _is_late(self, fraction: np.ndarray, start_time: float, max_seconds: float) -> np.ndarray:
        elapsed_seconds = time.perf_counter() - start_time
        available_seconds = min(self.clock.left, max_seconds - elapsed_seconds)
        is_late = elapsed_seconds * (1 - fraction) > available_seconds * fraction
        return is_late & (fraction >= _ABANDON_INTERVAL[0]) & (fraction <= _ABANDON_INTERVAL[1])


def _make_search_result(status: compiled.Status, primal_bound: float | None) -> SearchResult:
    value = (status.exact_value if status.is_value_exact else status.value).item()
    dual_bound = status.dual_bound.item()
    if status.is_exhausted:  # The device's float32 bound may be rounded, but these values are not.
        dual_bound = value if primal_bound is None else max(value, primal_bound)
    return SearchResult(
        actions=np.asarray(status.actions[status.actions >= 0]),
        value=value,
        finished=bool(status.finished),
        is_goal=bool(status.is_goal),
        dual_bound=dual_bound,
        rounded_magnitude=status.rounded_magnitude.item(),
        levels=int(status.levels),
        exact_level_count=int(status.exact_level_count),
        expanded_count=status.expanded_count.item(),
        generated_count=status.generated_count.item(),
    )


def _needs_depth(result: SearchResult, max_depth: int) -> bool:
    """Whether a search was truncated at `max_depth`, and was still exact or still improving."""
    is_stagnant = result.is_goal and len(result.actions) < max_depth / 2
    is_exact = result.exact_level_count == result.levels
    return not result.finished and result.levels > max_depth and (is_exact or not is_stagnant)


def _choose_batch_size(instance_count: int, max_concurrency: int) -> int:
    """Returns a power of two, so that few batch sizes are compiled."""
    if devices.is_cpu():
        return 1
    max_size = min(_MAX_BATCH_SIZE * jax.local_device_count(), max_concurrency)
    return min(buckets.round_up(instance_count), 1 << (max_size.bit_length() - 1))
