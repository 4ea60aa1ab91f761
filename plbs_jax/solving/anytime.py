"""The one anytime loop, by which `solve` spends its effort on any problem.

It takes the problem's initial solutions, searches in both directions, tries to prove a small
instance, and improves the best solutions by LNS. Without a time limit no decision reads the clock,
so the result depends on the seed alone. With one, it runs the same steps first, and then widens.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plbs_jax import InputError
from plbs_jax.domain import Bound, Data, Domain, Refinement, overrides_hook
from plbs_jax.problem import Instance
from plbs_jax.solving import lns, results
from plbs_jax.solving.incumbent import NO_CANDIDATE, Candidate, IncumbentTracker
from plbs_jax.solving.result import Result
from plbs_jax.solving.runner import Runner, SearchResult
from plbs_jax.solving.windows import WindowNeighborhood
from plbs_jax.storage.policy import Policy
lazy from plbs_jax.solving.learner import Learner, get_initial_policy
lazy from plbs_jax.solving.portfolio import Portfolio

# The default effort of each phase, in the cost model's estimated seconds.
_FIRST_SEARCH_SECONDS, _PROOF_SECONDS, _REFINEMENT_SECONDS = 2.0, 3.0, 6.0
_MAX_INITIAL_ROUNDS, _MAX_REFINEMENT_CYCLES = 8, 6
# Refinement of an initial solution, and of the incumbent, stops below these relative improvements.
_MIN_INITIAL_IMPROVEMENT, _MIN_CYCLE_IMPROVEMENT = 5e-3, 1e-4
_MAX_SHORT_LENGTH = 80  # Up to this number of actions, a proof may be faster than refinement.
# The (beam width, largest relative gap) of the proofs that precede the first search.
_TINY_PROOFS = (64, 0.5), (512, 0.1)
_PROOF_WIDTHS = (4096, 32_768, 131_072, 524_288, 2_097_152)
_MIN_WIDTH_GROWTH = 1.5  # A search that is less than this factor wider is not worth repeating.
_MAX_OVERRUN = 3  # A wide search is abandoned if it will exceed its planned time by this factor.
_PROBE_SHARE = 0.08  # The fraction of the remaining time for a search that measures the level rate.
_PROOF_SHARE = _SEARCH_ONLY_SHARE = 0.7  # The fractions for a proof, and for a search without LNS.
# If the incumbent exceeds the best search by this fraction, a long search is unlikely to pay.
_MAX_SEARCH_DEFICIT = 0.04
# In less time, self-play gains nothing on the searches from which it takes a core.
_MIN_LEARNING_SECONDS = 4.0
# The (maximum size, beam width) of the default neighborhoods. Large windows repay their
# compilation only if there is time to exhaust the small ones.
_SMALL_WINDOWS, _LARGE_WINDOWS = (32, 128), (64, 1024)
_MIN_LARGE_WINDOW_SECONDS = 20.0


class SearchRecord(NamedTuple):
    """The width of a search, its duration, its depth, and for how many levels it was exact."""

    width: int = 0
    seconds: float = 0.0
    levels: int = 0
    exact_level_count: int = 0


def solve(
    domain: Domain,
    data: Data,
    runner: Runner,
    beam_width: int | None,
    progress: Callable[[Any], None] | None,
    initial_actions: np.ndarray | None = None,
) -> Result:
    """Solves one instance within the limit of the runner's clock, or with a fixed effort."""
    clock = runner.clock
    clock.reserved_seconds = clock.seconds  # Until a validation is timed, assume that of `encode`.
    solver = AnytimeSolver(domain, data, runner, progress)
    has_begun = not clock.stopped
    initial_solutions = solver.find_initial_solutions(beam_width, initial_actions)
    notes = domain.notes(data, runner) if initial_solutions and clock.left else ()
    if len(solver.incumbent.actions) <= _MAX_SHORT_LENGTH:
        solver.try_to_prove(_PROOF_SECONDS / 10, min_exact_share=0.15)
    for candidate in initial_solutions[:2]:
        solver.improve_initial_solution(candidate)
    solver.try_to_prove(_PROOF_SECONDS, min_exact_share=0.15)
    learned_policy = None
    with solver.compile_learner() as learner:
        solver.improve_until_stalled()
        if clock.timed:
            solver.try_to_prove(_PROOF_SHARE * clock.left, min_exact_share=0.1)
        if learner and not solver.is_done:
            learned_policy = Portfolio(solver, runner, learner).run()
    if clock.timed and solver.has_solution:
        for candidate in initial_solutions[2:5]:
            if clock.left > clock.limit / 2:
                solver.improve_initial_solution(candidate)
        solver.improve_until_deadline()

    if not solver.has_solution:
        return results.run_greedy_search(domain, data, runner)
    effort = "full" if solver.is_optimal else results.get_effort(clock, has_begun)
    result = solver.make_result(effort, runner.expanded_count, runner.generated_count, notes)
    return dataclasses.replace(result, policy=learned_policy)


class AnytimeSolver(IncumbentTracker):
    """The phases of solving one instance. Each updates the incumbent and the dual bound."""

    def __init__(
        self,
        domain: Domain,
        data: Data,
        runner: Runner,
        progress: Callable[[Any], None] | None = None,
    ) -> None:
        super().__init__(domain, data, runner.clock, progress)
        self._runner = runner
        self._last_search = SearchRecord()
        self._last_proof = SearchRecord()
        self._knows_level_rate = False
        self._best_searched = NO_CANDIDATE  # The best solution of a search of the whole instance.

    @property
    def is_done(self) -> bool:
        return self.is_optimal or not self._clock.left

    @property
    def best_search_value(self) -> float:
        return self._best_searched.value

    def find_initial_solutions(
        self, beam_width: int | None, initial_actions: np.ndarray | None = None
    ) -> list[Candidate]:
        """Returns the first search's solution, and then the other initial ones, the best first."""
        candidates = [] if initial_actions is None else [self.update_incumbent(initial_actions)]
        for start in self._domain.starts(self._data, self._clock):
            if isinstance(start, Bound):
                self.update_dual_bound(start.objective)
            else:
                candidates.append(self.update_incumbent(start))
            if self.is_optimal:
                break
        for width, max_relative_gap in _TINY_PROOFS:
            if not (self.is_done or beam_width) and self._is_nearly_proven(max_relative_gap):
                self._search(width, only_proof=True)

        seconds = _FIRST_SEARCH_SECONDS
        if candidates:  # Within 10% of the dual bound, the first search gets down to a quarter.
            seconds *= np.clip(10 * self.gap / (abs(self.incumbent.value) or 1), 0.25, 1)
        seconds = min(seconds, 0.8 * self._clock.left)
        if not candidates or (not self.is_done and (beam_width or self._can_search(seconds))):
            depth = len(self.incumbent.actions) or None
            width = beam_width or self._runner.choose_initial_width(self.instance, seconds, depth)
            self._search(width)
        self._widen_until_feasible()
        candidates.sort(key=lambda candidate: -candidate.value)
        return [x for x in (self._best_searched, *candidates) if x.value > -math.inf]

    def improve_initial_solution(self, candidate: Candidate) -> None:
        """Applies the first refinement until it gains little, or cannot reach the incumbent."""
        if not overrides_hook(self._domain, "refinements"):
            return
        for remaining_rounds in reversed(range(_MAX_INITIAL_ROUNDS)):
            exceeds_budget = self._runner.estimated_seconds > 1.5 * _REFINEMENT_SECONDS
            if self.is_done or exceeds_budget or not self._refinements:
                return
            improved = self.update_incumbent(self._refinements[0](candidate.actions))
            gain = improved.value - candidate.value
            if (
                gain <= _MIN_INITIAL_IMPROVEMENT * abs(improved.value)
                or improved.value + gain * remaining_rounds < self.incumbent.value
            ):
                return
            candidate = improved

    def try_to_prove(self, seconds: float, min_exact_share: float) -> None:
        """Widens a search that prunes, until it is exact or would take more than `seconds`.

        It stops if the last search was exact for less than `min_exact_share` of its levels.
        """
        levels = max(self._last_search.levels, len(self.incumbent.actions))
        last_width = max(self._last_search.width, self._last_proof.width)
        for width in (width for width in _PROOF_WIDTHS if width > last_width):
            can_prove = self.has_solution and self._last_search.width and self.gains_match_objective
            if self.is_done or not can_prove:
                return
            exact_level_count = max(
                self._last_search.exact_level_count, self._last_proof.exact_level_count
            )
            if self._last_proof.width < _PROOF_WIDTHS[0] and self.gap < abs(self.incumbent.value):
                # The first search did not prune, and a tight bound would have kept it exact longer.
                exact_level_count *= 3
            costs = self._runner.get_cost_model(self.instance).with_max_depth(levels)
            if (
                costs.estimate_seconds(width, levels) > seconds
                or costs.round_width(width) < width
                or exact_level_count < min_exact_share * levels
            ):
                return
            self._search(width, levels, only_proof=True)

    def improve_until_stalled(self) -> None:
        """Refines the incumbent until two cycles gain almost nothing, or the effort is spent."""
        values = [-math.inf, -math.inf]
        end_seconds = self._runner.estimated_seconds + _REFINEMENT_SECONDS
        for _ in range(_MAX_REFINEMENT_CYCLES):
            values.append(self.incumbent.value)
            is_stalled = values[-1] - values[-3] <= _MIN_CYCLE_IMPROVEMENT * abs(values[-1])
            if self.is_done or is_stalled:
                return
            for refinement in self._refinements:
                if self._runner.estimated_seconds <= end_seconds:
                    self._refine(refinement)

    @contextlib.contextmanager
    def compile_learner(self) -> Iterator[Learner | None]:
        """Yields a learner that compiles in the background; `None` if this solve does not learn."""
        runner, clock = self._runner, self._clock
        has_time = clock.timed and clock.left >= _MIN_LEARNING_SECONDS and not self.is_done
        with clock.compiling():  # The first use imports the training code.
            policy = get_initial_policy(self._domain, runner.policy) if has_time else None
        if not (policy and self._last_search.width and self._refinements):
            yield None
            return
        seed = int(runner.rng.integers(2**31))
        learner = Learner(runner.problem, policy, self.instance, self.incumbent.actions, seed)
        try:
            yield learner
        finally:
            with clock.compiling():  # Its thread may still be tracing.
                learner.stop()

    def search_with_policy(self, policy: Policy, width: int) -> tuple[float, SearchRecord]:
        """Searches without pruning, so that the value measures `policy` alone."""
        start_seconds = self._clock.seconds
        (result,) = self._runner.search([self.instance], width, policy=policy)
        record = SearchRecord(width, self._clock.seconds - start_seconds, result.levels)
        return self._record_search_result(result).value, record

    def switch_policy(self, policy: Policy, record: SearchRecord) -> None:
        """Uses `policy` from now on. `record` describes one of its searches, to plan the next."""
        self._runner.policy = policy
        self._last_search = record
        self._knows_level_rate = True

    def refine_once(self) -> None:
        """Applies each refinement to the incumbent."""
        for refinement in self._refinements:
            self._refine(refinement)

    def improve_until_deadline(self) -> None:
        """Runs wider searches, and then gives each refinement equal time."""
        clock = self._clock
        if not self._last_search.width and not self.is_done and self._can_search(clock.left / 4):
            self._search(1)
        # A short search measures the level rate, from which the width of the long one follows. On
        # an accelerator, width is nearly free at first, so it may take several to saturate it.
        while not self._knows_level_rate and self.search_wider(_PROBE_SHARE):
            self._knows_level_rate = self._last_search.seconds >= 0.02 * clock.left
        refinements = [] if self.is_done else self._make_refinements(for_deadline=True)
        if not refinements:
            while self.search_wider(_SEARCH_ONLY_SHARE):
                pass
            return
        search_deficit = self.incumbent.value - self._best_searched.value
        if search_deficit <= _MAX_SEARCH_DEFICIT * abs(self.incumbent.value):
            self.search_wider(self._domain.search_share)
        tasks = [functools.partial(self._refine, refinement) for refinement in refinements]
        clock.run_time_sliced(tasks, until=lambda: self.is_done)

    @functools.cached_property
    def instance(self) -> Instance:
        return self._domain.pad(self._data)

    @functools.cached_property
    def _mirrored_instance(self) -> Instance | None:
        return self._domain.mirror(self._data)

    @functools.cached_property
    def _refinements(self) -> list[Refinement]:
        return self._make_refinements()

    def _make_refinements(self, for_deadline: bool = False) -> list[Refinement]:
        if not self.has_solution:
            return []
        if overrides_hook(self._domain, "refinements"):
            return self._domain.refinements(self._data, self._runner, len(self.incumbent.actions))
        if not self.gains_match_objective:
            return []
        windows = [_SMALL_WINDOWS]
        if for_deadline and self._clock.left > _MIN_LARGE_WINDOW_SECONDS:
            windows.append(_LARGE_WINDOWS)
        neighborhoods = [WindowNeighborhood(self.instance, *window) for window in windows]
        return [functools.partial(self._search_windows, each) for each in neighborhoods]

    def _search_windows(self, neighborhood: WindowNeighborhood, actions: np.ndarray) -> np.ndarray:
        neighborhood.set_solution(actions, self.incumbent.value)
        return lns.run_round(neighborhood, self._runner, actions)

    def _refine(self, refinement: Refinement) -> None:
        if not self.is_done:
            self.update_incumbent(refinement(self.incumbent.actions))

    def _is_nearly_proven(self, max_relative_gap: float) -> bool:
        """Whether the incumbent is so short and so near the bound that a narrow proof may work."""
        length = len(self.incumbent.actions)
        max_gap = max(4, max_relative_gap * length) * abs(self.uniform_gain or 0)
        is_tiny = length <= _MAX_SHORT_LENGTH and self.gap <= max_gap
        return is_tiny and self.gains_match_objective and self._can_search(0.01)

    def _can_search(self, seconds: float) -> bool:
        """Whether a search of the whole instance fits in memory and in `seconds`."""
        try:
            costs = self._runner.get_cost_model(self.instance)
            costs.get_max_concurrency(1)
        except InputError:
            return False
        return (
            costs.setup_seconds + costs.estimate_seconds(1, len(self.incumbent.actions)) <= seconds
        )

    def _widen_until_feasible(self) -> None:
        """Widens a search that has met only dead ends, as far as the time or the effort allows."""
        while not self.has_solution and self._last_search.width and self._clock.left:
            costs = self._runner.get_cost_model(self.instance)
            width = costs.round_width(4 * self._last_search.width)
            exceeds_budget = (
                costs.estimate_seconds(width, self._last_search.levels) > _PROOF_SECONDS
            )
            if (exceeds_budget and not self._clock.timed) or width <= self._last_search.width:
                return
            self._search(width)

    def search_wider(self, share: float) -> bool:
        """Searches as widely as `share` of the remaining time allows. Returns whether it finished.

        A search that is slower than planned stops early, and its level rate sets the next plan.
        """
        min_width = _MIN_WIDTH_GROWTH * self._last_search.width
        while self._last_search.width and not self.is_done:
            last = self._last_search
            depth = max(last.levels, len(self.incumbent.actions))
            costs = self._runner.get_cost_model(self.instance).with_max_depth(depth)
            full_seconds = last.seconds * depth / max(last.levels, 1)
            max_width = last.width * share * self._clock.left / full_seconds
            width = costs.round_width(max_width, concurrency=max(self._runner.core_count, 2))
            if width < min_width:
                break
            if self._search(width, depth, max_seconds=_MAX_OVERRUN * share * self._clock.left):
                return True
        return False

    def _search(
        self,
        width: int,
        depth: int | None = None,
        only_proof: bool = False,
        max_seconds: float | None = None,
    ) -> bool:
        """Searches the whole instance in each direction. Returns whether any search finished."""
        start_seconds = self._clock.seconds
        prunes = self.gains_match_objective and (only_proof or self._domain.problem.bound_is_free)
        instances = [self.instance]
        if not only_proof and self._mirrored_instance is not None:
            instances.append(self._mirrored_instance)
        search_results = self._runner.search(
            instances,
            width,
            depth=depth,
            primal_bound=self.incumbent.value if prunes else None,
            only_proof=only_proof,
            max_seconds=max_seconds,
        )
        depths = max((result.levels, result.exact_level_count) for result in search_results)
        record = SearchRecord(width, self._clock.seconds - start_seconds, *depths)
        if only_proof:
            self._last_proof = record
        else:
            self._last_search = record
        for index, result in enumerate(search_results):
            self._record_search_result(result, is_mirrored=index > 0, complete=not only_proof)
        return any(result.finished for result in search_results)

    def _record_search_result(self, result: SearchResult, **options: bool) -> Candidate:
        candidate = self.add_search_result(result, **options)
        if candidate.value >= self._best_searched.value:
            self._best_searched = candidate
        return candidate
