"""Total flowtime as the trainer and the solver see it."""

import functools
from pathlib import Path

import numpy as np

from plbs_jax.domain import Refinement
from plbs_jax.flowshop import fronts
from plbs_jax.flowshop.domain import PermutationDomain
from plbs_jax.flowshop.report import FlowShopReport
from plbs_jax.flowtime import guides, neighborhood
from plbs_jax.flowtime.graph_policy import make_guide
from plbs_jax.flowtime.space import FLOWTIME
from plbs_jax.shops.instance import Shop
from plbs_jax.solving.runner import Runner

_MAX_PROVABLE_JOBS = 32  # Beyond this, no search is exhaustive, so exact sums gain nothing.


class FlowtimeReport(FlowShopReport):
    measure = "total flowtime"


class FlowtimeDomain(PermutationDomain):
    """The permutation flow shop with least total flowtime.

    >>> from plbs_jax import flowtime
    >>> result = flowtime.solve([[4, 1], [1, 4], [3, 3]])
    >>> result.solution, result.objective
    ([1, 0, 2], 22)
    """

    name = "flowtime"
    problem = FLOWTIME
    report = FlowtimeReport
    cost = np.sum
    search_share = 0.9
    handmade_guide = guides.FlowtimeAndIdleTime()
    features = staticmethod(guides.compute_features)
    graph_guide = staticmethod(make_guide)
    default_policy_path = Path(__file__).with_name("default_policy.msgpack")

    def pad(self, data: Shop) -> fronts.PaddedShop:
        times = data.processing_times
        return fronts.pad(times, fronts.choose_dtype(times, min(len(times), _MAX_PROVABLE_JOBS)))

    def bound(self, data: Shop) -> int:
        """The best of the bounds in which only one machine makes jobs wait.

        That machine is best used shortest job first. It cannot start before some job reaches it,
        and each job must still pass the machines after it.
        """
        times = data.processing_times
        end_times = times.cumsum(axis=1)
        first_start = (end_times - times).min(axis=0)
        tail_sum = (end_times[:, -1:] - end_times).sum(axis=0)
        on_machine = np.sort(times, axis=0).cumsum(axis=0).sum(axis=0)
        return int(max((len(times) * first_start + on_machine + tail_sum).max(), times.sum()))

    def complete(self, data: Shop, actions: np.ndarray) -> np.ndarray:
        """Appends the unscheduled jobs, the shortest first."""
        times = data.processing_times
        by_time = times.sum(axis=1).argsort(kind="stable")
        return np.concatenate([actions, by_time[~np.isin(by_time, actions)]])

    def refinements(self, data: Shop, runner: Runner, length: int) -> list[Refinement]:
        times = data.processing_times
        return [
            functools.partial(neighborhood.run_insertion_search, times, runner.rng, runner.clock)
        ]
