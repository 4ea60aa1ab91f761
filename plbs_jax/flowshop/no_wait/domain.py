"""The no-wait flow shop as the trainer and the solver see it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from plbs_jax.domain import Refinement, Size
from plbs_jax.flowshop import reading, schedule
from plbs_jax.flowshop.domain import FlowShopDomain
from plbs_jax.flowshop.no_wait import generators, guides, space, tours
from plbs_jax.flowshop.no_wait.graph_policy import make_guide
from plbs_jax.flowshop.no_wait.neighborhood import SegmentNeighborhood
from plbs_jax.flowshop.no_wait.space import NO_WAIT, Delays
from plbs_jax.flowshop.report import FlowShopReport
from plbs_jax.problem import Generator
from plbs_jax.shops.instance import Shop, check_size
from plbs_jax.solving import lns
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner

# The (number of segments, beam width, minimum batch size) of each neighborhood.
_NEIGHBORHOODS = (32, 64, 8), (64, 600, 2)


class Data(NamedTuple):
    """The times, the delays that follow from them, and the best assignment of successors."""

    shop: Shop
    delays: np.ndarray
    successor: np.ndarray

    def unscale(self, value: Any) -> Any:
        return self.shop.unscale(value)


class NoWaitReport(FlowShopReport):
    measure = "no-wait makespan"

    def compute_end_times(self) -> np.ndarray:
        times = self.given.processing_times
        starts = schedule.start_times(times.tolist(), self.result.solution)
        return np.array(starts)[:, None] + times[self.result.solution].cumsum(axis=1)


class NoWaitDomain(FlowShopDomain):
    """The no-wait flow shop.

    >>> from plbs_jax import flowshop
    >>> result = flowshop.solve([[4, 1], [1, 4], [3, 3]])
    >>> result.solution, result.objective
    ([1, 2, 0], 10)
    """

    name = "flowshop"
    problem = NO_WAIT
    size = 20, 10
    report = NoWaitReport
    handmade_guide = guides.ReducedCost()
    level_features = staticmethod(guides.compute_features)
    graph_guide = staticmethod(make_guide)
    default_policy_path = Path(__file__).with_name("default_policy.msgpack")

    def draw(self, key: jax.Array, size: Size) -> Delays:
        return generators.Uniform(*size)(key)

    def generators(self, size: Size) -> Mapping[str, Generator]:
        check_size(*size)
        return {"uniform": generators.Uniform(*size), "mixed": generators.Mixed(*size)}

    def encode(self, raw_instance: Any) -> Data:
        shop = reading.make_shop(raw_instance)
        delays = space.compute_delays(shop.processing_times)
        return Data(shop, delays, tours.assign_successors(delays))

    def pad(self, data: Data) -> Delays:
        return space.pad(data.delays, space.choose_dtype(data.delays))

    def mirror(self, data: Data) -> Delays:
        return space.pad(data.delays.T, space.choose_dtype(data.delays))

    def decode(self, data: Data, actions: np.ndarray) -> list[int]:
        return (actions - 1).tolist()

    def actions_of(self, data: Data, solution: list[int]) -> np.ndarray:
        return np.array(solution) + 1

    def objective(self, data: Data, solution: list[int]) -> int:
        times = data.shop.processing_times.tolist()
        return schedule.start_times(times, solution)[-1] + sum(times[solution[-1]])

    def bound(self, data: Data) -> int:
        return int(data.delays[np.arange(len(data.delays)), data.successor].sum())

    def complete(self, data: Data, actions: np.ndarray) -> np.ndarray:
        return tours.patch_cycles(data.delays, data.successor)

    def starts(self, data: Data, clock: Clock) -> list[np.ndarray]:
        return [tours.patch_cycles(data.delays, data.successor)]

    def refinements(self, data: Data, runner: Runner, length: int) -> list[Refinement]:
        padded_size = space.get_padded_size(len(data.delays))
        neighborhoods = (
            SegmentNeighborhood(data.delays, min(size, padded_size), beam_width, batch_size)
            for size, beam_width, batch_size in _NEIGHBORHOODS
        )
        return [lns.make_refinement(neighborhood, runner) for neighborhood in neighborhoods]
