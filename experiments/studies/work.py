"""The jobs of a study and their result files. A job skips every result whose file exists."""

import collections
import functools
import json
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from experiments import train_flags, training_run
from experiments.studies import grid
from experiments.studies.fingerprints import hash_values
from experiments.studies.grid import Cell
from plbs_jax.storage import checkpoint
from plbs_jax.training import datasets
from plbs_jax.training.settings import SWEEPABLE
from plbs_jax.training.validation import to_objective

_MAX_SWEEP_SIZE = 64


def make_jobs(directory: Path, cells: list[Cell]) -> dict[str, Callable[[], int]]:
    """Returns independent jobs by name. Each returns an exit status."""
    batches = collections.defaultdict(list)
    for cell in cells:
        batches[cell.batch].append(cell)
    jobs: dict[str, Callable[[], int]] = {
        name: functools.partial(_train_and_test, directory, batch)
        for name, batch in batches.items()
    }
    for cell in cells:
        for name in cell.references:
            path = get_reference_path(directory, cell, name)
            jobs[path.stem] = functools.partial(_test_reference, path, cell, name)
    return jobs


def get_training_path(directory: Path, cell: Cell) -> Path:
    """Returns the file that marks a finished run, and records its device and duration."""
    return directory / "runs" / cell.run / "training.json"


def get_trial_path(directory: Path, cell: Cell) -> Path:
    return directory / "runs" / cell.run / f"test-{cell.trial.name}.json"


def get_reference_path(directory: Path, cell: Cell, name: str) -> Path:
    policy_hash = hash_values(name, datasets.compute_checksum([cell.references[name].params]))
    return directory / "beside" / f"{policy_hash}-{cell.trial.name}.json"


def _train_and_test(directory: Path, cells: list[Cell]) -> int:
    by_run = {cell.run: cell for cell in cells}
    pending = [cell for cell in by_run.values() if not get_training_path(directory, cell).exists()]
    for start in range(0, len(pending), _MAX_SWEEP_SIZE):
        if status := _train_sweep(directory, pending[start : start + _MAX_SWEEP_SIZE]):
            return status
    for cell in cells:
        path = get_trial_path(directory, cell)
        if not path.exists():
            policy_path = path.with_name("policy.msgpack")
            policy = cell.task.domain.policies.load(policy_path, cell.task.custom_network)
            _write_json(path, cell.trial.test_policy(policy))
    return 0


def _train_sweep(directory: Path, cells: list[Cell]) -> int:
    """Trains runs as one sweep, whose checkpoint is deleted once they are finished."""
    first = cells[0]
    shared_labels = {
        axis: label
        for axis, label in first.labels.items()
        if all(cell.labels.get(axis) == label for cell in cells)
    }
    print(f"{len(cells)} runs of {grid.format_cell(first.grid, shared_labels)}", file=sys.stderr)
    sweep_directory = directory / "jobs" / first.batch / hash_values([cell.run for cell in cells])
    runs = [{name: getattr(cell.task.settings, name) for name in SWEEPABLE} for cell in cells]
    sweep = train_flags.make_training(first.values, sweep_directory, runs)
    if status := training_run.run_training(sweep, first.values):
        return status
    seconds = None
    if sweep.step_seconds:  # The mean also estimates the iterations before a resumption.
        seconds = statistics.fmean(sweep.step_seconds) * sweep.iteration / len(cells)
    for run, cell in enumerate(cells):
        validation = sweep.best_validations[run]
        summary = {
            "device": jax.devices()[0].device_kind,
            "train_seconds": seconds,
            "validation": to_objective(validation.mean_value, sweep.domain),
        }
        if validation.feasibility < 1:
            summary["validation_feasibility"] = validation.feasibility
        path = get_training_path(directory, cell)
        shutil.copytree(sweep.run_directories[run], path.parent, dirs_exist_ok=True)
        _write_json(path, summary)
    shutil.rmtree(sweep_directory)
    return 0


def _test_reference(path: Path, cell: Cell, name: str) -> int:
    if not path.exists():
        _write_json(path, cell.trial.test_policy(cell.references[name]))
    return 0


def _write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    checkpoint.write_atomically(path, json.dumps(content).encode())
