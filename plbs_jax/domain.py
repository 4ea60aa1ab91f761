"""What a problem provides to the trainer and the solver, beyond its state space.

docs/extending.md has an example of each hook, and `conformance.check` validates them.
"""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax import InputError
from plbs_jax.guide import ForEachChild, Guide, Heuristic
from plbs_jax.items import ActionGroup, Links, Sets
from plbs_jax.policies import registry
from plbs_jax.problem import Generator, Instance, Node, Problem, Space
from plbs_jax.solving.report import Report

if TYPE_CHECKING:
    from plbs_jax.solving.clock import Clock
    from plbs_jax.solving.result import Result
    from plbs_jax.solving.runner import Runner

Data = Any  # One instance on the host, as `Domain.encode` returns it.
Size = tuple[int, ...]
Refinement = Callable[[np.ndarray], np.ndarray]  # Maps a solution's actions to ones no worse.


class Bound(NamedTuple):
    """A dual bound on the objective, which `starts` may yield."""

    objective: float


class Domain(abc.ABC):
    """A problem with its instances, guides and solutions.

    Solving needs `name`, `problem` and `objective`. Everything else is optional.

    Attributes:
      name: The problem's name in policy files.
      problem: The state space.
      size: The default size of generated instances. `sizes` must have as many dimensions.
      minimises: Whether the objective is a cost, and so the negated sum of the gains.
    """

    name: ClassVar[str]
    problem: ClassVar[Problem]
    size: ClassVar[Size] = ()
    minimises: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "is_dead_end" in vars(cls):
            raise InputError(
                f"{cls.__name__} defines is_dead_end, which was replaced by a goal test: define "
                "Problem.is_goal(space, node), and remove is_dead_end and the penalty gains"
            )

    @property
    def sign(self) -> int:
        """The factor that converts a sum of gains to the objective, and back."""
        return -1 if self.minimises else 1

    @abc.abstractmethod
    def objective(self, data: Data, solution: Any) -> float:
        """Validates a solution in plain Python, without the state space, and returns its objective.

        Raises:
          ValueError: If `solution` is infeasible. The message names the cause.
        """

    # Hooks for learning.

    def draw(self, key: jax.Array, size: Size) -> Instance:
        """Generates a random instance. It is traced, so its shapes depend on `size` alone."""
        raise InputError(
            f"the problem '{self.name}' cannot generate instances: define draw(key, size) and "
            "size, or train on `examples`"
        )

    def generators(self, size: Size) -> Mapping[str, Generator]:
        """Returns the instance distributions that `instances` names, or rejects the size."""
        return {"uniform": functools.partial(self.draw, size=size)}

    def heuristic(self, space: Space, node: Node, g: jax.Array) -> jax.Array:
        """Returns the hand-made score of one node, higher for better."""
        return g

    def features(self, space: Space, node: Node, g: jax.Array) -> jax.Array:
        """Returns a network's input for one node: a vector with entries of magnitude about 1."""
        raise InputError(f"the problem '{self.name}' defines no features for this network")

    def items(self, space: Space, node: Node) -> Sets:
        """Describes one node as named sets of items, for the dueling and price networks."""
        return {}

    def links(self, space: Space) -> Links:
        """Returns the tables that relate the items of two of those sets."""
        return {}

    def state_features(self, space: Space, node: Node) -> Sequence[jax.Array]:
        """Returns scalar variables of one node, in any unit, for the dueling network."""
        return ()

    def action_features(self, space: Space, node: Node) -> Sequence[ActionGroup]:
        """Describes the actions of one node as consecutive groups, for the dueling network.

        By default they form one group, which belongs to the items that `are_actions`, if any do.
        """
        return ()

    # Hooks that score a whole level, which is faster than materialising each child.

    handmade_guide: ClassVar[Guide | None] = None  # Replaces `heuristic`.
    level_features: registry.Features | None = None  # Replaces `features`.
    graph_guide: Callable[[int], Guide] | None = None  # Builds `network="graph"`.
    default_policy_path: ClassVar[Path | None] = None  # The file that `policy="default"` names.

    @functools.cached_property
    def policies(self) -> registry.PolicyRegistry:
        """The guides of this problem, by name and from files."""
        features = self.level_features or ForEachChild(self.problem, self.features)
        hooks = registry.NetworkHooks(
            features if self.level_features or overrides_hook(self, "features") else None,
            self.items if overrides_hook(self, "items") else None,
            self.links,
            self.state_features,
            self.action_features if overrides_hook(self, "action_features") else None,
        )
        return registry.PolicyRegistry(
            self.name,
            self.problem,
            example=self._draw_example if overrides_hook(self, "draw") else None,
            handmade=self.handmade_guide or Heuristic(ForEachChild(self.problem, self.heuristic)),
            features=features,
            graph=self.graph_guide,
            shipped=self.default_policy_path,
            hooks=hooks,
        )

    def _draw_example(self) -> Instance:
        return self.draw(jax.random.key(0), self.size)

    # Hooks for the user's own representation of instances and solutions.

    read_options: ClassVar[tuple[str, ...]] = ()  # The flags that `read` takes as keywords.
    report: ClassVar[type[Report]] = Report  # How the commands format a result.

    def read(self, path: str) -> Any:
        """Returns the instance in a file, in a form that `encode` accepts."""
        raise InputError(f"the problem '{self.name}' cannot read files: define read(path)")

    def read_all(self, path: str, **options: Any) -> list:
        """Returns the instances of a file that may contain several."""
        return [self.read(path, **options)]

    def variant(self, raw_instance: Any, /) -> Domain:
        """Returns the domain that solves an instance, if some instances need another one."""
        return self

    def encode(self, raw_instance: Any, /) -> Data:
        """Validates an instance as the user passes it, and returns the other hooks' `data`."""
        return raw_instance

    def encode_training_set(self, raw_instances: Sequence[Any]) -> list[Data]:
        """Encodes instances together, so that `pad` may give them few distinct shapes."""
        return list(map(self.encode, raw_instances))

    def pad(self, data: Data) -> Instance:
        """Returns the arrays for the search. Each new shape is compiled separately."""
        return jax.tree.map(_convert_to_32_bits, data)

    def decode(self, data: Data, actions: np.ndarray) -> Any:
        """Returns the solution that `actions` represent, as plain Python values."""
        return actions.tolist()

    def actions_of(self, data: Data, solution: Any) -> np.ndarray:
        """The inverse of `decode`, so that a user's solution can be a start or a teacher."""
        if overrides_hook(self, "decode"):
            raise InputError(f"the problem '{self.name}' defines decode, but not actions_of")
        return np.array(solution, np.int32)

    def unscale(self, data: Data, value: float) -> float:
        """Converts an objective to the user's unit, if `encode` scaled decimals to integers."""
        return value

    def notes(self, data: Data, runner: Runner) -> tuple:
        """Returns diagnostics of the instance, for `extend_result`. It may run searches."""
        return ()

    def extend_result(self, data: Data, result: Result, notes: tuple) -> Result:
        """Returns the result as a subclass with more fields."""
        return result

    # Hooks for the solver.

    # The fraction of the remaining time limit for the widest search. `refinements` get the rest.
    search_share: ClassVar[float] = 0.3
    # Whether the objective always equals the sum of the gains. Otherwise the first search checks.
    sums_are_exact: ClassVar[bool] = False

    def bound(self, data: Data) -> float | None:
        """Returns a cheap dual bound on the objective."""
        return None

    def starts(self, data: Data, clock: Clock) -> Iterable[np.ndarray | Bound]:
        """Yields the actions of initial solutions that need no search, and tighter bounds."""
        return ()

    def mirror(self, data: Data) -> Instance | None:
        """Returns a padded instance whose solutions are those of this one, reversed."""
        return None

    def complete(self, data: Data, actions: np.ndarray) -> np.ndarray | None:
        """Completes the partial solution of an interrupted search, without searching."""
        return None

    def refinements(self, data: Data, runner: Runner, length: int) -> list[Refinement]:
        """Returns improvement operators for solutions of about `length` actions, fastest first.

        Unless a domain overrides this hook, the solver uses `solving.windows`.
        """
        return []


def overrides_hook(domain: Domain, hook: str) -> bool:
    """Whether a domain overrides an optional method."""
    return getattr(type(domain), hook) is not getattr(Domain, hook)


def _convert_to_32_bits(values: Any) -> np.ndarray:
    """Converts to the 32-bit dtypes of JAX, and rejects integers that would overflow."""
    array = np.asarray(values)
    if array.dtype.kind not in "bfiu":
        raise InputError(f"expected an instance of numeric arrays, got the dtype {array.dtype}")
    if array.dtype.kind in "iu" and (magnitude := np.abs(array).max(initial=0)) >= 2**31:
        raise InputError(f"expected integers below 2**31 in an instance, got {magnitude}")
    return array.astype(jnp.result_type(array))
