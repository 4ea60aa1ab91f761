"""Networks that score a level from per-node features, and the guides that run them.

A user's network is any Flax module called as `network(features, valid)`, with `[V, F]` features
and a `[V]` mask, that returns `[V]` scores.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from plbs_jax.backend import arrays, devices
from plbs_jax.backend.top_k import select_top_k
from plbs_jax.guide import Guide, Level, Params, Tables
from plbs_jax.problem import Space

# GPUs and TPUs would otherwise round away the small differences between the nodes of a level.
Dense = functools.partial(nn.Dense, precision="highest")
ZeroDense = functools.partial(Dense, kernel_init=nn.initializers.zeros)
# In units of the typical gap to the best hand-made score.
_OUTLIER_GAP, _MAX_LINEAR_GAP = 1000, 20


class ColumnDense(nn.Module):
    """`Dense` for `[F, V]` inputs with a column per node, on which a CPU is twice as fast."""

    output_size: int
    kernel_init: nn.initializers.Initializer = nn.linear.default_kernel_init

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (len(inputs), self.output_size))
        bias = self.param("bias", nn.initializers.zeros, (self.output_size,))
        return arrays.dot(kernel.T, inputs) + bias[:, None]


class PolicyNetwork(nn.Module):
    """The paper's four layers: embed each node, average over the level, combine, and score.

    The last starts with weights of `start_variance / hidden_size`, so by default at zero. As a
    residual it then changes nothing.
    """

    hidden_size: int = 20
    start_variance: float = 0.0

    @nn.compact
    def __call__(self, features: jax.Array, valid: jax.Array) -> jax.Array:
        weights = valid / jnp.maximum(arrays.count(valid), 1)

        def embed(node_inputs: jax.Array, level_inputs: jax.Array, index: int) -> jax.Array:
            # The explicit names are keys in stored policies.
            by_node = ColumnDense(self.hidden_size, name=f"Dense_{index}")(node_inputs)
            by_level = Dense(self.hidden_size, name=f"Dense_{index + 1}")(level_inputs)
            return nn.relu(by_node + by_level[:, None])

        # The nodes of a level are similar, so the input is each node's offset from their mean.
        columns = jnp.where(valid, features.T, 0)
        mean = arrays.dot(columns, weights)
        offset = jnp.where(valid, columns - mean[:, None], 0)
        variance = arrays.dot(jnp.square(offset), weights).mean()

        embedded = embed(offset * jax.lax.rsqrt(variance + 1e-12), mean, 0)
        combined = embed(embedded, arrays.dot(embedded, weights), 2)
        initializer = nn.initializers.variance_scaling(self.start_variance, "fan_in", "normal")
        return ColumnDense(1, initializer, name="Dense_4")(combined)[0]


class ValueNetwork(nn.Module):
    """The MLP of the LBS baseline: each node's value to go, in units of `scale`."""

    hidden_size: int = 20
    scale: float = 1.0

    @nn.compact
    def __call__(self, features: jax.Array, valid: jax.Array) -> jax.Array:
        hidden = nn.relu(Dense(self.hidden_size)(features))
        hidden = nn.relu(Dense(self.hidden_size)(hidden))
        return self.scale * ZeroDense(1)(hidden)[:, 0]


class LinearHead(nn.Module):
    """A weighted sum of the hand-made guide and the user's features, with weights per level.

        score = 4 · exp(a) · z + Σ_f (b_f / std_f + 2 · c_f / rms of the stds) · (f − mean_f)

    `z` is the standardised guide. `a`, `b` and `c` start at 0, and depend on `context` and on the
    features' means and standard deviations. `b` is independent of a feature's unit, and `c`
    preserves the relative units of features that belong in one sum.
    """

    @nn.compact
    def __call__(
        self, guide: jax.Array, features: jax.Array, valid: jax.Array, context: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns `[V]` scores, and the `[V, F]` features in units of their standard deviations."""
        z, inlier_mask = _standardise_guide(guide, valid)
        # Measured from a valid node, a feature that is equal for all nodes is exactly 0.
        origin = features[jnp.argmax(inlier_mask)]
        # Fused with the computation of these two, the subtraction would not be vectorised.
        origin, valid = devices.stop_fusion((origin, valid))
        offset = jnp.where(valid, features.T - origin[:, None], 0)
        weights = inlier_mask / jnp.maximum(arrays.count(inlier_mask), 1)
        mean = arrays.dot(offset, weights)
        std = jnp.sqrt(nn.relu(arrays.dot(jnp.square(offset), weights) - jnp.square(mean)))
        inverse_std = jnp.where(std > 0, 1 / (std + 1e-30), 0)
        relative_std = std / (jnp.sqrt(jnp.square(std).sum() / max(std.size, 1)) + 1e-30)

        inputs = jnp.concatenate([context, jnp.arcsinh(origin + mean), relative_std])
        outputs = ZeroDense(1 + 2 * std.size)(nn.tanh(Dense(16)(inputs)))
        a, b, c = jnp.split(outputs, [1, 1 + std.size])
        score = 4 * jnp.exp(a) * z + arrays.dot((b + 2 * c * relative_std) * inverse_std, offset)
        return score, offset.T * inverse_std


def _standardise_guide(guide: jax.Array, valid: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns `−gap / mean gap`, for each node's gap to the best score, and a mask of the inliers.

    Outliers are excluded from the mean and compressed logarithmically, so that a large penalty does
    not flatten the other scores. The order of the nodes is preserved.
    """
    guide = jnp.where(valid & (guide > -1e30), jnp.minimum(guide, 1e30), -1e30)
    gap = guide.max() - guide
    has_gap = valid & (gap > 0)
    # The mean of 1 / √gap is insensitive to the largest gaps.
    mean_inverse_root = arrays.masked_mean(jax.lax.rsqrt(jnp.where(has_gap, gap, 1)), has_gap)
    inlier_mask = valid & (gap * jnp.square(mean_inverse_root) < _OUTLIER_GAP)
    mean_gap = arrays.masked_mean(jnp.where(inlier_mask, gap, 0), inlier_mask & has_gap)
    gap /= mean_gap + 1e-30 + ~has_gap.any()
    compressed = _MAX_LINEAR_GAP + jnp.log(jnp.clip(gap, _MAX_LINEAR_GAP, 1e30) / _MAX_LINEAR_GAP)
    return -jnp.where(gap < _MAX_LINEAR_GAP, gap, compressed), inlier_mask


def compute_cutoff_margin(guide: jax.Array, valid: jax.Array, beam_width: int) -> jax.Array:
    """Returns the mean of `−z` over the best `2 β` nodes below the top score; 1 if there are none.

    Those nodes compete for the beam. The more actions there are, the smaller this margin is.
    """
    z, inlier_mask = _standardise_guide(guide, valid)
    shortlist = select_top_k(z, inlier_mask & (z < 0), min(2 * beam_width, z.size))
    margin = arrays.masked_mean(-arrays.take(z, jnp.maximum(shortlist, 0)), shortlist >= 0)
    return jnp.where(margin > 0, jnp.maximum(margin, 0.01), 1)  # A smaller one may be rounding.


class ResidualScorer(nn.Module):
    """Starts as a hand-made guide, and learns a residual from the features of the nodes.

    `LinearHead` scores every node. The paper's network, which is far more expensive, adjusts only
    the best `4 β`, since the others will not enter the beam.
    """

    hidden_size: int

    @nn.compact
    def __call__(self, level: Level, guide: jax.Array, features: jax.Array) -> jax.Array:
        valid = level.valid.ravel()
        scores, standardised = LinearHead(name="KnownTerms_0")(guide, features, valid, jnp.zeros(0))
        shortlist_size = min(4 * len(level.g), valid.size)
        shortlist = select_top_k(jax.lax.stop_gradient(scores), valid, shortlist_size)
        child, mask = jnp.maximum(shortlist, 0), shortlist >= 0
        # The network centres its inputs, and so sees their mean apart from how the nodes differ.
        inputs = jnp.clip(arrays.take(standardised, child), -10, 10)
        mean_features = arrays.masked_mean(arrays.take(features, child), mask)
        inputs += jnp.arcsinh(mean_features) - arrays.masked_mean(inputs, mask)
        z, _ = _standardise_guide(arrays.take(guide, child), mask)
        inputs = jnp.column_stack([inputs, jnp.maximum(z, -5)])
        residual = PolicyNetwork(self.hidden_size)(inputs, mask)
        residual = jnp.where(mask, residual - arrays.masked_mean(residual, mask), 0)
        return scores.at[child].add(residual).reshape(level.g.shape)


@dataclasses.dataclass(frozen=True)
class FlatScores:
    """Returns the `[B * A]` scores of a guide that has no weights."""

    guide: Guide

    def __call__(self, space: Space, level: Level) -> jax.Array:
        return self.guide.score({}, self.guide.prepare({}, space), level).ravel()


@dataclasses.dataclass(frozen=True)
class ResidualGuide(Guide):
    """Runs `ResidualScorer` on the `[B * A]` scores of a heuristic and `[B * A, F]` features."""

    heuristic: Callable[[Space, Level], jax.Array]
    features: Callable[[Space, Level], jax.Array]
    network: nn.Module

    def init(self, key: jax.Array, space: Space, level: Level) -> Params:
        return self.network.init(
            key, level, self.heuristic(space, level), self.features(space, level)
        )

    def score(self, params: Params, tables: Space, level: Level) -> jax.Array:
        inputs = self.heuristic(tables, level), self.features(tables, level)
        return self.network.apply(params, level, *inputs)  # type: ignore[return-value]


class Head(nn.Module):
    """A small MLP of scalar features, which broadcast; the outputs lie along the leading axis.

    They are bounded, so that they stay small on sizes far from those seen in training. With a
    `hidden_size` of 0 there are no weights, and the outputs are 0.
    """

    hidden_size: int
    num_outputs: int

    @nn.compact
    def __call__(self, *features: jax.Array) -> jax.Array:
        shape = jnp.broadcast_shapes(*map(jnp.shape, features))
        if not self.hidden_size:
            return jnp.zeros((self.num_outputs, *shape))
        x = arrays.stack_rows([jnp.broadcast_to(feature, shape).ravel() for feature in features])
        # The explicit names are keys in stored policies.
        for name in "Dense_0", "Dense_1":
            x = nn.tanh(ColumnDense(self.hidden_size, name=name)(x))
        initializer = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        return ColumnDense(self.num_outputs, initializer, name="Dense_2")(x).reshape(-1, *shape)


@dataclasses.dataclass(frozen=True)
class NetworkGuide(Guide):
    """Scores a level by a network on the features of its nodes.

    Attributes:
      features: Gives the `[B * A, F]` features of a level's children.
      network: The Flax module.
      adds_g: Whether the network gives a value to go `h`, so that the score is `g + h`.
    """

    features: Callable[[Space, Level], jax.Array]
    network: nn.Module
    adds_g: bool = False

    def init(self, key: jax.Array, space: Space, level: Level) -> Params:
        return self.network.init(key, self.features(space, level), level.valid.ravel())

    def score(self, params: Params, tables: Space, level: Level) -> jax.Array:
        scores = self.network.apply(params, self.features(tables, level), level.valid.ravel())
        return jnp.reshape(scores, level.g.shape) + (level.g if self.adds_g else 0)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class TableGuide(Guide):
    """Runs a Flax module that has the methods `prepare(space)` and `score(tables, level)`."""

    materializes_children: ClassVar[bool] = False
    network: nn.Module
    is_pointwise: bool = False

    def init(self, key: jax.Array, space: Space, level: Level) -> Params:
        return self.network.init(key, method=lambda net: net.score(net.prepare(space), level))

    def prepare(self, params: Params, space: Space) -> Tables:
        return self.network.apply(params, space, method="prepare")

    def score(self, params: Params, tables: Tables, level: Level) -> jax.Array:
        return self.network.apply(params, tables, level, method="score")  # type: ignore[return-value]
