"""The contract that every shipped problem keeps. A new problem needs one entry in `CASES`."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable

import jax
import numpy as np
import pytest
import reference
from conftest import use_accelerator_primitives
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.benchmarks.measure import get_search_bytes
from plbs_jax import InputError, NoSolution, conformance, registry
from plbs_jax.backend import resources
from plbs_jax.solver import Solver
from plbs_jax.solving import clock
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner
from plbs_jax.strings import Records


@dataclasses.dataclass(frozen=True)
class Case:
    """The raw instances and the pure Python references of one problem.

    Attributes:
      tiny: A strategy for instances, degenerate ones included, that one default search proves.
      draw_small: Maps a NumPy generator to a feasible instance that brute force still solves.
      large: An instance that the solver cannot prove.
      evaluate: Maps an instance and a solution to its objective, and asserts feasibility.
      solve_exactly: Returns the optimum of an instance; `None` if it is infeasible.
      example_count: How many `tiny` instances to solve.
      weak_policy: A policy with which a narrow search often misses the optimum.
      has_tight_bound: Whether the dual bound at the root is exact for some small instance.
      max_initial_gap: The largest ratio of the bounds of `large` after an immediate stop.
    """

    tiny: st.SearchStrategy
    draw_small: Callable
    large: object
    evaluate: Callable
    solve_exactly: Callable
    example_count: int = 30
    weak_policy: str = "handmade"
    has_tight_bound: bool = False
    max_initial_gap: float = np.inf


def draw_texts(rng, max_length):
    lengths = rng.integers(max_length // 2, max_length, 3)
    return ["".join(rng.choice(list("ABCDEF"), length)) for length in lengths]


def evaluate_subsequence(texts, solution):
    assert all(reference.is_subsequence(solution, text) for text in texts)
    return len(solution)


def evaluate_supersequence(texts, solution):
    assert all(reference.is_subsequence(text, solution) for text in texts)
    return len(solution)


def make_constrained(texts, required, forbidden):
    return Records.of(texts).with_patterns(required, forbidden)


def draw_constrained(rng):
    texts = ["".join(rng.permutation(list("ABC" * 4))) for _ in range(3)]
    return make_constrained(texts, ["A", "B"], ["AAA", "CBCB"])


def is_feasible(records, solution):
    return reference.satisfies_patterns(
        solution, records.strings, records.required, records.forbidden
    )


def evaluate_constrained(records, solution):
    assert is_feasible(records, solution)
    return len(solution)


def solve_constrained(records):
    first = records.strings[0]
    for length in reversed(range(len(first) + 1)):
        if any(is_feasible(records, x) for x in set(itertools.combinations(first, length))):
            return length
    return None


def make_shop_case(objective, large_shape, **options):
    def evaluate(times, order):
        assert sorted(order) == list(range(len(times)))
        return objective(times, order)

    def draw_table(shape):
        row = st.lists(st.integers(0, 9), min_size=shape[1], max_size=shape[1])
        return st.lists(row, min_size=shape[0], max_size=shape[0]).map(np.array)

    return Case(
        tiny=st.tuples(st.integers(1, 6), st.integers(1, 4)).flatmap(draw_table),
        draw_small=lambda rng: rng.integers(9, size=(5, 3)),
        large=np.random.default_rng(0).integers(1, 100, large_shape),
        evaluate=evaluate,
        solve_exactly=lambda times: min(
            objective(times, order) for order in itertools.permutations(range(len(times)))
        ),
        **options,
    )


DNA = reference.to_texts(reference.make_random_strings(0, 10, 300, 4))
OPERATIONS = st.tuples(st.integers(0, 2), st.integers(0, 9))  # (machine, processing time)
CASES = {
    "lcs": Case(
        tiny=st.lists(st.text("abcd", max_size=14), min_size=1, max_size=6),
        draw_small=functools.partial(draw_texts, max_length=24),
        large=DNA,
        evaluate=evaluate_subsequence,
        solve_exactly=reference.compute_lcs_length,
        example_count=60,
        weak_policy="ex",
        has_tight_bound=True,
    ),
    "constrained": Case(
        tiny=st.builds(
            make_constrained,
            st.lists(st.text("abc", min_size=5, max_size=9), min_size=1, max_size=3),
            st.lists(st.text("abc", max_size=2), min_size=1, max_size=3),
            st.lists(st.text("abc", min_size=2, max_size=3), min_size=1, max_size=3),
        ),
        draw_small=draw_constrained,
        large=make_constrained(DNA, ["ACGTTGCAAC" * 3, "GGATC" * 4], ["TACG" * 4, "A" * 14]),
        evaluate=evaluate_constrained,
        solve_exactly=solve_constrained,
        example_count=150,
    ),
    "scs": Case(
        tiny=st.lists(st.text("abcd", max_size=6), min_size=1, max_size=4),
        draw_small=functools.partial(draw_texts, max_length=7),
        large=reference.to_texts(reference.make_random_strings(0, 8, 60, 4)),
        evaluate=evaluate_supersequence,
        solve_exactly=reference.compute_scs_length,
        example_count=50,
        has_tight_bound=True,
    ),
    "flowshop": make_shop_case(
        reference.no_wait_makespan, (60, 10), has_tight_bound=True, max_initial_gap=1.1
    ),
    "flowtime": make_shop_case(reference.total_flowtime, (20, 5)),
    "makespan": make_shop_case(reference.makespan, (20, 10)),
    "jobshop": Case(
        tiny=st.lists(st.lists(OPERATIONS, min_size=1, max_size=3), min_size=1, max_size=4),
        draw_small=lambda rng: reference.draw_routes(rng, 3, 3),
        large=reference.draw_routes(np.random.default_rng(0), 12, 12),
        evaluate=reference.evaluate_job_shop,
        solve_exactly=reference.solve_job_shop,
    ),
}


@pytest.fixture(params=CASES, scope="module")
def name(request):
    return request.param


@pytest.fixture(scope="module")
def case(name):
    return CASES[name]


@pytest.fixture(scope="module")
def domain(name):
    return registry.load_problem(name)


@pytest.fixture(scope="module")
def small_instances(case):
    """Pairs of a raw instance and its optimum."""
    instances = [case.draw_small(np.random.default_rng(seed)) for seed in range(25)]
    return [(instance, case.solve_exactly(instance)) for instance in instances]


@pytest.fixture
def stop():
    """A stop event that is already set."""
    event = threading.Event()
    event.set()
    return event


def test_every_registered_problem_has_a_case():
    # A DyPDL domain is built from a model, so tests/dypdl has its cases.
    assert set(CASES) == set(registry.PROBLEMS) - {"dypdl"}


def test_domain_passes_conformance(case, domain):
    small_size = tuple(min(dimension, 12) for dimension in domain.size)
    small_domain = type("Small", (type(domain),), {"size": small_size})()
    assert conformance.check(small_domain, [case.draw_small(np.random.default_rng(0))]) == []


def test_tiny_instances_match_brute_force(case, domain):
    @settings(max_examples=case.example_count)
    @given(case.tiny, st.booleans())
    def check_instance(instance, refine):
        assert_matches_brute_force(case, domain, instance, refine)

    check_instance()


def assert_matches_brute_force(case, domain, instance, refine):
    optimum = case.solve_exactly(instance)
    if optimum is None:
        with pytest.raises(NoSolution, match="no solution exists"):
            Solver(domain).solve(instance, refine=refine)
        return
    result = Solver(domain).solve(instance, refine=refine)
    assert result.objective == case.evaluate(instance, result.solution) == optimum
    assert result.lower_bound == result.upper_bound == optimum
    assert result.optimal
    assert domain.sign * domain.bound(domain.encode(instance)) >= domain.sign * optimum


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("refine", [False, True])
def test_narrow_search_reports_valid_bounds(case, domain, small_instances, width, refine):
    for instance, optimum in small_instances:
        try:
            result = Solver(domain).solve(
                instance, policy=case.weak_policy, beam_width=width, refine=refine
            )
        except NoSolution as error:
            if refine or error.proven:  # One narrow search may meet only dead ends.
                raise
            continue
        assert result.objective == case.evaluate(instance, result.solution)
        assert result.lower_bound <= optimum <= result.upper_bound
        assert result.optimal == (result.lower_bound == result.upper_bound)


def test_dual_bound_at_the_root_is_valid(case, domain, small_instances):
    problem = domain.problem

    @jax.jit
    def compute_root_bound(instance):
        space = problem.prepare(instance)
        return problem.most_to_gain(problem.prepare_bound(space), problem.root(space))

    min_gap = min(
        compute_root_bound(domain.pad(domain.encode(instance))) - domain.sign * optimum
        for instance, optimum in small_instances
    )
    assert min_gap == 0 if case.has_tight_bound else min_gap >= 0


def test_a_batch_with_the_accelerator_primitives_proves_the_optima(case, domain, small_instances):
    instances, optima = zip(*small_instances[:4], strict=True)
    with use_accelerator_primitives():
        results = Solver(domain).solve_many(instances, refine=False)
    for instance, optimum, result in zip(instances, optima, results, strict=True):
        assert result.objective == case.evaluate(instance, result.solution) == optimum
        assert result.optimal


def test_result_is_independent_of_the_core_count(case, domain, monkeypatch):
    solutions = []
    for core_count in 1, 8:
        monkeypatch.setattr(resources, "get_core_count", lambda count=core_count: count)
        solutions.append(Solver(domain).solve(case.large, seed=1).solution)
    assert solutions[0] == solutions[1]


def test_time_limit_is_used_and_not_exceeded(case, domain, monkeypatch):
    """Each read of the clock advances it by one tick, so the machine's load has no effect."""
    run_search = Runner.search

    def search_at_capped_width(runner, instances, width, **options):
        """Each width is compiled separately, so all wide searches share one."""
        return run_search(runner, instances, min(width, 768), **options)

    monkeypatch.setattr(Runner, "search", search_at_capped_width)
    ticks = itertools.count(step=0.002)
    monkeypatch.setattr(clock, "time", type("Time", (), {"perf_counter": ticks.__next__}))
    result = Solver(domain).solve(case.large, time_limit=1)
    assert result.objective == case.evaluate(case.large, result.solution)
    assert 1 <= result.seconds <= 1.1


@pytest.mark.parametrize("options", [{"refine": False}, {"time_limit": 100}], ids=str)
def test_immediate_stop_returns_a_feasible_solution(case, domain, stop, options):
    result = Solver(domain).solve(case.large, stop=stop, **options)
    assert result.objective == case.evaluate(case.large, result.solution)
    assert result.upper_bound < case.max_initial_gap * result.lower_bound
    assert result.effort != "full"


def test_stop_returns_the_last_reported_incumbent(case, domain):
    stop = threading.Event()
    objectives = []

    def report_progress(progress):
        if objective := progress[1]:
            objectives.append(objective)
            stop.set()

    result = Solver(domain).solve(case.large, time_limit=1e4, progress=report_progress, stop=stop)
    assert objectives == sorted(objectives, reverse=domain.minimises)
    assert result.objective == objectives[-1] == case.evaluate(case.large, result.solution)


def test_result_is_never_worse_than_the_start(case, domain, stop):
    solver = Solver(domain)
    start = solver.solve(case.large, refine=False)
    result = solver.solve(case.large, start=start.solution, stop=stop)
    assert domain.sign * result.objective >= domain.sign * start.objective
    infeasible = (
        start.solution[: len(start.solution) // 2] if domain.minimises else start.solution * 2
    )
    with pytest.raises(InputError, match="solution"):
        solver.solve(case.large, start=infeasible)


@pytest.mark.parametrize("width", [600, 20_000])
def test_memory_estimate_covers_the_compiled_programs(case, domain, width):
    runner = Runner(domain.problem, domain.policies.load(), Clock())
    instance = domain.pad(domain.encode(case.large))
    used_bytes = get_search_bytes(runner, instance, width)
    assert used_bytes <= runner.get_cost_model(instance).estimate_bytes(width) <= 3 * used_bytes


def test_width_beyond_the_available_memory_is_rejected(case, domain, monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 50_000_000)
    with pytest.raises(InputError, match=r"beam_width=\d+.? would fit"):
        Solver(domain).solve(case.large, beam_width=1_000_000, refine=False)
