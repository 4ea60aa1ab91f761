"""Learning while solving: self-play on the one instance, in a background thread.

Some episodes start after a random prefix of the incumbent. These subproblems vary the states that
the policy sees, and they give labels even while a narrow search from the root finds no solution.
"""

import dataclasses
import functools
import threading
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from plbs_jax import labels, losses, selfplay
from plbs_jax.backend import arrays, buckets, cache, numerics
from plbs_jax.backend.program import Program
from plbs_jax.domain import Domain
from plbs_jax.guide import Guide
from plbs_jax.problem import Demonstration, Instance, Problem
from plbs_jax.storage.policy import Policy

_HIDDEN_SIZE = 16
_LEARNING_RATE, _FINE_TUNING_RATE = 2.5e-3, 1e-3
_WARMUP_ITERATIONS = 20
_PREFIX_PROBABILITY = 0.25  # After an episode that found no solution, it is 1.
_POLL_SECONDS = 0.05


def get_initial_policy(domain: Domain, policy: Policy) -> Policy | None:
    """Returns the policy to train on an instance; `None` if the domain does not learn online.

    That is the user's trained policy or else, with no weights yet, the default network.
    """
    registry = domain.policies
    if registry.shipped or "dueling" not in registry.networks:
        return None
    if policy.metadata:
        return policy
    metadata = registry.describe(registry.networks[0], _HIDDEN_SIZE, ())
    return Policy(registry.make_guide(metadata), {}, metadata)


class _StepInputs(NamedTuple):
    demonstration: Demonstration
    seed: np.uint32
    learning_rate: np.float32


class Learner:
    """Compiles in the background, and trains a policy on one instance from `start` to `stop`.

    Attributes:
      policy: The latest weights; `None` until the first iteration has ended.
      incumbent: The actions from which prefixes are taken. The solver updates them.
      rate_factor: Scales the learning rate. The solver lowers it as the deadline approaches.
    """

    def __init__(
        self, problem: Problem, policy: Policy, instance: Instance, incumbent: np.ndarray, seed: int
    ) -> None:
        self.policy: Policy | None = None
        self.incumbent = incumbent
        self.rate_factor = 1.0
        self._problem = problem
        self._initial_policy = policy
        self._instance = jax.device_put(instance)
        self._prefix_size = buckets.round_up(len(incumbent) + 1)
        self._rng = np.random.default_rng(seed)
        self._error: Exception | None = None
        self._start, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        """Lets training begin as soon as its programs are compiled."""
        self._start.set()

    def stop(self) -> None:
        """Ends training after the current iteration, and raises any error of the thread."""
        self._stop.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            with numerics.use_default_numerics():
                self._train()
        except Exception as error:
            self._error = error

    def _train(self) -> None:
        policy, inputs = self._initial_policy, self._make_inputs(False, 0.0)
        programs = _compile(self._problem, policy.guide, arrays.layout(inputs))
        while not (self._start.is_set() and programs.init.done() and programs.step.done()):
            if self._stop.wait(_POLL_SECONDS):
                return
        (state,) = programs.init.result()([np.array([inputs.seed])], jax.tree.leaves(inputs))
        param_count, base_rate = programs.params_structure.num_leaves, _LEARNING_RATE
        if policy.params:
            state[:param_count] = (jnp.array(x[None]) for x in jax.tree.leaves(policy.params))
            base_rate = _FINE_TUNING_RATE
        iteration, found_solution = 0, True
        while not self._stop.is_set():
            iteration += 1
            rate = base_rate * min(iteration / _WARMUP_ITERATIONS, self.rate_factor)
            uses_prefix = not found_solution or self._rng.random() < _PREFIX_PROBABILITY
            inputs = self._make_inputs(uses_prefix, rate)
            state, (is_finite, feasibility) = programs.step.result()(state, jax.tree.leaves(inputs))
            if not is_finite.item():
                return
            found_solution = feasibility.item() > 0
            # The next step donates the buffers, so the snapshot is a copy.
            leaves = [np.array(leaf)[0] for leaf in state[:param_count]]
            self.policy = dataclasses.replace(
                policy, params=programs.params_structure.unflatten(leaves)
            )

    def _make_inputs(self, uses_prefix: bool, learning_rate: float) -> _StepInputs:
        actions = self.incumbent[: self._prefix_size]
        length = self._rng.integers(max(len(actions), 1)) if uses_prefix else 0
        prefix = np.full(self._prefix_size, -1, np.int32)
        prefix[:length] = actions[:length]
        seed = self._rng.integers(2**32, dtype=np.uint32)
        demonstration = Demonstration(self._instance, prefix)  # type: ignore[arg-type]
        return _StepInputs(demonstration, seed, np.float32(learning_rate))


class _Programs(NamedTuple):
    """The compiled training functions. The weights are the first leaves of their state."""

    init: Future
    step: Future
    params_structure: Any


@functools.lru_cache(16)
def _compile(problem: Problem, guide: Guide, layout: tuple) -> _Programs:
    """Starts compiling for an `arrays.layout` of `_StepInputs`, or loads without tracing."""
    structure, leaves = layout
    inputs = structure.unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in leaves)
    seeds = jax.ShapeDtypeStruct((1,), np.uint32)
    key = problem, guide, str(layout)

    def init_state(seed: jax.Array, inputs: _StepInputs) -> tuple[selfplay.State]:
        return (selfplay.init(_make_config(problem, guide, inputs), jax.random.key(seed)),)

    def run_step(state: selfplay.State, inputs: _StepInputs) -> tuple:
        config = _make_config(problem, guide, inputs)
        state, metrics = selfplay.step(config, state, jax.random.key(inputs.seed))
        return state, (metrics["finite"], metrics["feasibility"])

    init = Program(init_state, lambda: ((seeds,), (inputs,)), ("init", key), 1)
    step = Program(run_step, lambda: (init.outputs, (inputs,)), ("step", key), 1, donated=(0,))
    futures = init.compiling, step.compiling
    if not (placeholders := cache.read_trace_record(("params", key))):
        placeholders = jax.tree.map(lambda _: 0, init.outputs[0].params)
        cache.write_trace_record(("params", key), placeholders)
    return _Programs(*futures, jax.tree.structure(placeholders))


def _make_config(problem: Problem, guide: Guide, inputs: _StepInputs) -> selfplay.Config:
    adam = optax.adam(lambda count: inputs.learning_rate)
    return selfplay.Config(
        problem,
        guide,
        generators=(lambda key: inputs.demonstration,),
        labeller=labels.BestSuffix(),
        loss=losses.log_loss_neighbors,
        # One vector compiles far faster than the many layers.
        optimizer=optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), adam)),
        beam_width=32,
        instances_per_iteration=1,
        buffer_size=1024,
        batch_size=16,
        batch_instances=1,
    )
