"""The multidimensional knapsack: pack the most value within several capacities at once."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax.domain import Domain
from plbs_jax.prices import Items
from plbs_jax.problem import Moves, Problem


@dataclasses.dataclass(frozen=True)
class Packing(Problem):
    """Goes through the goods, the most value per load first. Action 1 takes one, 0 leaves it."""

    def prepare(self, instance):
        capacity, weights, values = instance
        load = (weights / capacity).sum(axis=1)  # A good's share of each capacity, summed.
        order = jnp.argsort(-values / load)
        totals = (jnp.pad(jnp.cumsum(x[order], axis=0), (1, 0)) for x in (load, values))
        return capacity, weights[order], values[order], *totals, order

    def root(self, space):
        return {"next": jnp.int32(0), "room": space[0]}

    def moves(self, space, node):
        _, weights, values, *_ = space
        more, fits = node["next"] < values.size, (weights[node["next"]] <= node["room"]).all()
        return Moves(jnp.array([more, more & fits]), jnp.array([0, values[node["next"]]]))

    def extend(self, space, node, action):
        return {"next": node["next"] + 1, "room": node["room"] - action * space[1][node["next"]]}

    def max_depth(self, space):
        return space[2].size


class Resources(Domain):
    name, problem, size = "resources", Packing(), (100, 10)

    def draw(self, key, size):
        """As Chu and Beasley (1998) draw them: a good's value follows its weights."""
        first, second = jax.random.split(key)
        weights = jax.random.randint(first, size, 1, 1001)
        values = weights.sum(axis=1) // size[1] + jax.random.randint(second, size[:1], 0, 500)
        return weights.sum(axis=0) // 2, weights, values

    def heuristic(self, space, node, g):
        """Dantzig's bound, for one capacity that is the sum of all (the surrogate relaxation)."""
        capacity, _, _, loads, values, _ = space
        room = (node["room"] / capacity).sum()
        return g + jnp.interp(loads[node["next"]] + room, loads, values) - values[node["next"]]

    def items(self, space, node):
        _, weights, values, *_ = space
        left, unit = jnp.arange(values.size) >= node["next"], weights.mean()
        room = node["room"] / unit
        return {
            "capacities": Items(amounts=(room, room - room.mean())),
            "goods": Items(facts=(values / values.mean(),), left=left, ordered=True),
        }

    def links(self, space):
        return {("goods", "capacities"): space[1]}

    def read(self, path):
        """A file has a line of capacities, then a line for each good: its weights and its value."""
        with open(path, encoding="utf-8-sig") as file:
            capacity, goods = (
                np.loadtxt(file, int, max_rows=1, ndmin=1),
                np.loadtxt(file, int, ndmin=2),
            )
        return capacity, goods[:, :-1], goods[:, -1]

    def decode(self, instance, actions):
        order = self.problem.prepare(jax.tree.map(jnp.asarray, instance))[-1]
        return sorted(np.asarray(order)[actions == 1].tolist())

    def objective(self, instance, goods):
        capacity, weights, values = instance
        if len(set(goods)) < len(goods) or (weights[goods].sum(axis=0) > capacity).any():
            raise ValueError("the goods do not fit")
        return values[goods].sum()
