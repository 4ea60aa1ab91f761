"""A didppy model together with its translation. didppy checks each answer."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

import didppy
import numpy as np

from plbs_jax import InputError
from plbs_jax.backend import arrays, buckets
from plbs_jax.dypdl import compiler, tables
from plbs_jax.dypdl.structure import Structure
from plbs_jax.storage.quoting import excerpt, printable

# Training instances with this many times fewer bytes than the largest get a shape of their own.
_MIN_SHAPE_RATIO = 4


@dataclasses.dataclass(frozen=True, eq=False)
class CompiledModel:
    """One instance, as the functions of `loading` return it.

    Attributes:
      model: The didppy model. It must not be modified afterwards.
      translation: Its structure and data.
      sizes: The padded size of each dimension.
    """

    model: didppy.Model
    translation: compiler.Translation
    sizes: Mapping[str, int]

    @property
    def structure(self) -> Structure:
        return self.translation.structure

    @functools.cached_property
    def instance(self) -> dict[str, np.ndarray]:
        """The padded tables."""
        registry = self.translation.registry
        return {x.name: registry.pad_table(x, self.sizes) for x in self.structure.tables}

    @functools.cached_property
    def action_names(self) -> list[str | None]:
        """The name of each action's transition; `None` for padding."""
        names = [*_make_unique(self.translation.transition_names), None]
        blocks = [self.instance[family.index_table] for family in self.structure.families]
        return [names[index] for block in blocks for index in block.ravel().tolist()]

    @functools.cached_property
    def actions(self) -> dict[str, int]:
        """The action of each name."""
        return {name: action for action, name in enumerate(self.action_names) if name is not None}

    @functools.cached_property
    def transitions(self) -> dict[str, didppy.Transition]:
        """The didppy transition of each name."""
        transitions = self.model.get_transitions() + self.model.get_transitions(forced=True)
        return dict(zip(_make_unique([x.name for x in transitions]), transitions, strict=True))

    @property
    def is_target_solution(self) -> bool:
        """Whether the empty list of transitions is the solution."""
        target = self.model.target_state
        return self.model.check_state_constr(target) and self.model.is_base(target)

    def compute_target_bound(self) -> float | None:
        """Returns didppy's dual bound of the target state, or its cost if it is a base state."""
        target = self.model.target_state
        with convert_didppy_errors():
            if not self.model.check_state_constr(target):
                return None
            if self.model.is_base(target):
                return self.model.eval_base_cost(target)
            return self.model.eval_dual_bound(target)

    def compute_cost(self, names: Sequence[str]) -> float:
        """Returns the cost of a solution according to didppy, or raises `ValueError`."""
        if isinstance(names, str):
            raise ValueError("expected a list of transition names, got one string")
        for name in names:
            if name not in self.transitions:
                raise ValueError(f"the model has no transition {excerpt(str(name))}")
        try:
            return self.model.validate_solution([self.transitions[name] for name in names])
        except didppy.ValidationError as error:
            raise ValueError(printable(str(error))) from None


def share_sizes(models: Sequence[CompiledModel]) -> list[CompiledModel]:
    """Pads models of one structure to at most two shapes, since training compiles for each."""
    byte_counts = [arrays.num_bytes(model.instance) for model in models]
    is_small = [_MIN_SHAPE_RATIO * count <= max(byte_counts) for count in byte_counts]
    sizes: dict[bool, dict[str, int]] = collections.defaultdict(dict)
    for model, group in zip(models, is_small, strict=True):
        for dimension, size in model.sizes.items():
            sizes[group][dimension] = max(size, sizes[group].get(dimension, 0))
    return [
        dataclasses.replace(model, sizes=sizes[group])
        for model, group in zip(models, is_small, strict=True)
    ]


def make_compiled_model(model: didppy.Model, translation: compiler.Translation) -> CompiledModel:
    counts = translation.registry.counts
    sizes = {
        dimension: buckets.round_up(count, minimum=tables.MIN_PADDED_SIZE, divisions=4, min_step=16)
        for dimension, count in counts.items()
    }
    return CompiledModel(model, translation, sizes)


@contextlib.contextmanager
def convert_didppy_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # A Rust panic is no `Exception`.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"didppy rejects the model: {printable(str(error))}") from None


def _make_unique(names: Sequence[str]) -> list[str]:
    """Appends ` #2`, ` #3`, ... to the repetitions of a name."""
    counts, taken, unique = collections.Counter[str](), set(names), []
    for name in names:
        counts[name] += 1
        candidate = name
        if counts[name] > 1:
            while (candidate := f"{name} #{counts[name]}") in taken:
                counts[name] += 1
        unique.append(candidate)
    return unique
