"""A policy for any problem whose nodes are a few sets of items, such as machines and jobs.

Once per level, a set network reads the beam's mean state, and gives each item a price curve for
each of its amounts. A child then costs the sum of its items' prices, which is about as cheap as
materialising it. With `x` an amount minus its mean over the beam:

    score = weight · guide + terms − unit · Σ_items Σ_amounts price
    price = slope · x + s · (linear_coefficient + quadratic_coefficient · s)
    s     = max(breakpoint − x, 0)
    unit  = 2 · `networks.compute_cutoff_margin`, so that prices keep their weight at another size

Items that are also the actions have a price for remaining, and one for being the last action. All
prices start at 0, so the untrained policy ranks as the hand-made guide does. No weight depends on
the number of items, and the order of a set's items matters only if it is `ordered`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, unrolling
from plbs_jax.guide import Guide, Level, Params, map_children
from plbs_jax.items import Items, Links, Sets
from plbs_jax.policies import networks
from plbs_jax.policies.networks import Dense, ZeroDense
from plbs_jax.problem import Node, Problem, Space

_MESSAGE_SIZE, _ROUND_COUNT = 8, 2


class Prices(NamedTuple):
    """The prices of one set: `[C, K]` for each of its amounts, and `[K]` for actions."""

    slope: jax.Array
    breakpoint: jax.Array
    linear_coefficient: jax.Array
    quadratic_coefficient: jax.Array
    remaining_cost: jax.Array
    last_action_cost: jax.Array


def _encode_count_logarithmically(count: jax.Array) -> jax.Array:
    return jnp.log(count) / 2 - 1.5


def _encode_count_saturating(count: jax.Array) -> jax.Array:
    """For a network that trains on few sizes: larger counts then resemble the largest of them."""
    return 2 / jnp.sqrt(count) - 0.5


class PriceNetwork(nn.Module):
    """Prices the items of the beam's mean node. Also returns a summary of the level.

    Each item starts from its own features. In each round it receives messages from its linked
    items, from the preceding items if the set is ordered, and from the means of all sets.

    Attributes:
      hidden_size: The size of each item's hidden state.
      as_feature: Converts the number of remaining items to a feature.
    """

    hidden_size: int
    encode_count: Callable[[jax.Array], jax.Array] = _encode_count_logarithmically

    @nn.compact
    def __call__(self, sets: Sets, links: Links) -> tuple[dict[str, Prices], jax.Array]:
        tables = [(a, b, table) for a, b in sorted(links) for table in links[a, b]]
        tables += [(b, a, table.T) for a, b, table in tables]
        counts = {name: jnp.maximum(items.left.sum(), 1) for name, items in sets.items()}
        sizes = jnp.stack([x for n in counts.values() for x in (self.encode_count(n), 2 / n)])

        def mean(name: str, x: jax.Array) -> jax.Array:
            return arrays.dot(sets[name].left, x) / counts[name]

        def receive(name: str, messages: Mapping[str, jax.Array]) -> list[jax.Array]:
            """Each item's mean message over each of its tables, less the mean of its own set."""
            means = (
                arrays.dot(t * sets[b].left, messages[b]) / counts[b]
                for a, b, t in tables
                if a == name
            )
            return [4 * (x - mean(name, x)) for x in means]

        def apply_layer(item_inputs: list[jax.Array], shared: jax.Array) -> jax.Array:
            return nn.tanh(
                Dense(self.hidden_size)(jnp.hstack(item_inputs)) + Dense(self.hidden_size)(shared)
            )

        def summarise(states: Mapping[str, jax.Array]) -> jax.Array:
            return jnp.concatenate([sizes, *(mean(name, x) for name, x in states.items())])

        ones = {name: jnp.ones((items.left.size, 1)) for name, items in sets.items()}
        states, relative = {}, {}
        for name, items in sets.items():
            numbers = [x[:, None] for x in (*items.amounts, *items.facts)]
            relative[name] = [jnp.arcsinh(x - mean(name, x)) for x in numbers] + receive(name, ones)
            absolute = [
                ones[name],
                *(jnp.arcsinh(x) / 2 for x in numbers),
                *_encode_positions(items),
            ]
            states[name] = apply_layer(relative[name] + absolute, sizes)

        for _ in range(_ROUND_COUNT):
            messages = {
                n: jnp.hstack([Dense(_MESSAGE_SIZE)(x), *_encode_positions(sets[n])])
                for n, x in states.items()
            }
            received, summary = {name: receive(name, messages) for name in sets}, summarise(states)
            for name, items in sets.items():
                inputs = [states[name], *received[name]]
                if items.ordered:
                    masked_states = states[name] * items.left[:, None]
                    inputs.append(jnp.cumsum(masked_states, axis=0) / counts[name])
                states[name] = apply_layer(inputs, summary)

        prices = {}
        for name, items in sets.items():
            features = jnp.hstack([states[name], *relative[name], *received[name]])
            outputs = ZeroDense(2 + 4 * len(items.amounts))(features).T
            slope, breakpoint, linear_coefficient, quadratic_coefficient = outputs[2:].reshape(
                4, len(items.amounts), items.left.size
            )
            share = items.left / counts[name]
            curves = (
                8 * share * slope,
                1 + 2 * breakpoint,
                4 * share * linear_coefficient,
                2 * share * quadratic_coefficient,
            )
            prices[name] = Prices(*curves, 2 * (outputs[0] - mean(name, outputs[0])), outputs[1])
        return prices, summarise(states)


class PricedScores(nn.Module):
    """Adds the prices to the hand-made guide and the user's other terms."""

    hidden_size: int

    @nn.compact
    def __call__(
        self,
        level: Level,
        parents: Sets,
        links: Links,
        amounts: Any,
        guide: jax.Array,
        terms: jax.Array,
    ) -> jax.Array:
        mean_state = jax.tree.map(lambda x: arrays.masked_mean(x, level.beam_mask), dict(parents))
        prices, summary = PriceNetwork(self.hidden_size, _encode_count_saturating)(
            mean_state, links
        )
        cost = jnp.zeros(level.g.shape)
        for name, items in mean_state.items():
            set_prices = prices[name]
            if items.are_actions:
                cost += (
                    arrays.dot(parents[name].left, set_prices.remaining_cost)[:, None]
                    + set_prices.last_action_cost
                    - set_prices.remaining_cost
                )
            for index, (values, mean) in enumerate(zip(amounts[name], items.amounts, strict=True)):
                cost += _sum_prices(values, mean, *(x[index] for x in set_prices[:4]))
        valid = level.valid.ravel()
        linear_scores = networks.LinearHead(name="KnownTerms_0")(guide, terms, valid, summary)[
            0
        ].reshape(cost.shape)
        return linear_scores - 2 * networks.compute_cutoff_margin(guide, valid, len(cost)) * cost


@dataclasses.dataclass(frozen=True)
class PriceGuide(Guide):
    """Runs `PricedScores` on a problem.

    Attributes:
      problem: The state space.
      network: The module.
      items: Describes one node.
      links: Gives the tables between its sets.
      heuristic: Gives the `[B * A]` scores of the hand-made guide.
      terms: Gives `[B * A, F]` more numbers of each child, which the network weighs.
    """

    problem: Problem
    network: nn.Module
    items: Callable[[Space, Node], Sets]
    links: Callable[[Space], Links]
    heuristic: Callable[[Space, Level], jax.Array]
    terms: Callable[[Space, Level], jax.Array] | None = None

    def init(self, key: jax.Array, space: Space, level: Level) -> Params:
        return self.network.init(key, *self._get_inputs(self.prepare({}, space), level))

    def prepare(self, params: Params, space: Space) -> tuple[Space, Links]:
        def scale_table(table: jax.Array) -> jax.Array:
            stack = jnp.moveaxis(jnp.atleast_3d(jnp.float32(table)), 2, 0)
            return stack / (jnp.abs(stack).mean(axis=(1, 2), keepdims=True) + 1e-30)

        return space, {names: scale_table(table) for names, table in self.links(space).items()}

    def score(self, params: Params, tables: tuple[Space, Links], level: Level) -> jax.Array:
        return self.network.apply(params, *self._get_inputs(tables, level))  # type: ignore[return-value]

    def _get_inputs(self, tables: tuple[Space, Links], level: Level) -> tuple:
        space, links = tables

        def describe_parent(node: Node) -> Sets:
            return {name: _fill_defaults(items) for name, items in self.items(space, node).items()}

        def get_child_amounts(space: Space, node: Node, g: jax.Array) -> dict[str, tuple]:
            return {name: tuple(items.amounts) for name, items in self.items(space, node).items()}

        parents = jax.vmap(describe_parent)(level.parents)
        amounts = map_children(self.problem, get_child_amounts, space, level)
        terms = self.terms(space, level) if self.terms else jnp.zeros((level.g.size, 0))
        return level, parents, links, amounts, self.heuristic(space, level), terms


def compute_hinge_penalty(
    x: jax.Array,
    breakpoint: jax.Array,
    linear_coefficient: jax.Array,
    quadratic_coefficient: jax.Array,
) -> jax.Array:
    """Returns the part of a price curve that penalises values below its breakpoint."""
    shortfall = jnp.maximum(breakpoint - x, 0)
    return shortfall * (linear_coefficient + quadratic_coefficient * shortfall)


def _fill_defaults(items: Items) -> Items:
    """Returns items with `left` given, and all their numbers as floats that are 0 outside it."""
    facts = (*items.facts, *items.constants, *items.subsets)
    size = max(map(jnp.size, jax.tree.leaves((items.amounts, facts, items.left, items.mask))))
    facts = tuple(jnp.broadcast_to(fact, size) for fact in facts)
    left = jnp.ones(size, bool) if items.left is None else items.left
    left = left if items.mask is None else left & items.mask
    items = Items(items.amounts, facts, left, items.ordered, items.are_actions)
    return jax.tree.map(lambda x: jnp.where(left, jnp.float32(x), 0), items)


def _encode_positions(items: Items) -> list[jax.Array]:
    """For ordered items: each one's position from -1 to 1, and whether it is first or last."""
    if not items.ordered:
        return []
    rank, count = jnp.cumsum(items.left) - items.left, items.left.sum()
    position = 2 * rank / jnp.maximum(count - 1, 1) - 1
    return [jnp.stack([position, rank < 0.5, rank > count - 1.5], axis=1)]


def _sum_prices(values: Any, *per_item: jax.Array) -> jax.Array:
    """Returns `[B, A]` the sum of the items' prices for one of their amounts."""

    def compute_price(
        value: jax.Array, mean: jax.Array, slope: jax.Array, *rest: jax.Array
    ) -> jax.Array:
        return slope * (value - mean) + compute_hinge_penalty(value - mean, *rest)

    if isinstance(values, unrolling.Entries):
        return sum(
            compute_price(value, *(x[k] for x in per_item)) for k, value in enumerate(values)
        )  # type: ignore[return-value]
    return arrays.dot(compute_price(values, *per_item), jnp.ones(values.shape[-1]))
