"""Validating solutions, and the results of single searches."""

from typing import Any

import numpy as np

from plbs_jax import InputError, NoSolution
from plbs_jax.domain import Data, Domain
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.incumbent import IncumbentTracker
from plbs_jax.solving.result import Effort, Result
from plbs_jax.solving.runner import Runner, SearchResult


def encode_initial_solution(domain: Domain, data: Data, solution: Any) -> np.ndarray:
    """Returns the actions of a user's solution, or rejects it if it is infeasible."""
    try:
        domain.objective(data, solution)
    except (ValueError, TypeError) as error:
        raise InputError(f"the given solution is wrong: {error}") from None
    return np.asarray(domain.actions_of(data, solution), np.int32)


def make_search_result(
    domain: Domain, data: Data, search_result: SearchResult, clock: Clock
) -> Result | None:
    """Returns the result of one search; `None` if it was interrupted and cannot be completed.

    Raises:
      NoSolution: If the search ended without reaching a goal.
    """
    tracker = IncumbentTracker(domain, data, clock)
    tracker.add_search_result(search_result)
    if not tracker.has_solution:
        if search_result.finished:
            raise NoSolution(proven=False)
        return None
    effort = "full" if search_result.finished else get_effort(clock, search_result.levels > 0)
    return tracker.make_result(effort, search_result.expanded_count, search_result.generated_count)


def find_empty_result(domain: Domain, data: Data, clock: Clock) -> Result | None:
    """Returns the empty solution if the dual bound shows that no action is feasible."""
    problem = domain.problem
    maximises_length = problem.equal_gains and domain.sums_are_exact and not domain.minimises
    if not maximises_length or problem.has_goal_test or domain.bound(data) != 0:
        return None
    tracker = IncumbentTracker(domain, data, clock)
    tracker.update_incumbent(np.zeros(0, np.int32))
    return tracker.make_result("full", expanded_count=0, generated_count=0)


def run_greedy_search(domain: Domain, data: Data, runner: Runner) -> Result:
    """Returns the result of a search of width 1 that ignores the time limit and the stop event."""
    unlimited_runner = Runner(runner.problem, runner.policy, Clock())
    (search_result,) = unlimited_runner.search([domain.pad(data)], 1)
    runner.clock.compile_seconds += unlimited_runner.clock.compile_seconds
    if not search_result.finished and runner.problem.is_depth_bounded:
        raise RuntimeError(
            f"No solution of '{domain.name}' ends within max_depth; run `plbs check`."
        )
    tracker = IncumbentTracker(domain, data, runner.clock)
    tracker.add_search_result(search_result)
    if not tracker.has_solution:
        raise NoSolution(proven=False)
    effort = get_effort(runner.clock, has_begun=False)
    return tracker.make_result(effort, search_result.expanded_count, search_result.generated_count)


def get_effort(clock: Clock, has_begun: bool) -> Effort:
    """Returns how much of the planned work was done, for a solve that ended without a proof."""
    if not clock.stopped:
        return "full"
    return "partial" if has_begun else "none"
