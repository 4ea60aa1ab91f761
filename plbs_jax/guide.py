"""The interface of everything that ranks the nodes of a level: heuristics and networks alike."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from plbs_jax.backend import devices, unrolling
from plbs_jax.problem import Node, Problem, Space
from plbs_jax.stored_keys import pin_stored_keys

Params = Any  # A pytree of weights; empty for a hand-made guide.
Tables = Any  # A pytree of arrays that a guide computes once per instance.


@pin_stored_keys(beam_mask="live")
class Level(NamedTuple):
    """The extended nodes `V` of one level: each of `B` parents by each of `A` actions.

    The children are not materialised, since a fast guide can score them from their parents.

    Attributes:
      parents: `[B, ...]` the nodes of the beam.
      beam_mask: `[B]` which parents are not padding.
      g: `[B, A]` the value of each child so far.
      valid: `[B, A]` which children are feasible, and not merged into another.
    """

    parents: Node
    beam_mask: jax.Array
    g: jax.Array
    valid: jax.Array


class Guide(abc.ABC):
    """Ranks levels. Subclasses are static under `jit`, so make them frozen dataclasses."""

    # Whether `score` materialises every child, which takes far more memory than using the parents.
    materializes_children: ClassVar[bool] = True
    # Whether a child's score is independent of which other children are valid. The search may then
    # score a level before deduplication. With `Moves.partial_hash`, equal children must get
    # exactly equal scores.
    is_pointwise: bool = False

    @property
    def needs_deduplication(self) -> bool:
        """Whether duplicate children would distort the scores of the others."""
        return not self.is_pointwise

    @property
    def child_activation_bytes(self) -> int:
        """The memory that `score` needs for each child, beyond the children themselves."""
        return 0

    def init(self, key: jax.Array, space: Space, level: Level) -> Params:
        """Returns random weights, given an example of the input. Consumes `key`."""
        return {}

    def prepare(self, params: Params, space: Space) -> Tables:
        """Computes the lookup tables of `score`, once per instance."""
        return space

    @abc.abstractmethod
    def score(self, params: Params, tables: Tables, level: Level) -> jax.Array:
        """Returns `[B, A]` scores, higher for better. Those of invalid children are ignored."""


def map_children(problem: Problem, function: Callable, space: Space, level: Level) -> Any:
    """Applies `function(space, node, g)` to every child, and returns `[B, A, ...]` floats.

    A vector that the function stacks is returned as `unrolling.Entries`, a list of `[B, A]` arrays.
    """

    @unrolling.unrolled
    def evaluate_child(parent: Node, action: jax.Array, g: jax.Array) -> Any:
        return function(space, problem.extend(space, parent, action), g)

    def evaluate_masked(parent: Node, action: jax.Array, g: jax.Array, valid: jax.Array) -> Any:
        # An invalid child may evaluate to NaN, which would propagate to every gradient.
        values = evaluate_child(parent, action, g)
        return jax.tree.map(lambda x: jnp.where(valid, jnp.float32(x), 0), values)

    over_actions = jax.vmap(evaluate_masked, (None, 0, 0, 0))
    actions = jnp.arange(level.g.shape[1])
    values = jax.vmap(over_actions, (0, None, 0, 0))(level.parents, actions, level.g, level.valid)
    # Fused with a later reshape, the loop over the children would not be vectorised.
    return jax.tree.map(devices.stop_fusion, values)


@dataclasses.dataclass(frozen=True)
class ForEachChild:
    """Applies `function(space, node, g)` to the children of a level, and returns `[B * A, ...]`."""

    problem: Problem
    function: Callable[[Space, Node, jax.Array], jax.Array]

    def __call__(self, space: Space, level: Level) -> jax.Array:
        def evaluate_as_array(*args: Any) -> jax.Array:
            return jnp.asarray(self.function(*args))

        values = map_children(self.problem, evaluate_as_array, space, level)
        if isinstance(values, unrolling.Entries):
            return jnp.stack([entry.ravel() for entry in values]).T
        return jax.lax.collapse(values, 0, 2)


@dataclasses.dataclass(frozen=True)
class Heuristic(Guide):
    """A guide without weights, from a function that returns the `[B * A]` scores of a level."""

    function: Callable[[Space, Level], jax.Array]
    is_pointwise: bool = False

    def score(self, params: Params, tables: Space, level: Level) -> jax.Array:
        return self.function(tables, level).reshape(level.g.shape)


@dataclasses.dataclass(frozen=True)
class DualBoundGuide(Guide):
    """Makes a search that prunes rank by `g + Problem.most_to_gain`, which it computes anyway."""

    is_pointwise = True

    def score(self, params: Params, tables: Space, level: Level) -> jax.Array:
        return level.g
