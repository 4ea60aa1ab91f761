"""Particular models that were built in Python: what is translated, and what is refused."""

import math

import didppy as dp
import jax
import numpy as np
import oracle
import pytest

from plbs_jax import InputError, NoSolution, dypdl

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

COST = dp.IntExpr.state_cost()


def make_counter(target, limit=None, base_cost=7):
    """Counts down to 0 by 1 or by 3."""
    model = dp.Model()
    count = model.add_int_var(target=target, name="count")
    model.add_transition(dp.Transition("one", 2 + COST, effects=[(count, count - 1)]))
    model.add_transition(dp.Transition("three", 5 + COST, [count >= 3], [(count, count - 3)]))
    model.add_base_case([count == 0], cost=base_cost)
    model.add_state_constr(count <= (target if limit is None else limit))
    return model


def make_selection(make_cost, make_condition=None, float_cost=False, size=6):
    """Takes all items in some order. The arguments make a transition's parts from `(level, j)`."""
    model = dp.Model(float_cost=float_cost)
    item = model.add_object_type(number=size)
    remaining = model.add_set_var(item, list(range(size)), name="items (remaining)")
    level = model.add_int_var(target=1, name="water level")
    for j in range(size):
        conditions = [remaining.contains(j)] + (
            [make_condition(level, j)] if make_condition else []
        )
        effects = [(remaining, remaining.remove(j)), (level, level + j)]
        model.add_transition(dp.Transition(f"take {j}", make_cost(level, j), conditions, effects))
    model.add_base_case([remaining.is_empty()])
    return model


def test_path_may_be_longer_than_the_estimated_depth():
    result = dypdl.solve(make_counter(100))
    assert (result.objective, result.optimal) == (33 * 5 + 2 + 7, True)


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("base_cost", [7, -7])
def test_target_may_be_a_base_state(refine, base_cost):
    result = dypdl.solve(make_counter(0, base_cost=base_cost), refine=refine)
    assert (result.solution, result.objective, result.optimal) == ([], base_cost, True)


def test_target_that_violates_a_constraint_is_proven_infeasible():
    with pytest.raises(NoSolution) as error:
        dypdl.solve(make_counter(3, limit=2))
    assert error.value.proven


def test_start_is_validated_by_didppy():
    assert dypdl.solve(make_counter(3), start=["one"] * 3).solution == ["three"]
    with pytest.raises(InputError, match="no transition 'two'"):
        dypdl.solve(make_counter(3), start=["two"])
    with pytest.raises(InputError, match="base"):
        dypdl.solve(make_counter(3), start=["one"])


@pytest.mark.parametrize("divide", [lambda a, b: a / b, lambda a, b: a // b])
def test_divisions_that_are_dumped_alike_are_told_apart(divide):
    model = make_selection(
        lambda level, j: divide(level + j, 4) + dp.FloatExpr.state_cost(),
        lambda level, j: divide(level, 2) <= j + 1,
        float_cost=True,
    )
    assert oracle.check_random_walks(dypdl.compile_model(model)) > 30


def test_undecidable_division_is_refused():
    model = make_selection(lambda level, j: 1 + COST, lambda level, j: level // 2 <= 10**6)
    with pytest.raises(InputError, match=r"division in transition 'take 5' is / or //"):
        dypdl.compile_model(model)


def test_continuous_preconditions_use_float64():
    """0.1 + 0.2 exceeds 0.3 in float64, and equals it in float32."""
    model = dp.Model()
    load = model.add_float_var(target=0.1)
    model.add_transition(dp.Transition("add", 1 + COST, [load + 0.2 <= 0.3], [(load, 1.0)]))
    model.add_transition(dp.Transition("skip", 2 + COST, [load + 0.2 > 0.3], [(load, -1.5)]))
    model.add_base_case([load != 0.1])
    assert oracle.check_random_walks(dypdl.compile_model(model), 1) == 1


def test_members_with_other_trees_and_repeated_names_form_one_family():
    model, rng = dp.Model(), np.random.default_rng(0)
    item = model.add_object_type(number=9)
    done = model.add_set_resource_var(item, [], less_is_better=False)
    time = model.add_int_var(target=0)
    for j in range(9):
        conditions = [done.contains(int(i)) for i in rng.permutation(j)[: j // 2]]
        waiting = sum(done.contains(i).if_then_else(0, i * j) for i in range(9))
        cost = COST - time if j % 3 else (time > j).if_then_else(COST + waiting, COST)
        effects = [(done, done.add(j)), (time, time + 2 if j % 2 else dp.max(time, j))]
        model.add_transition(dp.Transition("do", cost, [~done.contains(j), *conditions], effects))
    model.add_base_case([done.len() == 9])
    compiled = dypdl.compile_model(model)
    assert [family.axes for family in compiled.structure.families] == [("_object_0",)]
    assert compiled.action_names[:3] == ["do", "do #2", "do #3"]
    assert oracle.check_random_walks(compiled, 5) == 45


def test_action_items_are_inferred_from_the_constants():
    compiled = dypdl.compile_model(make_selection(lambda level, j: level + COST))
    items = jax.jit(dypdl.DOMAIN.variant(compiled).problem.action_items)(compiled.instance)
    assert [items[compiled.actions[f"take {j}"]] for j in range(6)] == list(range(6))


def test_long_generated_sum_becomes_one_reduction():
    def make_model(size):
        model = make_selection(lambda level, j: 1 + COST, size=size)
        remaining = model.get_set_var("items (remaining)")
        model.add_dual_bound(sum(remaining.contains(j).if_then_else(1, 0) for j in range(size)))
        return dypdl.compile_model(model)

    assert make_model(10).structure == make_model(1200).structure


def test_rounding_error_does_not_raise_a_dual_bound():
    """In float64, 0.5 + 0.5 + 1.2 - 1.2 exceeds 1."""
    model = make_selection(lambda level, j: 1 + COST, size=3)
    shares = model.add_float_table([0.5, 0.5, 1.2])
    model.add_dual_bound(math.ceil(shares[model.get_set_var("items (remaining)")]))
    assert oracle.check_random_walks(dypdl.compile_model(model)) == 90


def test_unsupported_dual_bound_is_ignored_with_a_warning():
    model = make_counter(4)
    nodes = model.add_set_var(model.add_object_type(number=2), [0, 1])
    model.add_dual_bound(dp.minimum_spanning_tree(nodes, model.add_int_table([[0, 1], [1, 0]])))
    with pytest.warns(UserWarning, match="dual bound 1 is ignored.*minimum_spanning_tree"):
        assert dypdl.solve(model).objective == 14


@pytest.mark.parametrize(
    ("make_cost", "message"),
    [
        (lambda level, j: level + COST if j else dp.max(level, COST), "mixed cost operators"),
        (lambda level, j: dp.max(level, COST + 1), "mixed cost operators"),
        (lambda level, j: level * COST, r"'take 0' applies '\*' to the successor's cost"),
        (lambda level, j: level - COST, "the cost of transition 'take 0' is not supported"),
        (lambda level, j: COST + COST, "the cost of transition 'take 0' is not supported"),
        (lambda level, j: level, "the cost of transition 'take 0' is not supported"),
    ],
)
def test_unsupported_cost_is_refused_by_name(make_cost, message):
    with pytest.raises(InputError, match=message):
        dypdl.solve(make_selection(make_cost))


def test_unsupported_operator_in_a_transition_is_refused_by_name():
    model = make_counter(4)
    items = model.add_set_var(model.add_object_type(number=2), [0, 1])
    profit = dp.fractional_knapsack(items, model.get_int_var("count"), [1, 2], [1, 2])
    model.add_transition(dp.Transition("pack", preconditions=[profit > 1]))
    with pytest.raises(InputError, match="'fractional_knapsack' is not supported"):
        dypdl.solve(model)


@pytest.mark.parametrize("name", ["cost", "12"])
def test_ambiguous_name_is_refused(name):
    model = make_counter(4)
    model.add_int_var(target=0, name=name)
    with pytest.raises(InputError, match=f"the name '{name}' is reserved"):
        dypdl.solve(model)


def test_other_input_is_refused():
    with pytest.raises(InputError, match=r"expected a didppy\.Model, got str"):
        dypdl.solve("problem.yaml")
