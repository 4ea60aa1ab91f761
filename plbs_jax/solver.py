"""`solve` for any problem: from raw instances to validated results."""

import collections
import dataclasses
import itertools
import math
import numbers
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from plbs_jax import InputError
from plbs_jax.backend import arrays, numerics
from plbs_jax.domain import Data, Domain
from plbs_jax.policies import fixed_size
from plbs_jax.problem import Instance
from plbs_jax.solving import MAX_BEAM_WIDTH, anytime, results
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.result import Result
from plbs_jax.solving.runner import Batch, Runner, SearchResult
from plbs_jax.storage.policy import Policy

_MAX_SINGLE_SEARCH_SECONDS = 20.0  # The estimated time of one search with the default width.
_MAX_PENDING_BYTES = 2**27  # Of the padded instances that wait for their searches.


@dataclasses.dataclass(frozen=True)
class Solver[ResultT: Result]:
    """Solves the instances of one problem."""

    domain: Domain

    def solve(self, instance: Any, *, start: Any = None, **options: Any) -> ResultT:
        """Finds a good solution of one instance. The keywords are those of `solve_many`."""
        return self.solve_many([instance], start=None if start is None else [start], **options)[0]

    @numerics.use_default_numerics()
    def solve_many(
        self,
        instances: Iterable[Any],
        *,
        policy: str | os.PathLike[str] | Policy = "default",
        beam_width: int | None = None,
        refine: bool = True,
        time_limit: float | None = None,
        seed: int = 0,
        start: Sequence[Any] | None = None,
        progress: Callable[[Any], None] | None = None,
        stop: threading.Event | None = None,
    ) -> list[ResultT]:
        """Finds a good solution of each instance.

        Args:
          instances: Each in the form that the problem's `encode` accepts.
          policy: What guides the searches; see `PolicyRegistry.load`.
          beam_width: The width of the first search. By default 600, or less for a very large input.
          refine: If false, run exactly one beam search per instance, in batches.
          time_limit: Seconds for each instance, excluding compilation. Without it the effort is
            fixed and modest, and the result depends on `seed` alone.
          seed: Seeds every random choice of the solver.
          start: An initial solution of each instance. The result is at least as good.
          progress: Called periodically with the seconds, the best objective and the dual bound.
          stop: Once this is set, the best solution so far is returned.

        Raises:
          InputError: If the input or the settings are invalid, or do not fit in memory.
          NoSolution: If every search of an instance reached only dead ends.
        """
        check_settings(beam_width, refine, time_limit, start, seed)
        instances = list(instances)
        if start is not None and len(start) != len(instances):
            raise InputError(
                f"`start` needs a solution for each of the {len(instances)} instances, "
                f"got {len(start)}"
            )
        all_results: list[Result] = []
        for domain, group in itertools.groupby(instances, self.domain.variant):
            loaded_policy = domain.policies.load(policy)
            if not refine:
                runner = Runner(domain.problem, loaded_policy, Clock(stop=stop))
                encoded = [_encode(domain, loaded_policy, raw_instance) for raw_instance in group]
                batch_results = _search_each(domain, encoded, runner, beam_width)
                all_results += _add_timings(batch_results, runner.clock)
                continue
            for raw_instance in group:
                runner = Runner(domain.problem, loaded_policy, Clock(time_limit, stop), seed)
                data = _encode(domain, loaded_policy, raw_instance)
                actions = None
                if start is not None:
                    actions = results.encode_initial_solution(domain, data, start[len(all_results)])
                result = anytime.solve(domain, data, runner, beam_width, progress, actions)
                all_results += _add_timings([result], runner.clock)
        return cast(list[ResultT], all_results)


def check_settings(
    beam_width: int | None,
    refine: bool,
    time_limit: float | None,
    start: Any = None,
    seed: int = 0,
) -> None:
    """Rejects settings that are out of range or contradict each other."""
    is_valid_width = isinstance(beam_width, numbers.Integral) and 1 <= beam_width <= MAX_BEAM_WIDTH
    if beam_width is not None and not is_valid_width:
        raise InputError(
            f"`beam_width` must be an integer from 1 to {MAX_BEAM_WIDTH:,}, got {beam_width!r}"
        )
    is_valid_limit = isinstance(time_limit, numbers.Real) and 0 < time_limit < math.inf
    if time_limit is not None and not is_valid_limit:
        raise InputError(f"`time_limit` must be a number of seconds above 0, got {time_limit!r}")
    if not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise InputError(f"`seed` must be a non-negative integer, got {seed!r}")
    if time_limit is not None and not refine:
        raise InputError(f"`time_limit={time_limit:g}` requires `refine=True`, got `refine=False`")
    if start is not None and not refine:
        raise InputError("`start` requires `refine=True`, got `refine=False`")


def _add_timings(batch_results: list[Result], clock: Clock) -> list[Result]:
    seconds = clock.seconds / len(batch_results)
    compile_seconds = clock.compile_seconds / len(batch_results)
    return [
        dataclasses.replace(result, seconds=seconds, compile_seconds=compile_seconds)
        for result in batch_results
    ]


def _encode(domain: Domain, policy: Policy, raw_instance: Any) -> Data:
    data = domain.encode(raw_instance)
    fixed_size.check_instance(domain.policies, policy.metadata, data)
    return data


def _search_each(
    domain: Domain, encoded: list[Data], runner: Runner, beam_width: int | None
) -> list[Result]:
    """Runs one search on each instance, in batches of one padded shape."""

    def postprocess(job: tuple[int, Instance], result: SearchResult) -> tuple[int, Result | None]:
        index, _ = job
        return index, results.make_search_result(domain, encoded[index], result, runner.clock)

    results_by_index = {
        index: results.find_empty_result(domain, data, runner.clock)
        for index, data in enumerate(encoded)
    }
    pending_indices = [index for index, result in results_by_index.items() if result is None]
    pending_jobs, pending_bytes = collections.defaultdict(list), 0
    for index in pending_indices:
        instance = domain.pad(encoded[index])
        width = beam_width or runner.choose_initial_width(instance, _MAX_SINGLE_SEARCH_SECONDS)
        pending_jobs[arrays.layout(instance), width].append((index, instance))
        pending_bytes += arrays.num_bytes(instance)
        if pending_bytes > _MAX_PENDING_BYTES or index == pending_indices[-1]:
            batches = [Batch(jobs, width) for (_, width), jobs in pending_jobs.items()]
            # The largest go first, so that no core is left to finish one of them alone.
            batches.sort(key=lambda batch: -arrays.num_bytes(batch.jobs[0][1]))
            results_by_index |= dict(runner.map(batches, lambda job: job[1], postprocess))
            pending_jobs, pending_bytes = collections.defaultdict(list), 0
    return [
        results_by_index[index] or results.run_greedy_search(domain, data, runner)
        for index, data in enumerate(encoded)
    ]
