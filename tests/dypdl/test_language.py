"""Random models over the whole language, against didppy."""

import oracle
import pytest
import random_models

from plbs_jax import dypdl

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

SEEDS = 2, 7, 11, 19


def load_model(domain_seed, problem_seed=0, **counts):
    domain_text, _ = random_models.make_domain(domain_seed)
    return dypdl.parse(domain_text, random_models.make_problem(problem_seed, **counts))


def test_seeds_cover_the_language():
    used = set().union(*(random_models.make_domain(seed)[1] for seed in SEEDS))
    assert used == set().union(*random_models.TEMPLATES.values())
    structures = [load_model(seed).structure for seed in SEEDS]
    assert {x.cost_operator for x in structures} == {"+", "max", "min"}
    assert {x.cost_type for x in structures} == {"integer", "continuous"}
    assert {x.minimises for x in structures} == {True, False}


@pytest.mark.parametrize("seed", SEEDS)
def test_each_step_matches_didppy(seed):
    # The last instance has no padded item.
    instances = load_model(seed, 0), load_model(seed, 1), load_model(seed, 2, item_count=8)
    assert sum(oracle.check_random_walks(compiled, 10) for compiled in instances) > 30


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_each_step_of_a_grounded_model_matches_didppy(seed):
    assert oracle.check_random_walks(dypdl.compile_model(load_model(seed).model)) > 30


def test_sets_of_several_words_match_didppy():
    assert oracle.check_random_walks(load_model(SEEDS[0], item_count=35), 3) > 10


def test_optimum_is_proven_and_no_bound_is_false():
    for problem_seed in range(10):
        compiled = load_model(SEEDS[1], problem_seed)
        assert oracle.check_search(compiled, beam_width=256)
        oracle.check_search(compiled, beam_width=2)
