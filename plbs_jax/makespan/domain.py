"""Makespan as the trainer and the solver see it."""

from pathlib import Path

import numpy as np

from plbs_jax.domain import Refinement
from plbs_jax.flowshop.domain import PermutationDomain
from plbs_jax.makespan import guides
from plbs_jax.makespan.graph_policy import make_guide
from plbs_jax.makespan.neighborhood import WindowNeighborhood
from plbs_jax.makespan.space import MAKESPAN, decode_order, encode_order
from plbs_jax.shops.instance import Shop
from plbs_jax.solving import lns
from plbs_jax.solving.cost_model import DEFAULT_BEAM_WIDTH
from plbs_jax.solving.runner import Runner

_WINDOW_SIZE, _WINDOW_BEAM_WIDTH = 104, 128


class MakespanDomain(PermutationDomain):
    """The permutation flow shop with least makespan.

    >>> from plbs_jax import makespan
    >>> result = makespan.solve([[4, 1], [1, 4], [3, 3]])
    >>> result.solution, result.objective
    ([1, 2, 0], 9)
    """

    name = "makespan"
    problem = MAKESPAN
    cost = np.max
    imbalance = 0.25  # With a clear bottleneck most orders are optimal, which teaches nothing.
    search_share = 0.1
    handmade_guide = guides.BoundAndIdleTime()
    features = staticmethod(guides.compute_features)
    graph_guide = staticmethod(make_guide)
    default_policy_path = Path(__file__).with_name("default_policy.msgpack")

    def decode(self, data: Shop, actions: np.ndarray) -> list[int]:
        return decode_order(actions).tolist()

    def bound(self, data: Shop) -> int:
        """The longest job, or a machine's load between its least head and its least tail."""
        times = data.processing_times
        end_times = times.cumsum(axis=1)
        heads = (end_times - times).min(axis=0)
        tails = (end_times[:, -1:] - end_times).min(axis=0)
        return int(max((heads + times.sum(axis=0) + tails).max(), end_times.max()))

    def complete(self, data: Shop, actions: np.ndarray) -> np.ndarray:
        """Puts the unscheduled jobs in the middle, by Palmer's rule: rising times go first."""
        times = data.processing_times
        positions = 2 * np.arange(times.shape[1]) - (times.shape[1] - 1)
        by_slope = np.argsort(-times @ positions, kind="stable")
        middle = by_slope[~np.isin(by_slope, actions)]
        return self.actions_of(data, [*actions[::2], *middle, *actions[1::2][::-1]])

    def actions_of(self, data: Shop, solution: list[int]) -> np.ndarray:
        return encode_order(np.array(solution))

    def refinements(self, data: Shop, runner: Runner, length: int) -> list[Refinement]:
        """Windows with a narrow beam. Under a time limit, wider searches alternate with those."""
        widths = [_WINDOW_BEAM_WIDTH]
        if runner.clock.timed:
            widths.append(DEFAULT_BEAM_WIDTH)
        return [
            lns.make_refinement(
                WindowNeighborhood(data.processing_times, _WINDOW_SIZE, width), runner
            )
            for width in widths
        ]
