"""Sequential ordering: the cheapest path through all stops, some of which must precede others."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from plbs_jax.domain import Domain
from plbs_jax.prices import Items
from plbs_jax.problem import Moves, Problem


@dataclasses.dataclass(frozen=True)
class Routing(Problem):
    """An instance is the costs, and `before[i, j]` whether i precedes j. Paths start at stop 0."""

    def prepare(self, instance):
        costs, before = instance
        others = jnp.where(jnp.eye(len(costs), dtype=bool), costs.max(), costs)
        return costs, before, others.min(axis=0)

    def root(self, space):
        return {"left": jnp.arange(len(space[0])) > 0, "last": jnp.int32(0)}

    def moves(self, space, node):
        costs, before, _ = space
        waiting = jnp.float32(node["left"]) @ jnp.float32(before) > 0
        return Moves(node["left"] & ~waiting, -costs[node["last"]])

    def extend(self, space, node, stop):
        return {"left": node["left"] & (jnp.arange(len(space[0])) != stop), "last": stop}

    def max_depth(self, space):
        return len(space[0])


class Ordering(Domain):
    name, problem, size, minimises = "ordering", Routing(), (40,), True

    def draw(self, key, size):
        """Random costs, and about one rule for each stop."""
        first, second = jax.random.split(key)
        rules = jax.random.bernoulli(second, 2 / size[0], size * 2)
        return jax.random.randint(first, size * 2, 1, 1000), jnp.triu(rules, 1)

    def heuristic(self, space, node, g):
        """The classic bound: each stop that is left costs at least its cheapest way in."""
        return g - jnp.where(node["left"], space[2], 0).sum()

    def items(self, space, node):
        return {
            "stops": Items(facts=(space[2] / space[2].mean(),), left=node["left"], are_actions=True)
        }

    def links(self, space):
        costs, before, cheapest = space
        near = jnp.exp(-costs / (2 * cheapest.mean())) * ~jnp.eye(len(costs), dtype=bool)
        return {("stops", "stops"): jnp.stack([near, before], axis=-1)}

    def read(self, path):
        """A file is a matrix of costs. As in TSPLIB, -1 in row i and column j puts j before i."""
        matrix = np.loadtxt(path, int, ndmin=2, encoding="utf-8-sig")
        return np.maximum(matrix, 0), (matrix < 0).T

    def objective(self, instance, stops):
        (costs, before), path = instance, [0, *stops]
        if sorted(path) != list(range(len(costs))) or np.tril(before[path][:, path]).any():
            raise ValueError("the path must visit each stop once, and keep the rules")
        return costs[path[:-1], path[1:]].sum()
