"""The settings of a training run. `train` has a flag for each, with the same name and help."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plbs_jax import InputError
from plbs_jax.solving import MAX_BEAM_WIDTH

MUTABLE_ON_RESUME = ("iterations", "time_limit", "tensorboard", "profile")
SWEEPABLE = ("seed", "learning_rate", "loss", "margin")  # These change no array shape.
DEFAULT_ITERATIONS = 1000
LABELS = ("path", "all_paths", "nested", "teacher")
COLLECTIONS = ("stop", "reset", "continue", "oracle")


def _define(
    value_type: type, default: Any, help: str, minimum: float = 1, maximum: float = 10**9
) -> Any:
    metadata = {"type": value_type, "help": help, "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Hyperparameters. A field that is `None` takes the checkpoint's value, or a default."""

    # fmt: off
    iterations: int | None = _define(
        int, None, "The total number of iterations. (default: 1000, or to --time_limit)", 0)
    time_limit: float | None = _define(float, None, "Stop after this many seconds of training.", 0)
    seed: int = _define(int, 0, "The seed of the weights and the instances.", 0, 2**31 - 1)

    sizes: Sequence[str | Sequence[int]] | None = _define(
        list, None, "Instance sizes, as 10x600x4 or 20x10,50x5. (default: by problem)")
    instances: str | None = _define(
        str, None, "The generator: uniform (the default), mixed, or one that the problem defines.")

    network: str | Callable | None = _define(
        str, None, "dueling, prices, guided, graph, paper, value, or module:Class. "
        "(default: by problem)")
    hidden_size: int | None = _define(
        int, None, "The width of hidden layers. (default: by network)", maximum=4096)
    init_policy: str | os.PathLike | None = _define(
        str, None, "Fine-tune this policy file, or 'default', instead of new weights.")

    loss: str | Callable | None = _define(
        str, None, "pf pl ml cml ub lln llb cmb lbest mse, module:function, or lln+0.5*cmb. "
        "(default: llb; dueling: lln)")
    margin: float | None = _define(float, None, "The margin of the ub loss. (default: 0)", 0)
    scale_free: bool | None = _define(
        bool, None, "Standardize the beam's scores for margin losses. (default: true)")
    labels: str | None = _define(
        str, None, f"The labeller: {', '.join(LABELS)}. (default: path; for pl, teacher)")
    teacher_width: int | None = _define(
        int, None, "The width of the teacher's search. (default: 4 times --beam_width)",
        maximum=MAX_BEAM_WIDTH)
    collection: str | None = _define(
        str, None, f"If the beam loses the teacher's path: {', '.join(COLLECTIONS)}. "
        "(default: oracle)")
    nested_depth: int | None = _define(
        int, None, "Stop nested searches after this many levels (d), and bootstrap.")
    nested_width: int | None = _define(
        int, None, "The width of nested searches. (default: --beam_width)", maximum=MAX_BEAM_WIDTH)
    nested_nodes: int | None = _define(
        int, None, "Label only this many random nodes of a level, as LBS does.")

    beam_width: int | None = _define(
        int, None, "The width of self-play and validation searches (β). (default: 50; dueling: 32)",
        maximum=MAX_BEAM_WIDTH)
    exploration_iterations: int | None = _define(
        int, None, "Anneal Gumbel noise in self-play over this many iterations. "
        "(default: 150 for a network that starts with random scores, else 0)", 0)
    levels_per_instance: int | None = _define(
        int, None, "Levels labelled per search (α). (default: 32; nested: 2)")
    instances_per_iteration: int = _define(int, 2, "Episodes of each size per iteration.")
    buffer_size: int = _define(int, 2048, "Levels in the replay buffer of each size.")
    batch_size: int = _define(int, 32, "Levels of each size per gradient step.")
    batch_instances: int = _define(int, 2, "Instances that those levels are sampled from.")
    gradient_steps: int = _define(int, 1, "Adam steps per iteration.")
    learning_rate: float | None = _define(
        float, None, "Adam's learning rate. (default: by network and labels)", 0)
    decay_iterations: int | None = _define(
        int, None, "Decay the learning rate to 2% over this many iterations. "
        "(default: over the whole run, unless --iterations is given)")
    weight_decay: float | None = _define(
        float, None, "Use AdamW with this decoupled weight decay. (default: 0)", 0)
    max_gradient_norm: float | None = _define(
        float, None, "Clip gradients to this global norm; 0 for none. (default: by network)", 0)

    validate_every: int = _define(int, 100, "Iterations between validations and checkpoints.")
    validation_size: int = _define(int, 32, "Validation instances of each size.")
    tensorboard: bool = _define(bool, False, "Also write TensorBoard events.")
    profile: bool = _define(bool, False, "Record a profiler trace of one iteration.")
    # fmt: on

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            self._check_number(field)
        if isinstance(self.sizes, str) or any(isinstance(size, int) for size in self.sizes or ()):
            raise InputError(f"`sizes` must be a list of sizes, such as [{self.sizes!r}]")
        for name, choices in ("labels", LABELS), ("collection", COLLECTIONS):
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"`{name}={value!r}`: expected one of {', '.join(choices)}")
        for name in "nested_depth", "nested_width", "nested_nodes":
            if getattr(self, name) and self.labels != "nested":
                raise InputError(f"`{name}` requires `labels='nested'`")
        for name in "teacher_width", "collection":
            if getattr(self, name) and self.labels not in (None, "teacher"):
                raise InputError(f"`{name}` requires `labels='teacher'`")
        if self.batch_size % self.batch_instances:
            raise InputError(
                f"`batch_size={self.batch_size}` must be a multiple of "
                f"`batch_instances={self.batch_instances}`"
            )
        if self.network == "value" and (self.labels != "nested" or self.nested_depth):
            raise InputError("`network='value'` requires `labels='nested'` without `nested_depth`")
        if self.nested_nodes == 1 and self.network != "value":
            raise InputError("`nested_nodes=1` gives no ranking, so it requires `network='value'`")

    @property
    def last_iteration(self) -> float:
        """The iteration at which the run ends, unless the time limit is reached first."""
        if self.iterations is not None:
            return self.iterations
        return DEFAULT_ITERATIONS if self.time_limit is None else math.inf

    def with_defaults(self, defaults: Mapping[str, Any]) -> Settings:
        """Returns these settings, with values from `defaults` for the fields that are `None`."""
        unset = {name for name, value in vars(self).items() if value is None}
        return dataclasses.replace(self, **{name: defaults[name] for name in unset & set(defaults)})

    def to_dict(self) -> dict[str, Any]:
        """Returns the settings as JSON values, with `module:name` for each callable."""
        serialized = {name: _serialize_value(value) for name, value in vars(self).items()}
        return serialized | {"sizes": list(map(format_size, self.sizes)) if self.sizes else None}

    def _check_number(self, field: dataclasses.Field) -> None:
        """Checks the range of a numeric field, and converts it to a built-in type."""
        value_type, _, minimum, maximum = field.metadata.values()
        value = getattr(self, field.name)
        if value_type not in (int, float) or (value is None and field.default is None):
            return
        is_integer = value_type is int
        is_number = isinstance(value, numbers.Integral if is_integer else numbers.Real)
        if not (is_number and minimum <= value <= maximum):
            raise InputError(
                f"`{field.name}={value!r}`: expected {'an integer' if is_integer else 'a number'} "
                f"from {minimum} to {maximum:,}"
            )
        object.__setattr__(self, field.name, value_type(value))


def format_size(size: str | Sequence[int]) -> str:
    """Returns a size as text, such as `10x600x4`."""
    return size if isinstance(size, str) else "x".join(map(str, size))


def _serialize_value(value: Any) -> Any:
    if callable(value):
        definition = value if hasattr(value, "__qualname__") else type(value)
        return f"{definition.__module__}:{definition.__qualname__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else value
