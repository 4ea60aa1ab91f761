"""Our problems as models for didppy, the general solver, and a race against its beam search (CABS).

CABS ranks states by their bound. So each model has a bound that is chosen for the order that it
gives, and not for its tightness. Solutions are lists of our own actions, and pass our own check.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from experiments.benchmarks.measure import Bench, Table
from plbs_jax import InputError, lcs
from plbs_jax.backend import resources
from plbs_jax.solver import Solver
from plbs_jax.solving import incumbent

_TIME_LIMITS = 1, 10
_MAX_PAIR_COUNT = 120


def race(bench: Bench) -> Table:
    """Both solvers on all cores. Neither building a model nor compiling counts as time."""
    try:
        import didppy
    except ImportError:
        raise InputError("the cabs suite needs didppy: pip install didppy") from None
    domain, rows = bench.domain, []
    if not bench.files or domain.name not in _MODELS:
        raise InputError(f"the cabs suite needs files, of one of {', '.join(_MODELS)}")
    for file in bench.files:
        raw_instance = domain.read(file)
        data, row = domain.encode(raw_instance), list[Any]([Path(file).name])
        model = _MODELS[domain.name](didppy, data)
        for limit in _TIME_LIMITS:
            result = Solver[Any](domain).solve(raw_instance, policy=bench.policy, time_limit=limit)
            cabs_solution = didppy.CABS(
                model, time_limit=limit, quiet=True, threads=resources.get_core_count()
            ).search()
            actions = np.array(
                [int(t.name) for t in cabs_solution.transitions if t.name.isdigit()], int
            )
            objective = (
                None
                if cabs_solution.cost is None
                else incumbent.validate_actions(domain, data, actions)[1]
            )
            row += [
                f"{result.objective}{'*' * result.optimal}",
                f"{objective}{'*' * cabs_solution.is_optimal}",
            ]
        rows.append(row)
    return [
        "file (* proven)",
        *(f"{name}, {limit} s" for limit in _TIME_LIMITS for name in ("ours", "CABS")),
    ], rows


def _make_lcs_model(dp: Any, data: Any) -> Any:
    """Ranks by the probability that a random sequence of the missing length is a common one."""
    strings, horizon = data.reduced.strings, data.reduced.upper_bound
    model = dp.Model(maximize=True, float_cost=True)
    positions = model.add_object_type(number=max(map(len, strings)) + 2)
    remaining = [model.add_element_var(positions, len(string)) for string in strings]
    depth, ended = model.add_element_var(positions, 0), model.add_element_var(positions, 0)
    rest, infeasible_conditions = dp.FloatExpr.state_cost(), []
    for letter in range(len(data.reduced.letters)):
        occurrences = [np.flatnonzero(string[::-1] == letter) for string in strings]
        is_feasible = model.add_bool_state_fun(
            _reduce_pairwise(
                operator.and_,
                [r > int(at[0]) for r, at in zip(remaining, occurrences, strict=True)],
            )
        )
        after = (
            at[np.maximum(at.searchsorted(np.arange(len(s) + 1)) - 1, 0)]
            for s, at in zip(strings, occurrences, strict=True)
        )
        effects = [
            (r, model.add_element_table(table.tolist())[r])
            for r, table in zip(remaining, after, strict=True)
        ]
        model.add_transition(
            dp.Transition(str(letter), 1 + rest, [is_feasible], [*effects, (depth, depth + 1)])
        )
        infeasible_conditions.append(~is_feasible)
    # CABS stops at the first level with a goal, so all solutions idle on to one depth.
    idle = [*((r, 0) for r in remaining), (depth, depth + 1), (ended, 1)]
    model.add_transition(dp.Transition("idle", 0 + rest, infeasible_conditions, idle))
    model.add_base_case([depth == horizon])

    target_length = (
        int(1.1 * lcs.solve(strings, policy="handmade", beam_width=1, refine=False).length) + 1
    )
    text = np.concatenate(strings)
    match = np.square(np.bincount(text) / len(text)).sum()
    log_probabilities = stats.binom.logsf(
        np.arange(target_length + 1)[:, None] - 1, np.arange(max(map(len, strings)) + 1), match
    )
    table = model.add_float_table(np.maximum(log_probabilities + 600, 0).tolist())
    missing_length = model.add_element_table(
        np.maximum(target_length - np.arange(horizon + 1), 1).tolist()
    )
    missing_length = model.add_element_state_fun(missing_length[depth])
    model.add_dual_bound(
        (ended == 1).if_then_else(
            0.0,
            horizon + _reduce_pairwise(operator.add, [table[missing_length, r] for r in remaining]),
        )
    )
    return model


def _make_scs_model(dp: Any, data: Any) -> Any:
    """Ranks by the mean SCS length of all pairs or, for many strings, by squared lengths."""
    strings = [string[::-1] for string in data.strings]
    model = dp.Model(float_cost=True)
    positions = model.add_object_type(number=len(strings[0]) + 1)
    remaining = [model.add_element_var(positions, len(string)) for string in strings]
    for letter in range(data.encoded.num_letters):
        is_next = [np.append(False, string == letter) for string in strings]
        is_needed = _reduce_pairwise(
            operator.or_,
            [model.add_bool_table(w.tolist())[r] for w, r in zip(is_next, remaining, strict=True)],
        )
        effects = [
            (r, model.add_element_table((np.arange(len(w)) - w).tolist())[r])
            for w, r in zip(is_next, remaining, strict=True)
        ]
        model.add_transition(
            dp.Transition(str(letter), 1 + dp.FloatExpr.state_cost(), [is_needed], effects)
        )
    model.add_base_case([r == 0 for r in remaining])
    pairs = list(itertools.combinations(range(len(strings)), 2))
    if 0 < len(pairs) <= _MAX_PAIR_COUNT:
        terms = [
            model.add_float_table(_compute_scs_table(strings[i], strings[j]))[
                remaining[i], remaining[j]
            ]
            for i, j in pairs
        ]
    else:
        squares = model.add_float_table(
            (np.arange(len(strings[0]) + 1) ** 2 / len(strings[0])).tolist()
        )
        terms = [squares[r] for r in remaining]
    model.add_dual_bound(_reduce_pairwise(operator.add, terms) / len(terms))
    return model


def _compute_scs_table(first: np.ndarray, second: np.ndarray) -> list[list[float]]:
    """Returns the SCS length of each prefix of one string with each prefix of the other."""
    shared = np.zeros((len(first) + 1, len(second) + 1))
    for row, letter in enumerate(first):
        diagonal = shared[row, :-1] + (second == letter)
        shared[row + 1, 1:] = np.maximum.accumulate(np.maximum(shared[row, 1:], diagonal))
    return (np.indices(shared.shape).sum(axis=0) - shared).tolist()


def _make_no_wait_model(dp: Any, data: Any) -> Any:
    """The usual model of a tour, with the optimal duals of the assignment problem for its bound."""
    delays, size = data.delays, len(data.delays)
    assigned = delays[np.arange(size), data.successor]
    detour = np.where(np.eye(size, dtype=bool), delays.sum(), delays) - assigned[:, None]
    column_duals = np.zeros(size, int)
    for _ in range(size):
        column_duals = np.minimum(
            column_duals, (column_duals[data.successor, None] + detour).min(axis=0)
        )
    row_duals = assigned - column_duals[data.successor]

    model = dp.Model()
    jobs = model.add_object_type(number=size)
    remaining, last = model.add_set_var(jobs, list(range(1, size))), model.add_element_var(jobs, 0)
    delay = model.add_int_table(delays.tolist())
    for job in range(1, size):
        cost = delay[last, job] + dp.IntExpr.state_cost()
        model.add_transition(
            dp.Transition(
                str(job),
                cost,
                [remaining.contains(job)],
                [(remaining, remaining.remove(job)), (last, job)],
            )
        )
    model.add_base_case([remaining.is_empty()], cost=delay[last, 0])
    both, out = (model.add_int_table(x.tolist()) for x in (row_duals + column_duals, row_duals))
    model.add_dual_bound(both[remaining] + out[last] + int(column_duals[0]))
    return model


def _reduce_pairwise(combine: Callable[[Any, Any], Any], terms: Sequence[Any]) -> Any:
    """Combines terms in halves, as didppy evaluates deep expressions by recursion."""
    if len(terms) == 1:
        return terms[0]
    return combine(_reduce_pairwise(combine, terms[::2]), _reduce_pairwise(combine, terms[1::2]))


_MODELS = {"lcs": _make_lcs_model, "scs": _make_scs_model, "flowshop": _make_no_wait_model}
