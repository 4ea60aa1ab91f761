"""Alternating searches and LNS while a policy learns, with more time for whatever improves."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from plbs_jax.solving.learner import Learner
from plbs_jax.solving.runner import Runner
from plbs_jax.storage.policy import Policy

if TYPE_CHECKING:
    from plbs_jax.solving.anytime import AnytimeSolver

# Fractions of the time limit. Learning ends early if no learned search has reached the initial
# policy's result after the trial. The final search and LNS get the time after learning.
_LEARNING_SHARE, _TRIAL_SHARE, _BASELINE_SHARE, _SEARCH_SHARE = 0.7, 0.25, 0.1, 0.02
_MAX_SEARCH_WIDTH = 2048
# A task's weight rises to the maximum when it improves the incumbent, and decays otherwise.
_MAX_WEIGHT, _WEIGHT_DECAY = 8.0, 0.8


@dataclasses.dataclass
class _Task:
    """For stride scheduling: the task with the least `virtual_seconds` runs next."""

    run: Callable[[], object]
    weight: float = 1.0
    virtual_seconds: float = 0.0


class Portfolio:
    """Runs searches with the learner's latest weights, and LNS, until learning ends."""

    def __init__(self, solver: AnytimeSolver, runner: Runner, learner: Learner) -> None:
        self._solver = solver
        self._runner = runner
        self._clock = runner.clock
        self._learner = learner
        self._best_value = -math.inf
        self._baseline_value = math.inf  # Of the initial policy's best search.
        self._width = 0
        self._best_policy: Policy | None = None

    def run(self) -> Policy | None:
        """Returns the learned weights whose search found the best solution; `None` before any.

        The runner uses those weights, for LNS too, once they match its initial policy.
        """
        self._learner.start()
        self._runner.busy_core_count += 1
        try:
            self._run_tasks()
        finally:
            self._runner.busy_core_count -= 1
        return self._best_policy or self._learner.policy

    def _run_tasks(self) -> None:
        solver, clock, learner = self._solver, self._clock, self._learner
        solver.search_wider(_BASELINE_SHARE)  # The learner has no useful weights yet.
        self._baseline_value = solver.best_search_value
        tasks = [_Task(solver.refine_once)]
        end_seconds = _LEARNING_SHARE * clock.limit
        trial_end_seconds = math.inf
        while not solver.is_done and learner.is_running and clock.seconds < end_seconds:
            if learner.policy and trial_end_seconds == math.inf:
                trial_end_seconds = clock.seconds + _TRIAL_SHARE * clock.limit
                tasks.append(_Task(self._search, virtual_seconds=tasks[0].virtual_seconds))
            if clock.seconds > trial_end_seconds and self._best_value < self._baseline_value:
                break
            learner.incumbent = solver.incumbent.actions
            learner.rate_factor = min(2 * (1 - clock.seconds / end_seconds), 1)
            self._run_task(min(tasks, key=lambda task: task.virtual_seconds))

    def _run_task(self, task: _Task) -> None:
        start_seconds, start_value = self._clock.seconds, self._solver.incumbent.value
        task.run()
        if self._solver.incumbent.value > start_value:
            task.weight = _MAX_WEIGHT
        else:
            task.weight = max(_WEIGHT_DECAY * task.weight, 1.0)
        task.virtual_seconds += (self._clock.seconds - start_seconds) / task.weight

    def _search(self) -> None:
        policy = self._learner.policy
        assert policy is not None
        if not self._width:  # One width serves all snapshots, so that their results compare.
            costs = self._runner.get_cost_model(self._solver.instance, policy=policy)
            seconds, depth = _SEARCH_SHARE * self._clock.limit, len(self._solver.incumbent.actions)
            self._width = costs.choose_width(seconds, depth, _MAX_SEARCH_WIDTH)
        value, record = self._solver.search_with_policy(policy, self._width)
        if value >= self._best_value:
            self._best_value, self._best_policy = value, policy
            if value >= self._baseline_value:
                self._solver.switch_policy(policy, record)
