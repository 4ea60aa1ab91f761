"""The job shop as the trainer and the solver see it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from plbs_jax.backend import devices
from plbs_jax.domain import Refinement, Size
from plbs_jax.jobshop import generators, guides, orders, reading, schedule, space
from plbs_jax.jobshop.instance import JobShop
from plbs_jax.jobshop.neighborhood import TimeWindowNeighborhood
from plbs_jax.jobshop.population import TabuRefinement
from plbs_jax.jobshop.report import JobShopReport
from plbs_jax.jobshop.space import JOB_SHOP, Routes
from plbs_jax.problem import Generator
from plbs_jax.shops.domain import ShopDomain
from plbs_jax.shops.instance import check_size
from plbs_jax.solving import lns
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner

_WINDOW_SIZE, _WINDOW_BEAM_WIDTH = 120, 128
_TABU_SHARE = 9  # The time of tabu search, as a multiple of the time of the windows.


class JobShopDomain(ShopDomain):
    """The job shop. Its sizes are the number of jobs and of machines.

    >>> from plbs_jax import jobshop
    >>> result = jobshop.solve([[("saw", 3), ("drill", 2)], [("drill", 3), ("saw", 2)]])
    >>> result.solution, result.objective
    ([[0, 3], [0, 3]], 5)
    """

    name = "jobshop"
    problem = JOB_SHOP
    size = 15, 15
    report = JobShopReport
    read_options = tuple(name for name in ShopDomain.read_options if name != "rows")
    search_share = 0.1

    items = staticmethod(guides.describe_items)
    action_features = staticmethod(guides.describe_actions)
    features = staticmethod(guides.compute_features)
    handmade_guide = guides.SoftBound()
    default_policy_path = Path(__file__).with_name("default_policy.msgpack")

    def draw(self, key: jax.Array, size: Size) -> Routes:
        return generators.Uniform(*size)(key)

    def generators(self, size: Size) -> Mapping[str, Generator]:
        check_size(*size)
        return {"uniform": generators.Uniform(*size), "mixed": generators.Mixed(*size)}

    def read_all(self, path: str, **options: Any) -> list[JobShop]:
        return reading.read_shops(path, **options)

    def encode(self, raw_instance: Any) -> JobShop:
        return reading.make_shop(raw_instance)

    def pad(self, data: JobShop) -> Routes:
        return space.pad_shop(data)

    def mirror(self, data: JobShop) -> Routes:
        return space.pad_shop(data.mirrored)

    def decode(self, data: JobShop, actions: np.ndarray) -> list[list[float]]:
        """Returns the start times, `[job][operation]`."""
        ids = orders.get_operation_ids(data, actions)
        starts = np.zeros(data.machines.shape, np.int64)
        starts.put(ids, orders.compute_start_times(data, ids)[0])
        rows = zip(data.unscale(starts).tolist(), data.route_lengths, strict=True)
        return [row[:length] for row, length in rows]

    def actions_of(self, data: JobShop, solution: list[list[float]]) -> np.ndarray:
        starts = np.round(np.concatenate(solution) * data.scale)
        times = data.processing_times[data.operation_mask]
        return orders.make_active(
            data, np.flatnonzero(data.operation_mask)[np.lexsort([times, starts])]
        )

    def objective(self, data: JobShop, solution: list[list[float]]) -> int:
        return schedule.compute_makespan(data.routes, solution, data.scale)

    def bound(self, data: JobShop) -> int:
        return orders.compute_lower_bound(data)

    def starts(self, data: JobShop, clock: Clock) -> Iterator[np.ndarray]:
        """Yields the schedule of each dispatching rule, forwards and backwards in time."""
        for rule in orders.DISPATCHING_RULES.values():
            yield orders.dispatch(data, rule(data))
            if not clock.left:
                return
            yield orders.dispatch(data.mirrored, rule(data.mirrored))[::-1]

    def complete(self, data: JobShop, actions: np.ndarray) -> np.ndarray:
        """Appends the other operations in the order of the first dispatching rule."""
        rule, *_ = orders.DISPATCHING_RULES.values()
        dispatched = orders.dispatch(data, rule(data))
        ids, done_ids = (orders.get_operation_ids(data, jobs) for jobs in (dispatched, actions))
        return np.concatenate([actions, dispatched[~np.isin(ids, done_ids)]])

    def refinements(self, data: JobShop, runner: Runner, length: int) -> list[Refinement]:
        """Tabu search, and time windows, which reorder many operations at once."""
        neighborhood = TimeWindowNeighborhood(data, _WINDOW_SIZE, _WINDOW_BEAM_WIDTH)
        windows = lns.make_refinement(neighborhood, runner)
        if (device := devices.find_host_device()) is None:
            return [windows]
        # Under a time limit, each entry gets the same time.
        tabu_count = _TABU_SHARE if runner.clock.timed else 1
        return [*[TabuRefinement(data, runner, device)] * tabu_count, windows]
