"""The loop of a training run, with its validations and checkpoints."""

import contextlib
import dataclasses
import logging
import math
import os
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from plbs_jax import InputError
from plbs_jax.backend import arrays, numerics
from plbs_jax.domain import Domain
from plbs_jax.guide import Guide, Params
from plbs_jax.storage import checkpoint
from plbs_jax.storage.policy import Policy
from plbs_jax.training import datasets, hosts, locking, run_directory, task
from plbs_jax.training.run_directory import History, MetricsRow
from plbs_jax.training.settings import MUTABLE_ON_RESUME, Settings
from plbs_jax.training.steps import Steps
from plbs_jax.training.validation import Validation, to_objective

# The interval between checkpoints without a validation, and its least ratio to the time of a save.
_CHECKPOINT_SECONDS, _MIN_CHECKPOINT_RATIO = 60, 20
_logger = logging.getLogger(__name__)


def train(domain: Domain, settings: Settings | None = None, **options: Any) -> Policy:
    """Trains a policy, and returns the one that did best in validation.

    The keywords are those of `Training`.
    """
    with Training(domain, settings or Settings(), **options).start() as training:
        training.run()
        return training.get_best_policy()


@dataclasses.dataclass
class Training:
    """One run, or the runs of a sweep. Of several hosts, only process 0 accesses files.

    Attributes:
      domain: The problem. It is replaced by its `variant` for the first of any `examples`.
      settings: The hyperparameters. `start` fills in their defaults.
      workdir: The directory of the policy, the metrics and the checkpoint to resume from.
      examples: Instances to train on, as `solve` takes them, instead of generated ones.
      optimizer: Any Optax optimiser, instead of Adam with `learning_rate` and its decay.
      sweep: For each run, its values of the settings in `SWEEPABLE`.
      solutions: One for each of the `examples`, as `solve` returns them, to serve as the teacher.
    """

    domain: Domain
    settings: Settings
    workdir: str | os.PathLike | None = None
    examples: Sequence[Any] = ()
    optimizer: optax.GradientTransformation | None = None
    sweep: Sequence[Mapping[str, Any]] = ({},)
    solutions: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if self.examples:
            self.domain = self.domain.variant(self.examples[0])
        self.iteration = 0
        self.seconds = 0.0  # Training time. It includes earlier processes if `decays_with_time`.
        self.step_seconds: list[float] = []  # The duration of each iteration in this process.
        self.histories = [History() for _ in self.sweep]
        self.best_validations: dict[int, Validation] = {}  # By the index of the run.
        self.writes_files = self.workdir is not None and jax.process_index() == 0
        self._root = Path(self.workdir or "")
        self.run_directories = [self._root / _format_run_name(run) for run in self.sweep]
        self._validated_iteration = 0
        self._event_row_count = 0

    @contextlib.contextmanager
    def start(self) -> Iterator[Training]:
        """Locks `workdir`, compiles, and resumes from the checkpoint or initializes new weights."""
        lock = locking.lock_directory(self._root) if self.writes_files else contextlib.nullcontext()
        with lock, numerics.use_default_numerics():
            stored = run_directory.load_checkpoint(self._root) if self.writes_files else None
            self._configure(stored)
            _logger.info("Compiling the training step of the %s network.", self.settings.network)
            runs = [dataclasses.replace(self.settings, **run) for run in self.sweep]
            self._steps = Steps(self._task, runs, self.optimizer)
            self._steps.start_compiling()

            baseline_name = self.domain.policies.baseline
            _logger.info("Compiling and running the validation of the baseline, %s.", baseline_name)
            self._validation_batches = self._task.data.make_validation_batches()
            baseline = self.domain.policies.load(baseline_name)
            (self._baseline,) = self._run_validation(baseline.guide, {})
            self._steps.check_memory()

            _logger.info("Compiling and running the validation of the network.")
            if hosts.reduce_any(stored is not None):
                self._resume(stored)
            else:
                self._states = self._steps.init_states()
                self._record_metrics({}, validate=True)
            self._save_files()
            yield self

    def run(
        self, stop: threading.Event | None = None, progress: Callable[[], Any] | None = None
    ) -> bool:
        """Trains to the limit or until `stop` is set, and returns whether it reached the limit."""
        settings = self.settings
        stop = stop or threading.Event()
        time_limit = math.inf if settings.time_limit is None else settings.time_limit
        profiled_iteration = min(self.iteration + 1, settings.last_iteration - 1)
        next_save_time = time.monotonic() + _CHECKPOINT_SECONDS
        start_time = time.monotonic() - (self.seconds if self.decays_with_time else 0)
        while self.iteration < settings.last_iteration:
            self.seconds = float(hosts.broadcast_arrays(np.float32(time.monotonic() - start_time)))
            if hosts.reduce_any(stop.is_set()) or self.seconds >= time_limit:
                break
            profiles = settings.profile and self.iteration == profiled_iteration
            with self._trace_if(profiles):
                metrics = self._run_step(self.seconds / time_limit if self.decays_with_time else 0)
            validates = self.iteration % settings.validate_every == 0
            self._record_metrics(metrics, validates)
            if validates or time.monotonic() > next_save_time:
                save_time = time.monotonic()
                self._save_files()
                min_interval = _MIN_CHECKPOINT_RATIO * (time.monotonic() - save_time)
                next_save_time = time.monotonic() + max(_CHECKPOINT_SECONDS, min_interval)
            if progress:
                progress()
        is_finished = not hosts.reduce_any(stop.is_set())
        if is_finished and self._validated_iteration < self.iteration:
            self._record_metrics({}, validate=True)
        self._save_files()
        return is_finished

    @property
    def decays_with_time(self) -> bool:
        """Whether `time_limit` alone sets the length of the run and the learning rate's decay."""
        return self.settings.last_iteration == math.inf and not self.settings.decay_iterations

    def beats_baseline(self, run: int) -> bool:
        """Whether a run's best weights did better in validation than the baseline."""
        rank = self.best_validations[run].rank_against(self._baseline)
        return rank > self._baseline.rank_against(self._baseline)

    def get_best_policy(self, run: int = 0) -> Policy:
        """Returns the weights of a run that did best in validation."""
        return Policy(self._task.guide, self.histories[run].best_params, self._task.metadata)

    def format_validation_summary(self, run: int) -> str:
        """Returns a run's best mean objective in validation, and the baseline's."""
        best = self.best_validations[run].format_summary(self.domain)
        baseline = self._baseline.format_summary(self.domain)
        return f"{best}; {self.domain.policies.baseline} {baseline}"

    def _configure(self, stored: dict[str, Any] | None) -> None:
        """Builds the task, with defaults from the checkpoint if there is one."""
        stored_settings = hosts.broadcast_json(stored["settings"] if stored else {})
        # Code is imported only if the user names it as module:name, never because a file does.
        defaults = {name: value for name, value in stored_settings.items() if ":" not in str(value)}
        self._task = task.make_task(
            self.domain,
            self.settings.with_defaults(defaults),
            self.examples,
            self.solutions,
            self.sweep,
            stored_settings,
        )
        self.settings = self._task.settings
        for run in self.sweep:
            task.check_loss(dataclasses.replace(self.settings, **run))
        self._fixed_settings = self._get_fixed_settings()
        run_directory.check_settings_match(self._root, stored_settings, self._fixed_settings)
        if self.writes_files and not stored:
            for directory in self.run_directories:
                if (directory / run_directory.POLICY).exists():
                    raise InputError(
                        f"{directory} holds a policy but no checkpoint; use another `workdir`"
                    )

    def _get_fixed_settings(self) -> dict[str, Any]:
        """Returns the JSON values that must not change when the run is resumed."""
        data = self._task.data
        fixed = self.settings.to_dict()
        for name in MUTABLE_ON_RESUME:
            del fixed[name]
        examples_checksum = datasets.compute_checksum(map(self.domain.pad, data.examples))
        solutions = f"(solutions with checksum {datasets.compute_checksum(data.actions)})"
        axes = {name: dict.fromkeys(str(run[name]) for run in self.sweep) for name in self.sweep[0]}
        return fixed | {
            "problem": self.domain.name,
            "features": self._task.metadata.features,
            "examples": f"(files with checksum {examples_checksum})" if self.examples else None,
            "train_solutions": solutions if data.actions else None,
            "sweep": [f"{name}={','.join(values)}" for name, values in axes.items()] or None,
        }

    def _resume(self, stored: dict[str, Any] | None) -> None:
        """Restores the checkpoint of process 0 on all hosts. The others pass `None`."""
        state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._steps.state_shapes)
        best_params = file_params = state.params
        if stored:
            path = self._root / run_directory.CHECKPOINT
            state = checkpoint.restore(state, stored["state"], path)
            self.iteration = stored["iteration"]
            self.histories = stored["histories"]
            self.seconds = stored.get("seconds", 0.0)
            best_params = arrays.stack([history.best_params for history in self.histories])
            file_params = arrays.stack(list(map(self._read_newer_files, range(len(self.sweep)))))
        rows = self.histories[0].parse_rows()
        validated = max((row["iteration"] for row in rows if "validation" in row), default=0)
        iterations = np.array([self.iteration, validated], np.int32)
        state, best_params, file_params, iterations = hosts.broadcast_arrays(
            (state, best_params, file_params, iterations)
        )
        self._states = self._steps.split(state)
        self.iteration, self._validated_iteration = iterations.tolist()
        self._update_best_params(best_params)
        self._update_best_params(file_params)

    def _read_newer_files(self, run: int) -> Params:
        """Reads a run's metrics and weights, which in version 1 can postdate the checkpoint."""
        history = self.histories[run]
        directory = self.run_directories[run]
        with contextlib.suppress(OSError, ValueError):
            metrics = (directory / run_directory.METRICS).read_text()
            if metrics.startswith(history.metrics) and History(metrics).parse_rows():
                history.metrics = metrics
        with contextlib.suppress(InputError):
            path = directory / run_directory.POLICY
            policy = self.domain.policies.load(path, self._task.custom_network)
            if policy.metadata == self._task.metadata:
                return policy.params
        return history.best_params

    def _trace_if(self, condition: bool) -> contextlib.AbstractContextManager:
        if condition and self.writes_files:
            return jax.profiler.trace(self._root)
        return contextlib.nullcontext()

    def _run_step(self, time_fraction: float) -> dict[str, np.ndarray]:
        start_time = time.perf_counter()
        self._states, metrics = self._steps.run_step(
            self._states, self.iteration + 1, time_fraction
        )
        self.step_seconds.append(time.perf_counter() - start_time)
        self.iteration += 1
        if not metrics["finite"].all():
            raise InputError(
                f"the loss or a weight is not finite at iteration {self.iteration}; the last "
                "checkpoint is kept. Check the loss, or lower `learning_rate`"
            )
        return metrics

    def _run_validation(self, guide: Guide, params: Params) -> list[Validation]:
        """Returns the validation of each run in `params`."""
        names = self._validation_batches.keys()
        values = self._steps.search_batches(guide, params, list(self._validation_batches.values()))
        return [
            Validation(dict(zip(names, run_values, strict=True)))
            for run_values in zip(*values, strict=True)
        ]

    def _update_best_params(self, params: Params) -> list[Validation]:
        """Validates the weights of each run, and keeps them if they are its best so far."""
        validations = self._run_validation(self._task.guide, params)
        for run, validation in enumerate(validations):
            best = self.best_validations.get(run, validation)
            if validation.rank_against(self._baseline) >= best.rank_against(self._baseline):
                self.best_validations[run] = validation
                history = self.histories[run]
                history.best_value = validation.mean_value
                history.best_params = jax.tree.map(lambda x, run=run: x[run].copy(), params)
        return validations

    def _record_metrics(self, step_metrics: dict[str, np.ndarray], validate: bool) -> None:
        """Appends a row to each run's history. `step_metrics` is empty for a validation alone."""
        if validate:
            params = self._steps.join([state.params for state in self._states])
            validations = self._update_best_params(params)
            self._validated_iteration = self.iteration
        for run, history in enumerate(self.histories):
            row: MetricsRow = {"iteration": self.iteration}
            if step_metrics:
                row["loss"] = float(step_metrics["loss"][run])
                row["value"] = to_objective(step_metrics["value"][run], self.domain)
                if step_metrics["feasibility"][run] < 1:
                    row["feasibility"] = float(step_metrics["feasibility"][run])
            if validate:
                row |= validations[run].to_metrics("validation", self.domain)
                row |= self._baseline.to_metrics(self.domain.policies.baseline, self.domain)
            history.append_row(row)

    def _save_files(self) -> None:
        if not self.writes_files:
            return
        run_directory.save_checkpoint(
            self._root,
            self._fixed_settings,
            self.histories,
            iteration=self.iteration,
            state=self._steps.join(self._states),
            seconds=self.seconds if self.decays_with_time else 0.0,
        )
        for run, directory in enumerate(self.run_directories):
            history = self.histories[run]
            directory.mkdir(exist_ok=True)
            checkpoint.write_atomically(directory / run_directory.METRICS, history.metrics.encode())
            self.get_best_policy(run).save(directory / run_directory.POLICY)
            if self.settings.tensorboard and (rows := history.parse_rows(self._event_row_count)):
                run_directory.write_events(directory, rows)
        self._event_row_count = self.histories[0].metrics.count("\n")


def _format_run_name(run: Mapping[str, Any]) -> str:
    """Returns the name of a run's subdirectory; empty if there is no sweep."""
    name = ",".join(f"{setting}={value}" for setting, value in run.items())
    return urllib.parse.quote(name, safe="=,+")
