"""The files of a training run, and the migration of the checkpoints of earlier releases."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from tensorboardX import SummaryWriter

from plbs_jax import InputError
from plbs_jax.guide import Params
from plbs_jax.storage import checkpoint

CHECKPOINT = "checkpoint.msgpack"
POLICY = "policy.msgpack"
METRICS = "metrics.jsonl"

MetricsRow = dict[str, Any]  # Numbers by name. The mean objective of no solutions is `None`.


@dataclasses.dataclass
class History:
    """The progress of one run: the lines of `metrics.jsonl`, and its best weights so far."""

    metrics: str = ""
    best_value: float = float("-inf")
    best_params: Params = None

    def append_row(self, row: MetricsRow) -> None:
        self.metrics += json.dumps(row) + "\n"

    def parse_rows(self, start: int = 0) -> list[MetricsRow]:
        return list(map(json.loads, self.metrics.splitlines()[start:]))


def load_checkpoint(directory: Path) -> dict[str, Any] | None:
    """Returns the checkpoint in a directory, or `None` if the run is new."""
    if not (directory / CHECKPOINT).exists():
        return None
    stored = checkpoint.load(directory / CHECKPOINT, "checkpoint")
    stored["histories"] = [History(**history) for history in stored["histories"].values()]
    stored["settings"] = _migrate_settings(json.loads(stored["settings"]))
    return stored


def save_checkpoint(
    directory: Path, settings: Mapping[str, Any], histories: list[History], **fields: Any
) -> None:
    """Writes the checkpoint, from which all other files can be regenerated."""
    content = {"settings": json.dumps(settings), "histories": list(map(vars, histories)), **fields}
    checkpoint.save(directory / CHECKPOINT, "checkpoint", content)


def check_settings_match(
    directory: Path, stored: Mapping[str, Any], requested: Mapping[str, Any]
) -> None:
    """Raises `InputError` if a run is resumed with other settings than the stored ones."""
    for name, stored_value in stored.items():
        if requested.get(name) != stored_value:
            raise InputError(
                f"{directory} was trained with `{name}={_format_value(stored_value)}`, not "
                f"{_format_value(requested.get(name))}; resume with the same settings, which the "
                "train command stores in train.flags, or use another `workdir`"
            )


def write_events(directory: Path, rows: list[MetricsRow]) -> None:
    """Writes TensorBoard events, which supersede any from the first row's iteration on."""
    start = rows[0]["iteration"]
    with SummaryWriter(str(directory), purge_step=start, filename_suffix=f".{start}") as writer:
        for row in rows:
            for name, value in row.items():
                if name != "iteration" and value is not None:
                    writer.add_scalar(name, value, row["iteration"])


def _migrate_settings(settings: dict[str, Any]) -> dict[str, Any]:
    # Up to release 0.3.0 there was no exploration. `random_start` only affected initialization.
    settings.setdefault("exploration_iterations", 0)
    settings.setdefault("weight_decay", None)
    settings.pop("random_start", None)
    has_fixed_size = settings.get("problem", "lcs") == "lcs" and settings["network"] != "graph"
    if has_fixed_size and not settings["init_policy"]:
        settings.setdefault("features", "sorted_lengths")  # Version 1 had no other features.
    if "examples" in settings:
        return settings
    # Version 1 stored the command's flags. It named a user's problem by its class, and computed
    # the checksum of the training files differently.
    for flag in "input_format", "encoding", "ignore_case":
        del settings[flag]
    if ":" in settings.get("problem", ""):
        del settings["problem"]
    settings["sweep"] = settings["sweep"] and list(map(_normalize_axis, settings["sweep"]))
    if settings.pop("train_files") is None:
        settings["examples"] = None
    return settings


def _normalize_axis(axis: str) -> str:
    """Formats the numbers of a sweep axis as Python does: `margin=1` as `margin=1.0`."""
    name, _, values = axis.partition("=")
    value_type = {"seed": int, "loss": str}.get(name, float)
    return f"{name}={','.join(str(value_type(value)) for value in values.split(','))}"


def _format_value(value: Any) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)
