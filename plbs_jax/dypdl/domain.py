"""DyPDL models as a `Domain`. Each structure has its own variant."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from plbs_jax import InputError
from plbs_jax.domain import Domain
from plbs_jax.dypdl import features, guides, loading, tables
from plbs_jax.dypdl.compiled_model import CompiledModel, share_sizes
from plbs_jax.dypdl.space import DypdlProblem
from plbs_jax.dypdl.structure import Structure
from plbs_jax.items import ActionGroup, Links, Sets
from plbs_jax.policies import registry
from plbs_jax.problem import Instance, Problem
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.report import Report
from plbs_jax.storage.quoting import printable

_MAX_CACHED_VARIANTS = 256
_NEEDS_MODEL = (
    "the problem 'dypdl' has no state space or policy without a model: pass `domain` and problem "
    "files or, in Python, use DOMAIN.variant(model)"
)


class _MissingModelError(InputError, AttributeError):
    """Raised for an attribute that only a variant has, so that `hasattr` is false."""


class DypdlReport(Report):
    """Shows a solution as one transition name per line, since names contain spaces."""

    def solution_text(self) -> str:
        return "\n".join(map(printable, self.result.solution))

    @staticmethod
    def parse(lines: list[str], given: Any) -> list[str]:
        return [line.strip() for line in lines if line.strip()]

    def notes(self) -> list[str]:
        return loading.compile_model(self.given).translation.notes


class DypdlDomain(Domain):
    """Reads and checks any DyPDL model. `variant` returns the domain that searches one."""

    name = "dypdl"
    read_options = "domain", "encoding"
    report = DypdlReport
    search_share = 0.6

    def read(self, path: str, **options: Any) -> CompiledModel:
        return loading.read(path, **options)

    def variant(self, raw_instance: Any, /) -> Domain:
        return _get_variant(loading.compile_model(raw_instance).structure)

    def encode(self, raw_instance: Any, /) -> CompiledModel:
        return loading.compile_model(raw_instance)

    def encode_training_set(self, raw_instances: Sequence[Any]) -> list[CompiledModel]:
        return share_sizes(list(map(self.encode, raw_instances)))

    def pad(self, data: CompiledModel) -> Instance:
        return data.instance

    def decode(self, data: CompiledModel, actions: np.ndarray) -> list:
        return [data.action_names[action] for action in actions]

    def actions_of(self, data: CompiledModel, solution: Sequence[str]) -> np.ndarray:
        return np.array([data.actions[name] for name in solution], np.int32)

    def objective(self, data: CompiledModel, solution: Sequence[str]) -> float:
        return data.compute_cost(solution)

    def bound(self, data: CompiledModel) -> float | None:
        return data.compute_target_bound()

    def starts(self, data: CompiledModel, clock: Clock) -> Iterable[np.ndarray]:
        return [np.zeros(0, np.int32)] if data.is_target_solution else []

    @functools.cached_property
    def problem(self) -> Problem:  # type: ignore[override]
        raise _MissingModelError(_NEEDS_MODEL)

    @functools.cached_property
    def policies(self) -> registry.PolicyRegistry:
        raise _MissingModelError(_NEEDS_MODEL)


class StructureDomain(DypdlDomain):
    """The domain of all models with one structure. Its name identifies that in policy files."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        # These are class attributes of every other domain.
        vars(self).update(
            name=f"dypdl:{structure.compute_signature()}",
            problem=DypdlProblem(structure),
            minimises=structure.minimises,
        )
        self._features = features.Features(DypdlProblem(structure))

    def encode(self, raw_instance: Any, /) -> CompiledModel:
        data = super().encode(raw_instance)
        if data.structure != self.structure:
            raise InputError(
                f"expected a model of the domain {self.name}, got one of "
                f"{_get_variant(data.structure).name}: the two differ in "
                + self.structure.describe_difference(data.structure)
            )
        return data

    def items(self, space: Any, node: Any) -> Sets:
        return self._features.describe_items(space, node)

    def links(self, space: Any) -> Links:
        return self._features.describe_links(space)

    def state_features(self, space: Any, node: Any) -> Sequence[jax.Array]:
        return self._features.describe_state(space, node)

    def action_features(self, space: Any, node: Any) -> Sequence[ActionGroup]:
        return self._features.describe_actions(space, node)

    @functools.cached_property
    def policies(self) -> registry.PolicyRegistry:
        model_features = self._features
        hooks = registry.NetworkHooks(
            None,
            model_features.describe_items,
            model_features.describe_links,
            model_features.describe_state,
            model_features.describe_actions,
        )
        return _DuelingOnlyRegistry(
            self.name,
            model_features.problem,
            example=functools.partial(tables.make_blank_instance, self.structure.tables),
            handmade=guides.BoundGuide(model_features.problem),
            others={"default": guides.BoundGuide(model_features.problem, breaks_ties=True)},
            baseline="default",
            hooks=hooks,
        )


class _DuelingOnlyRegistry(registry.PolicyRegistry):
    @property
    def networks(self) -> tuple[str, ...]:
        """The other networks read hand-written features, which a model does not have."""
        return ("dueling",)


@functools.lru_cache(_MAX_CACHED_VARIANTS)
def _get_variant(structure: Structure) -> StructureDomain:
    return StructureDomain(structure)
