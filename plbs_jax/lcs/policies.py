"""The guides for LCS. The paper's networks have one input per string, so they fit one size."""

from pathlib import Path

import numpy as np

from plbs_jax import InputError
from plbs_jax.lcs.expected_length import ExpectedLength
from plbs_jax.lcs.features import SortedLengths, SortedSlack
from plbs_jax.lcs.graph_policy import GraphPolicy
from plbs_jax.lcs.reduction import Data
from plbs_jax.lcs.space import LCS
from plbs_jax.policies.fixed_size import FixedSizeRegistry
from plbs_jax.policies.registry import Features
from plbs_jax.storage.policy import PolicyMetadata
from plbs_jax.strings import instance
from plbs_jax.strings.instance import Shape, Strings

_MIN_OCCURRENCES = 5  # With this mean count per letter, the strings contain their whole alphabet.


class _LcsRegistry(FixedSizeRegistry):
    @property
    def networks(self) -> tuple[str, ...]:
        return "paper", "value", "graph"

    def describe(self, network: str, hidden_size: int, size: tuple[int, ...]) -> PolicyMetadata:
        if network == "graph":
            return PolicyMetadata("lcs", network, "successor_graph", hidden_size)
        # Slack is relative to the level, but a value must depend on one node alone.
        features = "sorted_lengths" if network == "value" else "adaptive_slack"
        return PolicyMetadata("lcs", network, features, hidden_size, Shape(*size)._asdict())

    def get_network_inputs(self, metadata: PolicyMetadata) -> tuple[Features, float]:
        size = Shape(**metadata.trained_for)
        by_name: dict[str, Features] = {
            "sorted_lengths": SortedLengths(size),
            "sorted_slack": SortedSlack(size),
            "adaptive_slack": SortedSlack(size, adapts_unit=True),
        }
        return by_name[metadata.features], size.length / size.num_letters

    def make_example(self, metadata: PolicyMetadata) -> Strings:
        return _make_example(metadata.trained_for.get("num_strings", 1))

    def measure_size(self, data: Data, metadata: PolicyMetadata | None) -> Shape:
        size = data.reduced.size
        trained = metadata.trained_for.get("num_letters", 0) if metadata else 0
        # The reduced alphabet of short strings is smaller than the one that generated them, and
        # very short strings do not even contain every letter.
        covers_alphabet = sum(map(len, data.encoded.codes)) >= _MIN_OCCURRENCES * trained
        max_letter_count = data.encoded.num_letters if covers_alphabet else trained
        return size._replace(num_letters=max(size.num_letters, min(trained, max_letter_count)))

    def get_trained_size(self, metadata: PolicyMetadata) -> tuple[int, ...]:
        return Shape(**metadata.trained_for)

    def check_size(self, metadata: PolicyMetadata, size: tuple[int, ...]) -> None:
        trained = Shape(**metadata.trained_for)
        size = Shape(*size)
        # Benchmark files have a few letters more or fewer than their nominal alphabet.
        if (
            size.num_strings != trained.num_strings
            or size.length > trained.length
            or abs(size.num_letters - trained.num_letters) > trained.num_letters // 4
        ):
            sizes = "{} strings of up to {} letters over an alphabet of {}"
            raise InputError(
                f"the policy was trained for {sizes.format(*trained)}, but these are "
                f"{sizes.format(*size)}; the default policy fits every size"
            )


def _make_example(num_strings: int = 1) -> Strings:
    return instance.pad([np.zeros(1, np.int32)] * num_strings)


POLICIES = _LcsRegistry(
    "lcs",
    LCS,
    _make_example,
    handmade=GraphPolicy(hidden_size=0),
    graph=GraphPolicy,
    shipped=Path(__file__).with_name("default_policy.msgpack"),
    baseline="ex",
    others={"ex": ExpectedLength()},
)
describe = POLICIES.describe
make_guide = POLICIES.make_guide
load_policy = POLICIES.load
