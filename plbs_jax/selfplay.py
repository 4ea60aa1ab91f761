"""The training loop of P-LBS, as one pure step: `(state, key) -> (state, metrics)`."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import lax, random
from jax.sharding import Mesh

from plbs_jax import exploration, labels, losses, replay, search
from plbs_jax.backend import batches, numerics
from plbs_jax.guide import Guide, Params
from plbs_jax.problem import Demonstration, Generator, Instance, Problem


@dataclasses.dataclass(frozen=True)
class Config:
    """The settings of a run.

    Attributes:
      problem: The state space.
      guide: The network to train.
      generators: One instance generator for each padded shape. Each has its own replay buffer, and
        the counts below are per generator. For a `Teacher` they may return a `Demonstration`.
      labeller: Computes the targets of levels.
      loss: Any function with the signature of those in `losses`.
      optimizer: Any Optax optimiser.
      beam_width: The width of the self-play search (β).
      instances_per_iteration: The number of episodes in an iteration.
      levels_per_instance: The number of labelled levels of each search (α).
      buffer_size: The capacity of the replay buffer, in levels.
      gradient_steps: The number of optimiser steps in an iteration.
      batch_size: The number of levels in an optimiser step.
      batch_instances: The number of instances that those levels are sampled from.
      mesh: The devices to shard the instances over. Results do not depend on it.
      exploration_iterations: The length of the schedule in `exploration`; 0 disables it. A network
        that starts with random scores needs about 150.
    """

    problem: Problem
    guide: Guide
    generators: tuple[Generator, ...]
    labeller: labels.Labeller | labels.Teacher = dataclasses.field(default_factory=labels.BestPath)
    loss: losses.Loss = losses.log_loss_beam  # type: ignore[has-type]
    optimizer: optax.GradientTransformation = dataclasses.field(
        default_factory=lambda: optax.adam(1e-3)
    )
    beam_width: int = 50
    instances_per_iteration: int = 2
    levels_per_instance: int = 32
    buffer_size: int = 2048
    gradient_steps: int = 1
    batch_size: int = 32
    batch_instances: int = 2
    mesh: Mesh | None = None
    exploration_iterations: int = 0


@struct.dataclass
class State:
    """The training state between two iterations."""

    params: Params
    optimizer: optax.OptState
    buffers: tuple[replay.Buffer, ...]


@numerics.use_default_numerics()
def init(config: Config, key: jax.Array) -> State:
    """Returns random weights and empty buffers. Consumes `key`."""
    instance, _ = _draw_instance(config.generators[0], key)
    params = search.init_params(config.problem, config.guide, key, instance)
    capacity = max(config.buffer_size // config.levels_per_instance, config.instances_per_iteration)
    buffers = tuple(
        replay.init(
            jax.eval_shape(functools.partial(run_episode, config, generator), params, key)[0],
            capacity,
        )
        for generator in config.generators
    )
    return State(params, config.optimizer.init(params), buffers)


@numerics.use_default_numerics()
def step(config: Config, state: State, key: jax.Array) -> tuple[State, dict[str, jax.Array]]:
    """Runs episodes on new instances, stores their labelled levels, and learns. Consumes `key`.

    The metrics are the mean `loss`; the `feasibility`, or fraction of the searches that found a
    solution; the mean `value` of those solutions, NaN if there are none; and whether the loss and
    the new weights are all `finite`.
    """
    episode_key, update_key = random.split(key)
    episode_keys = random.split(
        episode_key, (len(config.generators), config.instances_per_iteration)
    )
    iteration = state.buffers[0].insert_count // config.instances_per_iteration
    buffers, values = [], []
    for generator, buffer, keys in zip(config.generators, state.buffers, episode_keys, strict=True):
        run = functools.partial(run_episode, config, generator, state.params, iteration=iteration)
        entries, episode_values = batches.map_batch(run, keys, config.mesh)
        buffers.append(replay.add(buffer, entries))
        values.append(episode_values)

    (params, optimizer), loss = lax.scan(
        functools.partial(_update_params, config, buffers),
        (state.params, state.optimizer),
        random.split(update_key, config.gradient_steps),
    )
    finite = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves((loss, params))]).all()
    all_values = jnp.array(values, jnp.float32)
    is_solved = all_values > -jnp.inf
    metrics = {
        "loss": loss.mean(),
        "value": all_values.mean(where=is_solved),
        "feasibility": is_solved.mean(),
        "finite": finite,
    }
    return State(params, optimizer, tuple(buffers)), metrics


def run_episode(
    config: Config,
    generator: Generator,
    params: Params,
    key: jax.Array,
    iteration: jax.Array | int = 0,
) -> tuple[replay.Entry, jax.Array]:
    """Draws an instance, searches it and labels some levels. Consumes `key`.

    `iteration` is the position in the exploration schedule. The second result is the value of the
    best solution found, or -inf if there is none.
    """
    instance_key, label_key = random.split(key)
    instance, solution = _draw_instance(generator, instance_key)
    context = search.prepare(config.problem, config.guide, params, instance)
    labeller = config.labeller
    tail_bias = jnp.float32(0)
    if config.exploration_iterations:
        label_key, noise_key, sample_key = random.split(label_key, 3)
        progress = iteration / config.exploration_iterations
        inverse_temperature = exploration.compute_inverse_temperature(progress)
        context = exploration.add_exploration(context, inverse_temperature, noise_key)
        labeller = exploration.postpone_bootstrapping(labeller, progress)
        tail_bias = exploration.compute_tail_bias(progress)
    examples, value = labeller.collect(
        context,
        config.beam_width,
        config.levels_per_instance,
        label_key,
        *solution,
        tail_bias=tail_bias,
    )
    if config.exploration_iterations:
        examples = exploration.subsample_labels(sample_key, examples, config.beam_width, progress)
    return replay.Entry(instance, examples), value


def entry_loss(config: Config, params: Params, entry: replay.Entry) -> jax.Array:
    """Returns the mean loss of the levels of one instance."""
    context = search.prepare(config.problem, config.guide, params, entry.instance)
    examples = entry.examples
    scores, targets, where = (
        x.reshape(len(x), -1)
        for x in (jax.vmap(context.score)(examples.levels), examples.targets, examples.label_mask)
    )
    return config.loss(scores, targets, beam_width=config.beam_width, where=where)


def _draw_instance(generator: Generator, key: jax.Array) -> tuple[Instance, tuple[jax.Array, ...]]:
    """Returns an instance, and a tuple that holds the actions of its demonstration, if any."""
    drawn = generator(key)
    return (drawn.instance, (drawn.actions,)) if isinstance(drawn, Demonstration) else (drawn, ())


def _update_params(
    config: Config,
    buffers: list[replay.Buffer],
    carry: tuple[Params, optax.OptState],
    key: jax.Array,
) -> tuple[tuple[Params, optax.OptState], jax.Array]:
    """Takes one optimiser step on levels drawn from every buffer."""
    params, optimizer = carry

    def compute_gradient(buffer: replay.Buffer, key: jax.Array) -> tuple[jax.Array, Params]:
        entry = replay.sample(buffer, key, config.batch_size // config.batch_instances)
        return jax.value_and_grad(entry_loss, argnums=1)(config, params, entry)

    keys = random.split(key, (len(buffers), config.batch_instances))
    per_instance = [
        batches.map_batch(functools.partial(compute_gradient, buffer), buffer_keys, config.mesh)
        for buffer, buffer_keys in zip(buffers, keys, strict=True)
    ]
    loss, gradients = jax.tree.map(lambda *xs: jnp.concatenate(xs).mean(axis=0), *per_instance)
    updates, optimizer = config.optimizer.update(gradients, optimizer, params)
    return (optax.apply_updates(params, updates), optimizer), loss
