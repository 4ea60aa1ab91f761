"""The `Domain` of SCS."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plbs_jax.backend import buckets
from plbs_jax.domain import Bound, Refinement
from plbs_jax.guide import Heuristic
from plbs_jax.scs import guides, starts
from plbs_jax.scs.graph_policy import COLUMNS_PER_LETTER, make_guide
from plbs_jax.scs.space import SCS
from plbs_jax.solving import lns
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.result import Result
from plbs_jax.solving.runner import Runner
from plbs_jax.strings import Encoded, instance, is_subsequence, pairs, subsequence
from plbs_jax.strings.domain import StringDomain, check_table_size
from plbs_jax.strings.instance import Shape, Strings
from plbs_jax.strings.matchers import SupersequenceMatcher
from plbs_jax.strings.report import StringReport
from plbs_jax.strings.windows import SubstringNeighborhood

_MAX_WINDOW_FRACTION = 0.8  # Of the solution.
_MAX_SEARCH_SECONDS = 2.0  # The estimated time for one window.


class Data(NamedTuple):
    """The input strings, and the distinct ones in order of decreasing length."""

    encoded: Encoded
    strings: list[np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Supersequence(Result):
    """A result whose solution is a `str`, `bytes` or list of tokens, like the input."""

    _strings: list = dataclasses.field(repr=False, compare=False)

    @functools.cached_property
    def positions(self) -> list[list[int]]:
        """For each string, the leftmost 0-based positions of its letters in the solution."""
        return [
            subsequence.find_positions(string, self.solution).tolist() for string in self._strings
        ]


class SupersequenceDomain(StringDomain):
    """The shortest common supersequence.

    >>> from plbs_jax import scs
    >>> scs.solve(["ABC", "BCD", "ABD"]).solution
    'ABCD'
    """

    name = "scs"
    problem = SCS
    size = 16, 32, 8
    minimises = True
    report = StringReport
    handmade_guide = Heuristic(guides.score_weighted_majority, is_pointwise=True)
    features = staticmethod(guides.compute_features)
    graph_guide = staticmethod(make_guide)
    default_policy_path = Path(__file__).with_name("default_policy.msgpack")

    def encode(self, raw_instance: Any) -> Data:
        encoded = super().encode(raw_instance)
        distinct = {string.tobytes(): string for string in encoded.codes}.values()
        return Data(encoded, sorted(distinct, key=len, reverse=True))

    def pad(self, data: Data) -> Strings:
        shape = _get_bucket(data)
        check_table_size(shape, COLUMNS_PER_LETTER * shape.num_letters)
        return instance.pad(data.strings, shape)

    def mirror(self, data: Data) -> Strings:
        return instance.pad([string[::-1] for string in data.strings], _get_bucket(data))

    def decode(self, data: Data, actions: np.ndarray) -> Any:
        return data.encoded.decode(actions)

    def actions_of(self, data: Data, solution: Any) -> np.ndarray:
        """Encodes `solution`, without the letters that advance no string."""
        sequence = data.encoded.encode_sequence(solution)
        return sequence[
            np.diff(SupersequenceMatcher(data.strings).match_prefixes(sequence), axis=0).any(axis=1)
        ]

    def objective(self, data: Data, solution: Any) -> int:
        for number, string in enumerate(data.encoded.strings, 1):
            if not is_subsequence(string, solution):
                raise ValueError(f"the solution is not a supersequence of string {number}")
        return len(solution)

    def bound(self, data: Data) -> int:
        """Returns the maximum of the letter-count bound and the pairwise bounds."""
        num_letters = data.encoded.num_letters
        lengths = np.array(list(map(len, data.strings)))
        counts = (np.bincount(string, minlength=num_letters) for string in data.strings)
        references, lcs_lengths = pairs.compare_pairs(data.strings, 0.002)
        scs_lengths = lengths[references, None] + lengths - lcs_lengths
        return int(scs_lengths.max(initial=functools.reduce(np.maximum, counts).sum()))

    def extend_result(self, data: Data, result: Result, notes: tuple) -> Supersequence:
        return Supersequence(**vars(result), _strings=data.encoded.strings)

    def complete(self, data: Data, actions: np.ndarray) -> np.ndarray:
        cursor = SupersequenceMatcher(data.strings).match_prefixes(actions)[-1]
        suffixes = [string[count:] for string, count in zip(data.strings, cursor, strict=True)]
        return np.concatenate([actions, starts.build_periodic_supersequence(suffixes)])

    def starts(self, data: Data, clock: Clock) -> Iterator[np.ndarray | Bound]:
        return starts.generate_initial_solutions(data.strings, clock)

    def refinements(self, data: Data, runner: Runner, length: int) -> list[Refinement]:
        matcher = SupersequenceMatcher(data.strings)
        full_shape = _get_bucket(data)
        stride = length / max(len(data.strings[0]), 1)

        def make_refinement(substring_length: int, width: int) -> Refinement:
            """Returns LNS on windows that cover about `substring_length` letters of a string."""
            size = int(min(substring_length * stride, _MAX_WINDOW_FRACTION * length))
            shape = full_shape._replace(
                length=min(full_shape.length, max(instance.SHORT_LENGTH, 2 * substring_length)),
                num_letters=min(full_shape.num_letters, buckets.round_up(size, minimum=32)),
            )
            seconds = _MAX_SEARCH_SECONDS
            if not runner.clock.timed:  # Then all windows of one pass share the limit.
                seconds *= max(size / max(length, 1), 0.01)
            neighborhood = SubstringNeighborhood(
                matcher, size, shape, width, min_batch_size=4, max_search_seconds=seconds
            )
            return lns.make_refinement(neighborhood, runner)

        return [make_refinement(8, width=64), make_refinement(32, width=600)]


def _get_bucket(data: Data) -> Shape:
    size = Shape(len(data.strings), len(data.strings[0]), data.encoded.num_letters)
    return instance.get_bucket(size, fine=True)
