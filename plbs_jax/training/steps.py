"""The compiled programs of training. Each serves a shard of a sweep's runs, along a leading axis.

An accelerator takes all runs as one shard. A CPU takes one run per device, since a loop over
several within a program would copy each replay buffer in every iteration.

Hyperparameters, weights and the user's instances are arguments, so that a cached program contains
none of them and serves every run of the same shapes.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

from plbs_jax import InputError, exploration, parallel, search, selfplay
from plbs_jax.backend import arrays, batches, buckets, cache, devices, resources
from plbs_jax.guide import Guide, Params
from plbs_jax.problem import Instance
from plbs_jax.training.settings import Settings
from plbs_jax.training.task import Task, is_perceptron_last, parse_loss

_FINAL_LEARNING_RATE_FRACTION = 0.02
_CHECKPOINT_COPIES = 2  # Of the state, in host memory while a checkpoint is written.

type States = list[selfplay.State]  # One for each shard.


class _Hyperparameters(NamedTuple):
    """The sweepable settings of a run."""

    seed: Any
    learning_rate: Any
    loss_index: Any
    margin: Any


class _Inputs(NamedTuple):
    """The arguments that are the same in every iteration."""

    hyperparameters: _Hyperparameters
    training_batches: tuple[Instance, ...]


class Steps:
    """Initializes, steps and validates runs. It shards the runs or, of one run, the instances."""

    def __init__(
        self, task: Task, runs: Sequence[Settings], optimizer: optax.GradientTransformation | None
    ) -> None:
        self._task = task
        self._run_count = len(runs)
        self._optimizer = optimizer
        instance_count = max(task.settings.instances_per_iteration, task.settings.batch_instances)
        self._mesh = batches.make_mesh(len(runs) if len(runs) > 1 else instance_count)
        self._replicated = self._mesh and NamedSharding(self._mesh, PartitionSpec())
        self._validation_programs: dict[tuple, Future] = {}
        self._losses: list[Any] = list(dict.fromkeys(run.loss for run in runs))
        shard_size = len(runs)
        if devices.is_cpu():
            shard_size = min(shard_size, self._mesh.size if self._mesh else 1)
        # The last shard is padded with the first runs.
        run_indices = np.arange(buckets.round_up_to_multiple(len(runs), shard_size)) % len(runs)
        self._shards = run_indices.reshape(-1, shard_size)
        training_batches = self._put_on_devices(task.data.training_batches)
        hyperparameters = arrays.stack(list(map(self._get_hyperparameters, runs)))
        self._inputs = [_Inputs(x, training_batches) for x in self.split(hyperparameters)]
        self._init = self._jit(functools.partial(self._map_runs, self._init_run))
        self._shard_shapes = self._init.eval_shape(self._inputs[0])
        self.state_shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((len(runs), *x.shape[1:]), x.dtype), self._shard_shapes
        )

    def start_compiling(self) -> None:
        """Compiles the step in the background, unless the replay buffers alone exceed memory."""
        copy_count = self._replica_count + _CHECKPOINT_COPIES
        required_bytes = copy_count * arrays.num_bytes(self.state_shapes)
        available_bytes = resources.get_available_memory()
        if required_bytes > available_bytes:
            size = int(0.5 * self._task.settings.buffer_size * available_bytes / required_bytes)
            advice = f"`buffer_size={size}` would fit" if size else "use smaller instances"
            raise _make_memory_error(required_bytes, available_bytes, advice)
        states = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._replicated),
            self._shard_shapes,
        )
        step = self._jit(self._step_runs, donate_argnums=0)
        self._step_program = self._compile(
            step, states, self._inputs[0], np.int32(0), np.float32(0)
        )

    def get_required_bytes(self) -> int:
        """Returns the memory of the compiled step, from the compiler's figure for one device."""
        temporary_bytes = self._step_program.result().memory_analysis().temp_size_in_bytes
        state_bytes = arrays.num_bytes(self.state_shapes)
        device_bytes = self._replica_count * (temporary_bytes + state_bytes)
        return device_bytes + _CHECKPOINT_COPIES * state_bytes

    def check_memory(self) -> None:
        """Waits for the compiled step, and raises `InputError` if it exceeds the free memory."""
        required_bytes = self.get_required_bytes()
        available_bytes = resources.get_available_memory()
        if required_bytes > available_bytes:
            advice = "lower `beam_width`, `instances_per_iteration` or `batch_size`"
            raise _make_memory_error(required_bytes, available_bytes, advice)

    def init_states(self) -> States:
        """Returns the initial state of each run."""
        states = list(map(self._compile(self._init, self._inputs[0]).result(), self._inputs))
        if self._task.initial_params is None:
            return states
        params = self.split(arrays.stack([self._task.initial_params] * self._run_count))
        return [dataclasses.replace(x, params=p) for x, p in zip(states, params, strict=True)]

    def run_step(self, states: States, iteration: int, time_fraction: float) -> tuple[States, dict]:
        """Runs one iteration. `time_fraction` decays the rate if `decay_iterations` is unset."""
        program = self._step_program.result()
        outputs = [
            program(state, inputs, np.int32(iteration), np.float32(time_fraction))
            for state, inputs in zip(states, self._inputs, strict=True)
        ]
        return [state for state, _ in outputs], self.join([metrics for _, metrics in outputs])

    def split[Tree](self, tree: Tree) -> list[Tree]:
        """Puts host arrays, whose leading axis is that of the runs, on the devices by shard."""
        return [
            self._put_on_devices(jax.tree.map(operator.itemgetter(shard), tree))
            for shard in self._shards
        ]

    def join[Tree](self, shards: list[Tree]) -> Tree:
        """Inverts `split`."""
        return jax.tree.map(lambda *xs: np.concatenate(xs)[: self._run_count], *shards)

    def _put_on_devices[Tree](self, tree: Tree) -> Tree:
        """Replicates host arrays on the devices."""
        if self._replicated is None:
            return jax.device_put(tree)
        replicate = functools.partial(jax.make_array_from_process_local_data, self._replicated)
        return jax.tree.map(lambda x: replicate(np.asarray(x), x.shape), tree)

    def search_batches(
        self, guide: Guide, params: Params, instance_batches: Sequence[Instance]
    ) -> list[np.ndarray]:
        """Returns `[runs, instances]` values for each batch. A guide without weights is one run."""
        keys = [(guide, arrays.layout(batch)) for batch in instance_batches]
        for key, batch in zip(keys, instance_batches, strict=True):
            if key not in self._validation_programs:
                search_batch = self._jit(functools.partial(self._search_batch, guide))
                self._validation_programs[key] = self._compile(search_batch, params, batch)
        values = [
            self._validation_programs[key].result()(params, batch)
            for key, batch in zip(keys, instance_batches, strict=True)
        ]
        return list(map(np.asarray, values))

    @property
    def _replica_count(self) -> int:
        """How many devices share the memory that `resources.get_available_memory` reports."""
        return len(self._mesh.local_devices) if self._mesh and devices.is_cpu() else 1

    def _jit(self, function: Callable, **options: Any) -> Any:
        return parallel.jit(function, out_shardings=self._replicated, **options)

    def _compile(self, jitted: Any, *args: Any) -> Future:
        lowered = jitted.lower(*args)
        key = cache.compute_program_key(lowered, self._mesh)
        return cache.compile_async(lowered, self._mesh, key)

    def _get_hyperparameters(self, run: Settings) -> _Hyperparameters:
        return _Hyperparameters(
            seed=np.int32(run.seed),
            learning_rate=np.float32(run.learning_rate),
            loss_index=np.int32(self._losses.index(run.loss)),
            margin=np.float32(run.margin or 0),
        )

    def _map_runs(
        self,
        function: Callable,
        inputs: _Inputs,
        states: Any = None,
        iteration: Any = 1,
        time_fraction: Any = 0.0,
    ) -> Any:
        """Calls `function(config, key, state)` for each run."""
        is_sweep = self._run_count > 1
        generators = self._task.data.bind_generators(inputs.training_batches)

        def call_function(run: tuple[_Hyperparameters, selfplay.State | None]) -> Any:
            hyperparameters, state = run
            loss = functools.partial(self._compute_loss, hyperparameters, iteration)
            optimizer = self._make_optimizer(hyperparameters.learning_rate, time_fraction)
            config = self._task.make_config(generators, loss, optimizer)
            config = dataclasses.replace(config, mesh=None if is_sweep else self._mesh)
            return function(config, jax.random.key(hyperparameters.seed), state)

        runs = inputs.hyperparameters, states
        return batches.map_batch(call_function, runs, self._mesh if is_sweep else None)

    def _compute_loss(
        self,
        hyperparameters: _Hyperparameters,
        iteration: jax.Array,
        scores: Any,
        targets: Any,
        **options: Any,
    ) -> jax.Array:
        settings = self._task.settings

        def make_branch(name: str | Callable) -> Callable:
            loss = parse_loss(name, hyperparameters.margin, bool(settings.scale_free))
            if settings.exploration_iterations and is_perceptron_last(name):
                progress = (iteration - 1) / settings.exploration_iterations
                loss = exploration.add_warmup(loss, progress)
            return functools.partial(loss, **options)

        branches = list(map(make_branch, self._losses))
        return jax.lax.switch(hyperparameters.loss_index, branches, scores, targets)

    def _make_optimizer(
        self, learning_rate: jax.Array, time_fraction: jax.Array
    ) -> optax.GradientTransformation:
        settings = self._task.settings
        decay = optax.cosine_decay_schedule(1.0, 1, alpha=_FINAL_LEARNING_RATE_FRACTION)
        decay_steps = (settings.decay_iterations or 0) * settings.gradient_steps
        make_adam: Callable[..., optax.GradientTransformation] = optax.adam
        if settings.weight_decay:
            make_adam = functools.partial(optax.adamw, weight_decay=settings.weight_decay)
        optimizer = self._optimizer or make_adam(
            lambda step: learning_rate * decay(step / decay_steps if decay_steps else time_fraction)
        )
        if settings.max_gradient_norm:
            clipping = optax.clip_by_global_norm(settings.max_gradient_norm)
            optimizer = optax.chain(clipping, optimizer)
        if settings.network == "dueling" and self._optimizer is None:
            return optax.flatten(optimizer)  # One vector compiles far faster than its many layers.
        return optimizer

    def _init_run(self, config: selfplay.Config, key: jax.Array, _: None) -> selfplay.State:
        return selfplay.init(config, jax.random.fold_in(key, 0))

    def _step_runs(
        self,
        states: selfplay.State,
        inputs: _Inputs,
        iteration: jax.Array,
        time_fraction: jax.Array,
    ) -> tuple[selfplay.State, dict]:
        def step_run(config: selfplay.Config, key: jax.Array, state: selfplay.State) -> tuple:
            return selfplay.step(config, state, jax.random.fold_in(key, iteration))

        return self._map_runs(step_run, inputs, states, iteration, time_fraction)

    def _search_batch(self, guide: Guide, params: Params, batch: Instance) -> jax.Array:
        problem = self._task.domain.problem
        beam_width = self._task.settings.beam_width
        assert beam_width

        def search_with(run_params: Params) -> jax.Array:
            return batches.map_batch(
                lambda item: search.beam_search(problem, guide, run_params, item, beam_width).value,
                batch,
                self._mesh,
            )

        if not jax.tree.leaves(params):
            return search_with(params)[None]
        return jax.lax.map(search_with, params)


def _make_memory_error(required_bytes: int, available_bytes: int, advice: str) -> InputError:
    shortage = resources.format_memory_error(required_bytes, available_bytes)
    return InputError(f"this run {shortage}; {advice}")
