"""Ranking policies by their searches of the validation instances, against those of a baseline."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from plbs_jax.domain import Domain
from plbs_jax.training.run_directory import MetricsRow

# Solving 1% fewer instances counts as a 2% worse objective. The solver widens a search that meets
# only dead ends, so one of those must not outweigh a large improvement.
_FEASIBILITY_WEIGHT = 2.0


@dataclasses.dataclass(frozen=True)
class Validation:
    """One policy's search values, by the name of the batch. -inf means no solution."""

    batches: Mapping[str, np.ndarray]

    @property
    def feasibility(self) -> float:
        """The fraction of the instances with a solution."""
        return float(np.isfinite(self._all_values).mean())

    @property
    def mean_value(self) -> float:
        """The mean value of the solutions; NaN if there are none."""
        return compute_solved_mean(self._all_values)

    def rank_against(self, baseline: Validation) -> float:
        """Returns a score of the feasibility and the mean value, higher for better.

        Each batch counts by its relative improvement, so large objectives do not dominate.
        """
        improvements, solved_counts = [], []
        for name, values in self.batches.items():
            if solved_count := np.isfinite(values).sum():
                mean = compute_solved_mean(values)
                reference = compute_solved_mean(baseline.batches[name])
                if math.isnan(reference):
                    improvements.append(mean)
                else:
                    improvements.append((mean - reference) / max(abs(reference), 1e-9))
                solved_counts.append(solved_count)
        improvement = np.average(improvements, weights=solved_counts) if improvements else 0.0
        bounded_improvement = float(improvement / (1 + 2 * abs(improvement)))
        return _FEASIBILITY_WEIGHT * self.feasibility + bounded_improvement

    def to_metrics(self, name: str, domain: Domain) -> MetricsRow:
        """Returns the mean objective, also of each batch, and the feasibility if it is below 1."""
        row = {name: to_objective(self.mean_value, domain)}
        if len(self.batches) > 1:
            for batch_name, values in self.batches.items():
                row[f"{name}/{batch_name}"] = to_objective(compute_solved_mean(values), domain)
        if self.feasibility < 1:
            row[f"{name}_feasibility"] = self.feasibility
        return row

    def format_summary(self, domain: Domain) -> str:
        """Returns the mean objective as text, with the feasibility if it is below 1."""
        if self.feasibility == 0:
            return "no solutions"
        mean = f"{domain.sign * self.mean_value:.2f}"
        return mean if self.feasibility == 1 else f"{mean} ({self.feasibility:.1%} feasible)"

    @property
    def _all_values(self) -> np.ndarray:
        return np.concatenate(list(self.batches.values()))


def compute_solved_mean(values: np.ndarray) -> float:
    """Returns the mean of the finite values; NaN if there are none."""
    finite_values = values[np.isfinite(values)]
    return float(finite_values.mean(dtype=float)) if finite_values.size else math.nan


def to_objective(value: float, domain: Domain) -> float | None:
    """Converts a mean search value to an objective for JSON, which has no NaN."""
    return None if math.isnan(value) else domain.sign * float(value)
