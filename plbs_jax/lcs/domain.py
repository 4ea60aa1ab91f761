"""The `Domain` of LCS."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from plbs_jax import InputError
from plbs_jax.backend import buckets
from plbs_jax.domain import Bound, Domain, Refinement
from plbs_jax.lcs import outliers, starts
from plbs_jax.lcs.outliers import Outlier
from plbs_jax.lcs.policies import POLICIES
from plbs_jax.lcs.reduction import Data, reduce_alphabet
from plbs_jax.lcs.report import SubsequenceReport
from plbs_jax.lcs.space import LCS
from plbs_jax.policies import fixed_size
from plbs_jax.solving import anytime, lns
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.cost_model import DEFAULT_BEAM_WIDTH
from plbs_jax.solving.result import Result
from plbs_jax.solving.runner import Runner
from plbs_jax.strings import Records, instance, is_subsequence, subsequence
from plbs_jax.strings.domain import StringDomain, check_table_size
from plbs_jax.strings.instance import Shape
from plbs_jax.strings.matchers import SequenceMatcher, SubsequenceMatcher
from plbs_jax.strings.windows import SubstringNeighborhood
lazy from plbs_jax.lcs.patterns.domain import DOMAIN as WITH_PATTERNS  # It imports this module.

# An outlier is reported if its removal lengthens the solution by this factor plus this margin.
_OUTLIER_FACTOR = 1.2
_OUTLIER_MARGIN = 3
_COMPLETION_SECONDS = 0.05  # For completing a search that a time limit or a stop event interrupted.
_MIN_WINDOW_LENGTH = 256  # Of the padded strings of a window.
# On a shorter solution, small windows gain too little to repay their compilation.
_MIN_LENGTH_FOR_SMALL_WINDOWS = 360
# With this many strings, one batch of medium windows would use the whole default effort. Passes
# of tiny windows gain more.
_MIN_STRINGS_FOR_TINY_WINDOWS = 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subsequence(Result):
    """A result whose solution is a `str`, `bytes` or list of tokens, like the input.

    Attributes:
      outliers: Strings whose removal would lengthen the solution substantially.
    """

    outliers: tuple[Outlier, ...] = ()
    _strings: list = dataclasses.field(repr=False, compare=False)

    @property
    def length(self) -> int:
        return len(self.solution)

    @functools.cached_property
    def positions(self) -> list[list[int]]:
        """For each string, the leftmost 0-based positions of the solution's letters."""
        return [
            subsequence.find_positions(self.solution, string).tolist() for string in self._strings
        ]


class SubsequenceDomain(StringDomain):
    """The longest common subsequence.

    >>> from plbs_jax import lcs
    >>> lcs.solve(["AGACT", "GTAAC", "GTACT"]).solution
    'GAC'
    """

    name = "lcs"
    problem = LCS
    size = 10, 600, 4
    policies = POLICIES
    report = SubsequenceReport
    search_share = 0.7
    read_options = (*StringDomain.read_options, "require", "forbid")

    def variant(self, raw_instance: Any) -> Domain:
        if isinstance(raw_instance, Records) and (raw_instance.required or raw_instance.forbidden):
            return WITH_PATTERNS
        return self

    def encode(self, raw_instance: Any) -> Data:
        encoded = super().encode(raw_instance)
        return Data(encoded, reduce_alphabet(encoded.codes))

    def pad(self, data: Data) -> instance.Strings:
        shape = instance.get_bucket(data.reduced.size)
        check_table_size(shape, shape.num_letters)
        return instance.pad(data.reduced.strings, shape)

    def mirror(self, data: Data) -> instance.Strings:
        return instance.pad([string[::-1] for string in data.reduced.strings])

    def decode(self, data: Data, actions: np.ndarray) -> Any:
        return data.encoded.decode(data.reduced.letters[actions])

    def actions_of(self, data: Data, solution: Any) -> np.ndarray:
        return data.reduced.letters.searchsorted(data.encoded.encode_sequence(solution))

    def objective(self, data: Data, solution: Any) -> int:
        for number, string in enumerate(data.encoded.strings, 1):
            if not is_subsequence(solution, string):
                raise ValueError(f"the solution is not a subsequence of string {number}")
        return len(solution)

    def bound(self, data: Data) -> int:
        return data.reduced.upper_bound

    def starts(self, data: Data, clock: Clock) -> Iterator[np.ndarray | Bound]:
        return starts.generate_initial_solutions(data, clock)

    def complete(self, data: Data, actions: np.ndarray) -> np.ndarray:
        return starts.extend_prefix(data.reduced.strings, actions, Clock(_COMPLETION_SECONDS))

    def make_matcher(self, data: Data) -> SequenceMatcher:
        return SubsequenceMatcher(data.reduced.strings)

    def refinements(self, data: Data, runner: Runner, length: int) -> list[Refinement]:
        """Returns LNS on windows of several sizes, the cheapest first."""
        matcher = self.make_matcher(data)
        full_shape = instance.get_bucket(data.reduced.size)
        stride = np.median(matcher.lengths) / max(length, 1)

        def make_neighborhood(
            size: int, width: int, max_padding: int, min_length: int = _MIN_WINDOW_LENGTH
        ) -> SubstringNeighborhood:
            """Reuses the compiled `full_shape`, unless it is over `max_padding` times too long."""
            window_length = buckets.round_up(int(1.25 * size * stride) + 1, minimum=min_length)
            shape = full_shape
            if max_padding * window_length < full_shape.length:
                shape = shape._replace(length=window_length)
            if shape.num_letters > window_length // 2:
                size_limit = Shape(len(matcher.lengths), window_length, window_length // 2)
                shape = instance.get_bucket(size_limit)._replace(length=window_length)
            return SubstringNeighborhood(matcher, size, shape, width)

        has_searched_wide = runner.clock.timed and runner.max_beam_width > DEFAULT_BEAM_WIDTH
        neighborhoods = []
        has_many_strings = len(matcher.strings) >= _MIN_STRINGS_FOR_TINY_WINDOWS
        if has_many_strings:
            neighborhoods.append(make_neighborhood(12, width=16, max_padding=2, min_length=64))
        if length > _MIN_LENGTH_FOR_SMALL_WINDOWS or has_searched_wide:
            neighborhoods.append(make_neighborhood(40, width=64, max_padding=2))
        if not has_many_strings or runner.clock.timed:
            neighborhoods.append(make_neighborhood(120, width=DEFAULT_BEAM_WIDTH, max_padding=8))
        if has_searched_wide:
            neighborhoods.append(
                SubstringNeighborhood(
                    matcher,
                    window_size=2 * length // 3,
                    shape=full_shape,
                    beam_width=runner.max_beam_width,
                    max_search_seconds=np.inf,
                    depth=length,
                )
            )
        return [lns.make_refinement(neighborhood, runner) for neighborhood in neighborhoods]

    def notes(self, data: Data, runner: Runner) -> tuple[Outlier, ...]:
        """Solves the instance again without the suspected outliers, if there are any."""
        suspects = outliers.find_suspects(data.encoded, data.compare_pairs(runner.clock))
        if not suspects:
            return ()
        inlier_data = self.encode(
            [s for i, s in enumerate(data.encoded.strings) if i not in suspects]
        )
        try:
            fixed_size.check_size(self.policies, runner.policy.metadata, inlier_data.reduced.size)
            solver = anytime.AnytimeSolver(self, inlier_data, runner)
            solver.find_initial_solutions(beam_width=None)
        except InputError:  # With a larger common alphabet, the tables may exceed the memory.
            return ()
        return tuple(
            Outlier(i, cause, len(solver.incumbent.actions)) for i, cause in suspects.items()
        )

    def extend_result(self, data: Data, result: Result, notes: tuple) -> Subsequence:
        significant = tuple(
            outlier
            for outlier in notes
            if outlier.length_without >= _OUTLIER_FACTOR * result.objective + _OUTLIER_MARGIN
        )
        return Subsequence(**vars(result), outliers=significant, _strings=data.encoded.strings)
