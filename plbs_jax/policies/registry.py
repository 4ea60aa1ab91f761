"""The registry of networks, and the guides of one problem: by name, from metadata, from a file."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from plbs_jax import InputError, parallel, prices, search
from plbs_jax.backend import numerics
from plbs_jax.guide import Guide, Level, Params
from plbs_jax.policies import dueling, networks
from plbs_jax.policies.observation import Observer
from plbs_jax.problem import Instance, Problem, Space
from plbs_jax.storage import policy
from plbs_jax.storage.policy import Policy, PolicyMetadata

MakeNetwork = Callable[..., nn.Module]  # A user's Flax module class, called with `hidden_size=`.
Features = Callable[[Space, Level], jax.Array]
DEFAULT_HIDDEN_SIZE = 20
_MAX_CACHED_FILES = 16


class NetworkHooks(NamedTuple):
    """The `Domain` hooks that networks read. `None` stands for an undefined hook."""

    features: Features | None
    items: Callable | None
    links: Callable
    state_features: Callable
    action_features: Callable | None


@dataclasses.dataclass(frozen=True)
class PolicyRegistry:
    """Builds and loads the guides of one problem.

    Attributes:
      name: The problem's name in policy files.
      problem: The state space.
      example: Returns any instance, for the shapes of the weights. It is traced. If it is `None`,
        the shapes in a policy file are checked only when a search is compiled.
      handmade: The guide that `policy="handmade"` names. It has no weights.
      features: The input of the networks that score materialised children.
      graph: Builds the problem's own network from its hidden size, if it has one.
      shipped: The file of the default policy. Without one, the default is the hand-made guide.
      baseline: The name of the policy with which training is compared.
      hooks: The inputs of the networks that start as the hand-made guide.
      others: More guides without weights, by name.
    """

    name: str
    problem: Problem
    example: Callable[[], Instance] | None
    handmade: Guide
    features: Features | None = None
    graph: Callable[[int], Guide] | None = None
    shipped: Path | None = None
    baseline: str = "handmade"
    hooks: NetworkHooks | None = None
    others: Mapping[str, Guide] = dataclasses.field(default_factory=dict)

    @property
    def networks(self) -> tuple[str, ...]:
        """The names of the built-in networks that this problem supports, the default first."""
        return tuple(name for name, network in NETWORKS.items() if network.is_supported(self))

    @property
    def corrections(self) -> tuple[str, ...]:
        """The names of the supported networks that start as the hand-made guide."""
        return tuple(name for name in self.networks if NETWORKS[name].starts_as_handmade)

    def describe(self, network: str, hidden_size: int, size: tuple[int, ...]) -> PolicyMetadata:
        """Returns the metadata of a network that is trained on instances of the given size."""
        features = "graph" if network == "graph" else "node"
        return PolicyMetadata(self.name, network, features, hidden_size)

    def make_guide(
        self, metadata: PolicyMetadata, custom_network: MakeNetwork | None = None
    ) -> Guide:
        """Builds the guide for `metadata`. A user's network class must be passed in."""
        name = metadata.network
        self._check_problem(metadata)
        if name in self.networks:
            if custom_network is not None:
                raise InputError(f"the policy has the built-in network '{name}', so drop `network`")
            return NETWORKS[name].make_guide(self, metadata)
        if name in NETWORKS:
            raise InputError(f"the problem '{self.name}' lacks the hooks of the network '{name}'")
        if custom_network is None:
            raise InputError(
                f"the policy has the network '{name}', which a file may not import by itself; "
                "if you trust it, name it with `network`"
            )
        features, _ = self.get_network_inputs(metadata)
        return networks.NetworkGuide(features, custom_network(hidden_size=metadata.hidden_size))

    def get_network_inputs(self, metadata: PolicyMetadata) -> tuple[Features, float]:
        """Returns the features of a network, and the unit of the values that it may predict."""
        assert self.features
        return self.features, 1.0

    def make_example(self, metadata: PolicyMetadata) -> Instance:
        """Returns an instance that a network accepts."""
        if self.example is None:
            raise InputError(f"the problem '{self.name}' needs draw(key, size) for random weights")
        return self.example()

    @numerics.use_default_numerics()
    def load(
        self, name: str | os.PathLike[str] | Policy = "default", network: MakeNetwork | None = None
    ) -> Policy:
        """Returns a policy by name or from a file.

        Args:
          name: A policy file, "default", "handmade", one of `others`, or "untrained" for the
            default network with random weights.
          network: The Flax module class of a file that was trained with a user's network.
        """
        if isinstance(name, Policy):
            if name.metadata:
                self._check_problem(name.metadata)
            return name
        if isinstance(name, str) and name in ("default", "handmade", "untrained", *self.others):
            if network is not None:
                raise InputError(f"`network` goes with a policy file, not with the policy '{name}'")
            return self._get_built_in(name)
        path = Path(name)
        digest = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
        return self._load_file(path, network, digest)

    @functools.cached_property
    def _load_file(self) -> Callable[[Path, MakeNetwork | None, bytes | None], Policy]:
        """Loads a file once for each digest of its content, since validation traces the network."""

        def get_shapes(metadata: PolicyMetadata, guide: Guide) -> Params:
            return jax.eval_shape(lambda: self._init_params(metadata, guide))

        @functools.lru_cache(_MAX_CACHED_FILES)
        def load_file(path: Path, network: MakeNetwork | None, digest: bytes | None) -> Policy:
            make_guide = functools.partial(self.make_guide, custom_network=network)
            return policy.load(path, make_guide, get_shapes if self.example else None)

        return load_file

    def _check_problem(self, metadata: PolicyMetadata) -> None:
        if metadata.problem != self.name:
            raise InputError(
                f"the policy is for the problem '{metadata.problem}', not for '{self.name}'"
            )

    def _get_built_in(self, name: str) -> Policy:
        if name == "untrained":
            return self._untrained_policy
        if name == "default" and self.shipped:
            return self._shipped_policy
        return Policy(self.others.get(name, self.handmade))

    @functools.cached_property
    def _untrained_policy(self) -> Policy:
        metadata = self._get_built_in("default").metadata
        metadata = metadata or self.describe(self.networks[0], DEFAULT_HIDDEN_SIZE, ())
        guide = self.make_guide(metadata)
        return Policy(guide, parallel.jit(lambda: self._init_params(metadata, guide))())

    @functools.cached_property
    def _shipped_policy(self) -> Policy:
        assert self.shipped
        return policy.load(self.shipped, self.make_guide, None)

    def _init_params(self, metadata: PolicyMetadata, guide: Guide) -> Params:
        example = jax.device_put(self.make_example(metadata))
        return search.init_params(self.problem, guide, jax.random.key(0), example)


class Network(NamedTuple):
    """A built-in network: which problems support it, and how to build its guide."""

    is_supported: Callable[[PolicyRegistry], bool]
    make_guide: Callable[[Any, PolicyMetadata], Guide]
    starts_as_handmade: bool = False


def _has_items(registry: PolicyRegistry) -> bool:
    return registry.hooks is not None and registry.hooks.items is not None


def _supports_prices(registry: Any) -> bool:
    return _has_items(registry) and registry.hooks.action_features is None


def _get_heuristic(registry: PolicyRegistry) -> Features:
    return networks.FlatScores(registry.handmade)


def _make_dueling_guide(registry: Any, metadata: PolicyMetadata) -> Guide:
    observer = Observer(registry.problem, *registry.hooks[1:])
    return dueling.DuelingGuide(observer, registry.handmade, metadata.hidden_size)


def _make_price_guide(registry: Any, metadata: PolicyMetadata) -> Guide:
    hooks, network = registry.hooks, prices.PricedScores(metadata.hidden_size)
    heuristic = _get_heuristic(registry)
    return prices.PriceGuide(
        registry.problem, network, hooks.items, hooks.links, heuristic, hooks.features
    )


def _make_residual_guide(registry: Any, metadata: PolicyMetadata) -> Guide:
    network = networks.ResidualScorer(metadata.hidden_size)
    return networks.ResidualGuide(_get_heuristic(registry), registry.features, network)


def _make_paper_guide(registry: PolicyRegistry, metadata: PolicyMetadata) -> Guide:
    features, _ = registry.get_network_inputs(metadata)
    return networks.NetworkGuide(features, networks.PolicyNetwork(metadata.hidden_size))


def _make_value_guide(registry: PolicyRegistry, metadata: PolicyMetadata) -> Guide:
    features, unit = registry.get_network_inputs(metadata)
    network = networks.ValueNetwork(metadata.hidden_size, unit)
    return networks.NetworkGuide(features, network, adds_g=True)


# A problem's default is the first network that it supports.
NETWORKS = {
    "graph": Network(
        lambda registry: registry.graph is not None,
        lambda registry, metadata: registry.graph(metadata.hidden_size),
    ),
    "prices": Network(_supports_prices, _make_price_guide, starts_as_handmade=True),
    "dueling": Network(_has_items, _make_dueling_guide, starts_as_handmade=True),
    "guided": Network(
        lambda registry: registry.hooks is not None and registry.graph is None,
        _make_residual_guide,
        starts_as_handmade=True,
    ),
    "paper": Network(lambda registry: True, _make_paper_guide),
    "value": Network(lambda registry: True, _make_value_guide),
}
