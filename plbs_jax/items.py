"""How a domain describes a node to the networks: as sets of items, and groups of actions."""

from collections.abc import Mapping
from typing import Any

import jax
from flax import struct


@struct.dataclass
class Items:
    """One set of `K` items at one node.

    Attributes:
      amounts: `[K]` numeric state variables. Scale them so that one action changes them by about 1.
      facts: `[K]` other features, of magnitude about 1. A scalar describes the whole set.
      left: `[K]` which items still matter; by default all. Padding never does.
      ordered: Whether the order of the items is meaningful.
      are_actions: Whether action `a` removes item `a` from `left`. Such items have no amounts.
      constants: `[K]` numbers that are the same at every node, in any unit.
      subsets: `[K]` membership masks of the set variables.
      elements: The scalar item indices that the element variables hold.
      mask: `[K]` which items are not padding; by default all.
    """

    amounts: tuple = ()
    facts: tuple = ()
    left: Any = None
    ordered: bool = struct.field(pytree_node=False, default=False)
    are_actions: bool = struct.field(pytree_node=False, default=False)
    constants: tuple = ()
    subsets: tuple = ()
    elements: tuple = ()
    mask: Any = None


@struct.dataclass
class ActionGroup:
    """A block of consecutive actions at one node, in row-major order.

    Attributes:
      axes: For each axis, the name of the item set that indexes it, or its length. With no axes,
        the group is one action. A group with exactly one set is the fastest to score.
      features: Arrays of that shape, in any unit, such as each action's cost or slack.
    """

    axes: tuple[str | int, ...] = struct.field(pytree_node=False)
    features: tuple = ()


Sets = Mapping[str, Items]
Links = Mapping[tuple[str, str], jax.Array]  # For two sets' names, a `[K, L]` or `[K, L, C]` table.
