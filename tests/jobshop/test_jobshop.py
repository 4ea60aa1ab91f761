"""The job shop, against an enumeration of all orders of operations."""

import csv
import json

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import draw_routes, evaluate_job_shop, solve_job_shop

from plbs_jax import InputError, jobshop
from plbs_jax.backend import devices
from plbs_jax.jobshop import generators, orders, space
from plbs_jax.jobshop.neighborhood import TimeWindowNeighborhood
from plbs_jax.jobshop.population import TabuRefinement
from plbs_jax.solving import lns
from plbs_jax.solving.clock import Clock
from plbs_jax.solving.runner import Runner

DOMAIN = jobshop.DOMAIN
# Routes differ in length, revisit machines, and have times of 0.
OPERATIONS = st.tuples(st.integers(0, 2), st.integers(0, 9))
SHOPS = st.lists(st.lists(OPERATIONS, min_size=1, max_size=3), min_size=1, max_size=4)


def evaluate_actions(shop, actions):
    return evaluate_job_shop(shop.routes, DOMAIN.decode(shop, actions))


@settings(max_examples=60)
@given(SHOPS)
def test_small_instances_equal_brute_force(routes):
    optimum = solve_job_shop(routes)
    assert DOMAIN.bound(DOMAIN.encode(routes)) <= optimum
    for result in jobshop.solve(routes), jobshop.solve(routes, refine=False):
        assert result.objective == evaluate_job_shop(routes, result.solution) == optimum
        assert result.optimal


@pytest.mark.parametrize("factor", [1, 500_009])
def test_a_search_proves_an_optimum_above_the_lower_bound(factor):
    routes = draw_routes(np.random.default_rng(1), 4, 3)
    routes = [[(machine, factor * time) for machine, time in route] for route in routes]
    result = jobshop.solve(routes)
    assert DOMAIN.bound(DOMAIN.encode(routes)) < result.objective
    assert (result.objective, result.optimal) == (solve_job_shop(routes), True)


@settings(max_examples=60)
@given(SHOPS, st.randoms())
def test_any_schedule_becomes_a_path_that_is_no_worse(routes, random):
    shop = DOMAIN.encode(routes)
    actions = np.repeat(np.arange(len(routes)), shop.route_lengths).tolist()
    random.shuffle(actions)
    solution = DOMAIN.decode(shop, np.array(actions))
    path = DOMAIN.actions_of(shop, solution)
    assert evaluate_actions(shop, path) <= evaluate_job_shop(shop.routes, solution)

    tables = prepare(DOMAIN.pad(shop))
    node, cost = DOMAIN.problem.root(tables), 0
    for action in path:
        moves, node = apply_action(tables, node, action)
        assert moves.feasible[action]
        cost -= int(moves.gain[action])
    assert cost == evaluate_actions(shop, path)


prepare = jax.jit(DOMAIN.problem.prepare)


@jax.jit
def apply_action(tables, node, action):
    return DOMAIN.problem.moves(tables, node), DOMAIN.problem.extend(tables, node, action)


@given(SHOPS)
def test_dispatching_rules_and_completion_give_whole_schedules(routes):
    shop = DOMAIN.encode(routes)
    for actions in DOMAIN.starts(shop, Clock()):
        evaluate_actions(shop, actions)
    evaluate_actions(shop, DOMAIN.complete(shop, actions[: len(actions) // 2]))


def test_a_dispatching_rule_takes_the_job_with_the_most_work():
    shop = DOMAIN.encode([[(0, 1), (1, 1)], [(0, 2), (1, 5)], [(1, 3)]])
    actions = orders.dispatch(shop, orders.DISPATCHING_RULES["most work remaining"](shop))
    assert DOMAIN.decode(shop, actions) == [[2, 8], [0, 3], [0]]


def test_time_windows_repair_a_poor_schedule():
    shop = DOMAIN.encode(draw_routes(np.random.default_rng(0), 8, 8))
    runner = Runner(DOMAIN.problem, jobshop.load_policy("handmade"), Clock())
    refine = lns.make_refinement(TimeWindowNeighborhood(shop, 32, 128), runner)
    actions = np.repeat(np.arange(8), 8)
    makespans = [evaluate_actions(shop, actions := refine(actions)) for _ in range(6)]
    assert makespans == sorted(makespans, reverse=True)
    assert makespans[-1] <= 1.08 * jobshop.solve(shop, policy="handmade").objective


@settings(max_examples=25)
@given(st.lists(st.lists(OPERATIONS, min_size=1, max_size=4), min_size=1, max_size=4))
def test_tabu_search_reaches_the_optimum_of_small_instances(routes):
    shop = DOMAIN.encode(routes)
    runner = Runner(DOMAIN.problem, jobshop.load_policy("handmade"), Clock())
    refine = TabuRefinement(shop, runner, devices.find_host_device())
    actions = np.repeat(np.arange(len(routes)), shop.route_lengths)
    for _ in range(3):
        actions = refine(actions)
    assert evaluate_actions(shop, actions) == solve_job_shop(routes)


def test_the_value_of_a_window_is_the_makespan_of_the_spliced_schedule():
    shop = DOMAIN.encode(draw_routes(np.random.default_rng(1), 8, 8))
    runner = Runner(DOMAIN.problem, jobshop.load_policy("handmade"), Clock())
    neighborhood = TimeWindowNeighborhood(shop, 60, 128)
    actions = next(DOMAIN.starts(shop, Clock()))
    for _ in range(10):
        batch = neighborhood.propose(actions, 1, runner)._replace(primal_bound=None)
        (result,) = runner.map([batch], neighborhood.make_instance, lambda _, result: result)
        spliced = neighborhood.splice(actions, [(batch.jobs[0], result)])
        assert evaluate_actions(shop, spliced) == min(
            -result.value, evaluate_actions(shop, actions)
        )


def test_the_hand_made_guide_beats_every_dispatching_rule():
    shops = [DOMAIN.encode(draw_routes(np.random.default_rng(seed), 8, 8)) for seed in range(4)]
    results = jobshop.solve_many(shops, policy="handmade", beam_width=16, refine=False)
    dispatched = [
        min(evaluate_actions(shop, actions) for actions in DOMAIN.starts(shop, Clock()))
        for shop in shops
    ]
    assert sum(result.objective for result in results) < sum(dispatched)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ([[0, 3], [0]], "each operation"),
        ([[0, 2], [0, 3]], "operation 1 of job 0 starts before"),
        ([[-1, 3], [0, 3]], "operation 0 of job 0 starts before"),
        ([[0, 3], [1, 4]], "jobs 1 and 0 overlap on machine 1"),
        ([[0, 3.5], [0, 3]], "more decimals"),
    ],
)
def test_an_infeasible_schedule_is_rejected(start, cause):
    with pytest.raises(InputError, match=cause):
        jobshop.solve([[(0, 3), (1, 2)], [(1, 3), (0, 2)]], start=start)


@pytest.mark.parametrize(
    "routes", [[], [[]], [[(0, 1)], []], [[1, 2]], [[(0, -1)]], [[(0, "1")]], [[(0, 10**9)] * 2]]
)
def test_bad_routes_are_rejected(routes):
    with pytest.raises(InputError):
        jobshop.solve(routes)


def test_mixed_instances_vary_in_size_and_in_routes():
    keys = jax.random.split(jax.random.key(0, impl="unsafe_rbg"), 40)
    drawn = jax.device_get(jax.jit(jax.vmap(generators.Mixed(8, 8)))(keys))
    mask = np.arange(8) < drawn.route_lengths[..., None]
    assert np.array_equal(drawn.processing_times > 0, mask)
    assert len(set((drawn.route_lengths > 0).sum(axis=1))) == 3
    assert len(np.unique(drawn.route_lengths)) > 3
    assert any(len(set(route)) < 8 for route in drawn.machines[mask.all(axis=2)])
    assert drawn.processing_times.sum(axis=(1, 2)).max() < space.NEVER


def test_the_command_line_shows_a_schedule_under_the_names_of_the_file(plbs):
    text = "Order;Machine;Hours\nA: 1;Saw;0,3\nA: 1;Drill, big;0,2\nB;Drill, big;0,3\nB;Saw;0,2\n"
    (plbs.directory / "in.csv").write_text(text + "B;Saw;0,1\n")
    solve = "solve", "in.csv", "--problem=jobshop"
    output = plbs.run(*solve, "--plot=chart.svg").out
    assert output.startswith("in.csv: 2 jobs, 2 machines (Saw, Drill, big): makespan 0.6 (optimal)")
    assert "\nA: 1: Saw@0.0, Drill, big@0.3\n" in output
    assert "Drill, big" in (plbs.directory / "chart.svg").read_text()

    (plbs.directory / "start.txt").write_text(output)
    line = plbs.run(*solve, "--start=start.txt", "--output_format=json").out
    assert json.loads(line)["solution"] == [[0, 0.3], [0, 0.3, 0.5]]
    (plbs.directory / "found.jsonl").write_text(line)
    assert "makespan 0.6" in plbs.run("verify", "found.jsonl", "--problem=jobshop").out
    *_, last_row = csv.reader(plbs.run(*solve, "--output_format=csv").out.splitlines())
    assert last_row[:4] == ["B", "Saw", "0.5", "0.6"]
