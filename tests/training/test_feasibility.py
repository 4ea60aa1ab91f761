"""Training, comparisons and studies on a problem whose searches can find no solution."""

import csv
import json

import numpy as np
import pytest
from scipy import stats

from experiments import comparison
from plbs_jax.training.validation import Validation

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

# The first action decides everything. Action 0 costs 1 but leads to a dead end if the instance is
# below 2, action 1 costs 5, and an instance of 0 has no solution.
TRAP = """
import dataclasses
import jax
import jax.numpy as jnp
import numpy as np
from plbs_jax import Domain, Moves, Problem

@dataclasses.dataclass(frozen=True)
class Fork(Problem):
    def root(self, space): return jnp.int32(-1)
    def moves(self, space, node): return Moves(jnp.full(2, node < 0), jnp.array([-1, -5]))
    def extend(self, space, node, action): return action
    def is_goal(self, space, node): return (node >= 0) & (space[0] + node >= 2)
    def max_depth(self, space): return 1

class WithoutGenerator(Domain):
    name, problem, minimises = "trap", Fork(), True
    def objective(self, data, actions): return [1, 5][actions[0]]
    def features(self, space, node, g): return jnp.array([g, space[0]])
    def read(self, path): return np.loadtxt(path, int, ndmin=1)

class Trap(WithoutGenerator):
    size = (3,)
    def draw(self, key, size): return jax.random.randint(key, (1,), 0, size[0])
"""
FLAGS = "--problem=trap:Trap", "--beam_width=1"


@pytest.fixture
def plbs(plbs):
    (plbs.directory / "trap.py").write_text(TRAP)
    return plbs


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def read_metrics(path):
    return list(map(parse_strict_json, path.read_text().splitlines()))


def test_policies_rank_by_feasibility_and_then_by_value():
    def make_validation(*values):
        return Validation({"batch": np.array(values, float)})

    ordered = [(-np.inf, -np.inf), (-9, -np.inf), (-np.inf, -1), (-20, -20), (-9, -9)]
    for baseline in ordered:
        ranks = [make_validation(*x).rank_against(make_validation(*baseline)) for x in ordered]
        assert ranks == sorted(set(ranks))


def test_one_dead_end_does_not_outweigh_a_large_improvement():
    def rank(*values):
        baseline = Validation({"batch": np.full(40, -100.0)})
        return Validation({"batch": np.array(values, float)}).rank_against(baseline)

    assert rank(-np.inf, *[-99] * 39) < rank(*[-100] * 40) < rank(-np.inf, *[-90] * 39)


def test_training_reports_feasibility_and_averages_only_solutions(plbs):
    out = plbs.run("train", *FLAGS, "--iterations=8", "--workdir=run").out
    rows = read_metrics(plbs.directory / "run/metrics.jsonl")
    assert rows[0]["handmade"] == 1
    assert 0 < rows[0]["handmade_feasibility"] < 1
    assert f"handmade 1.00 ({rows[0]['handmade_feasibility']:.1%} feasible)" in out
    steps = {(row["value"], row.get("feasibility", 1)) for row in rows if "loss" in row}
    assert {(None, 0), (1, 0.5)} <= steps <= {(None, 0), (1, 0.5), (1, 1)}


def test_a_study_reports_feasibility(plbs):
    (plbs.directory / "infeasible").write_text("0")
    grids = "--grid=generated test_widths=1,2", "--grid=file test_files=infeasible"
    plbs.run("study", *FLAGS, "--iterations=1", "--workdir=out", *grids)
    with (plbs.directory / "out/results.csv").open() as file:
        narrow, wide, infeasible = csv.DictReader(file)
    assert (infeasible["w1"], float(infeasible["w1_feasibility"])) == ("", 0)
    assert float(narrow["handmade_w1"]) == 1 < float(wide["handmade_w2"]) < 5
    assert 0 < float(narrow["w1_feasibility"]) < float(wide["w2_feasibility"]) < 1


@pytest.mark.parametrize("mode", [(), ("--time_limit=0.1",)], ids=["search", "solver"])
def test_a_comparison_on_files_survives_an_instance_without_a_solution(plbs, mode):
    files = [f"a.{number}" for number in range(4)]
    for number, file in enumerate(files):
        (plbs.directory / file).write_text(str(number))
    flags = *FLAGS, *mode, "--against=handmade", "--output_format=csv"
    row, *_ = csv.DictReader(plbs.run("evaluate", *files, *flags).out.splitlines())
    expected = [75, 7 / 3, 4] if mode else [50, 1, 4]
    actual = [float(row[name]) for name in ("% feasible", "mean", "ties")]
    assert actual == pytest.approx(expected, abs=0.01)


def test_a_solution_wins_against_none_and_means_are_paired():
    first = comparison.Outcome(1, np.array([1, 2, 4, 99, 50, np.nan, np.nan]), 1.0)
    second = comparison.Outcome(1, np.array([2, 2, 7, np.nan, np.nan, 1, np.nan]), 1.0)
    values = comparison.compare_outcomes(first, second, minimises=True)
    row = dict(zip(comparison.HEADER[2:], values, strict=True))
    assert [row[name] for name in ("wins", "ties", "losses")] == [4, 2, 1]
    assert (row["mean"], row["other % feasible"]) == pytest.approx((7 / 3, 400 / 7))
    interval = stats.t.interval(0.95, 2, -4 / 3, stats.sem([-1, 0, -3]))
    assert (row["95% from"], row["to"]) == pytest.approx(interval)


@pytest.mark.parametrize("argv", ["train --workdir=run", "evaluate --against=handmade"])
def test_a_domain_without_a_generator_gets_a_clear_error(plbs, argv):
    message = plbs.run(*argv.split(), "--problem=trap:WithoutGenerator", status=1).err
    assert "cannot generate instances" in message
