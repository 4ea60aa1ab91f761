"""The `Domain` of constrained LCS."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax import InputError, NoSolution
from plbs_jax.domain import Bound, Domain, Size
from plbs_jax.lcs import reduction, starts
from plbs_jax.lcs.domain import SubsequenceDomain
from plbs_jax.lcs.patterns import feasibility, space
from plbs_jax.lcs.patterns.generators import Patterned
from plbs_jax.lcs.patterns.graph_policy import GraphPolicy
from plbs_jax.lcs.patterns.matcher import PatternMatcher
from plbs_jax.lcs.patterns.space import WITH_PATTERNS, Instance, Node, Space
from plbs_jax.problem import Generator
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner
from plbs_jax.storage.quoting import excerpt
from plbs_jax.strings import Records, alphabet, is_subsequence
from plbs_jax.strings.instance import Strings
from plbs_jax.strings.matchers import SequenceMatcher


@dataclasses.dataclass(kw_only=True)
class Data(reduction.Data):
    """An LCS instance with its input patterns, and the same encoded like `reduced`.

    The encoded lists omit forbidden patterns that are not common subsequences of the strings.
    """

    raw_patterns: tuple[list, list]
    required: list[np.ndarray]
    forbidden: list[np.ndarray]


def _compute_features(space: Space, node: Node, g: jax.Array) -> jax.Array:
    """Returns the mean and minimum remaining string length, and the unmatched pattern lengths."""
    strings = space.graph.strings
    min_length = jnp.where(strings.string_mask, node.strings, strings.lengths.max()).min()
    lengths = (
        node.strings.sum() / strings.num_strings,
        min_length,
        node.required.sum(),
        node.forbidden.sum(),
    )
    return jnp.stack(lengths) / (strings.lengths.max() + 1)


class PatternDomain(SubsequenceDomain):
    """The longest common subsequence with required and forbidden patterns.

    >>> from plbs_jax import lcs
    >>> lcs.solve(["AGACT", "GTAAC", "GTACT"], require=["T"], forbid=["GA"]).solution
    'GT'
    """

    name = "constrained"
    problem = WITH_PATTERNS  # type: ignore[assignment]
    policies = Domain.policies  # type: ignore[assignment]
    handmade_guide = GraphPolicy(hidden_size=0)
    features = staticmethod(_compute_features)
    graph_guide = staticmethod(GraphPolicy)
    default_policy_path = Path(__file__).with_name("default_policy.msgpack")

    def draw(self, key: jax.Array, size: Size) -> Instance:  # type: ignore[override]
        return self.generators(size)["uniform"](key)

    def generators(self, size: Size) -> Mapping[str, Generator]:
        return {name: Patterned(strings) for name, strings in super().generators(size).items()}

    def encode(self, raw_instance: Any) -> Data:
        records = Records.of(raw_instance)
        unconstrained = super().encode(records.strings)
        strings = unconstrained.encoded.strings
        required = alphabet.validate_patterns(strings[0], records.required, "required")
        forbidden = alphabet.validate_patterns(strings[0], records.forbidden, "forbidden")
        if not all(forbidden):
            raise InputError("a forbidden pattern is empty, and every sequence contains it")
        _check_feasibility(strings, records.names, required, forbidden)
        common = [p for p in forbidden if all(is_subsequence(p, string) for string in strings)]
        encode_pattern = functools.partial(super().actions_of, unconstrained)
        return Data(
            unconstrained.encoded,
            unconstrained.reduced,
            raw_patterns=(required, forbidden),
            required=[encode_pattern(pattern) for pattern in required if pattern],
            forbidden=list(map(encode_pattern, common)),
        )

    def pad(self, data: Data) -> Instance:  # type: ignore[override]
        return _attach_patterns(super().pad(data), data, step=1)

    def mirror(self, data: Data) -> Instance:  # type: ignore[override]
        return _attach_patterns(super().mirror(data), data, step=-1)

    def objective(self, data: Data, solution: Any) -> int:  # type: ignore[override]
        for patterns, is_required in zip(data.raw_patterns, (True, False), strict=True):
            for pattern in patterns:
                if is_subsequence(pattern, solution) != is_required:
                    verb = "lacks the required" if is_required else "contains the forbidden"
                    raise ValueError(f"the solution {verb} pattern {_format_pattern(pattern)}")
        return super().objective(data, solution)

    def starts(self, data: Data, clock: Clock) -> Iterator[np.ndarray | Bound]:  # type: ignore[override]
        """Yields the feasible repairs of the LCS starts or, if there are none, constructs one."""
        has_solution = False
        for start in super().starts(data, clock):
            if isinstance(start, Bound):
                yield start
            elif _contains_required(data, sequence := _remove_forbidden(start, data.forbidden)):
                has_solution = True
                yield sequence
        if has_solution:
            return
        strings = data.reduced.strings
        prefix = feasibility.find_feasible_sequence(strings, data.required, data.forbidden, clock)
        if prefix is not None:
            yield _remove_forbidden(starts.extend_prefix(strings, prefix, clock), data.forbidden)

    def complete(self, data: Data, actions: np.ndarray) -> np.ndarray | None:  # type: ignore[override]
        sequence = _remove_forbidden(super().complete(data, actions), data.forbidden)
        return sequence if _contains_required(data, sequence) else None

    def make_matcher(self, data: Data) -> SequenceMatcher:  # type: ignore[override]
        return PatternMatcher(data.reduced.strings, data.required, data.forbidden)

    def notes(self, data: reduction.Data, runner: Runner) -> tuple:
        return ()


DOMAIN = PatternDomain()


def _contains_required(data: Data, actions: np.ndarray) -> bool:
    sequence = actions.tolist()
    return all(is_subsequence(pattern.tolist(), sequence) for pattern in data.required)


def _attach_patterns(strings: Strings, data: Data, step: int) -> Instance:
    sets = (
        [pattern[::step] for pattern in patterns] for patterns in (data.required, data.forbidden)
    )
    return Instance(
        strings, *(space.pad(patterns, space.get_bucket(patterns)) for patterns in sets)
    )


def _check_feasibility(
    strings: list, names: Sequence[str], required: list, forbidden: list
) -> None:
    for pattern in required:
        cause = f"the required pattern {_format_pattern(pattern)}"
        for number, string in enumerate(strings):
            if not is_subsequence(pattern, string):
                name = f" ({excerpt(names[number])})" if names else ""
                raise NoSolution(True, f"string {number + 1}{name} does not contain {cause}")
        for other in forbidden:
            if is_subsequence(other, pattern):
                raise NoSolution(
                    True, f"{cause} contains the forbidden pattern {_format_pattern(other)}"
                )


def _remove_forbidden(sequence: np.ndarray, forbidden: list[np.ndarray]) -> np.ndarray:
    """Returns `sequence` without each letter that would complete a forbidden pattern."""
    # Reversed unmatched suffixes, by their next letter.
    suffixes_by_letter = collections.defaultdict(list)
    kept = []
    for pattern in forbidden:
        suffixes_by_letter[pattern[0]].append(pattern[::-1].tolist())
    for letter in sequence.tolist():
        if all(len(suffix) > 1 for suffix in suffixes_by_letter[letter]):
            kept.append(letter)
            for suffix in suffixes_by_letter.pop(letter):
                suffix.pop()
                suffixes_by_letter[suffix[-1]].append(suffix)
    return np.array(kept, np.int32)


def _format_pattern(pattern: Any) -> str:
    return excerpt(pattern if isinstance(pattern, str) else " ".join(map(str, pattern)))
