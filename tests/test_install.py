"""The package as users get it."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

SOLVE_MODEL = """
import numpy as np
from plbs_jax import dypdl
from plbs_jax.dypdl.examples import bin_packing

result = dypdl.solve(bin_packing.make_model(np.array([6, 5, 5, 4]), 10), refine=False)
print(result.objective, result.optimal)
"""


def run_process(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_trains_and_solves(source, tmp_path):
    pip, copy, target = (sys.executable, "-m", "pip"), tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "runs", "tests", "__pycache__"))
    if source == "wheel":
        run_process(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@localhost commit -m all",
        ):
            run_process("git", *command.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    run_process(*pip, "install", "--no-deps", "--no-build-isolation", "--target", target, package)
    shutil.rmtree(copy)

    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(target)}}
    locations = run_process(
        sys.executable,
        "-c",
        "import experiments, plbs_jax; print(experiments, plbs_jax)",
        **options,
    )
    assert locations.count(str(target)) == 2
    train = "--flagfile=quick.flags", "--iterations=2", "--validation_size=2"
    run_process(sys.executable, "-m", "experiments.train", *train, "--workdir=run", **options)
    for policy in "default", "run/policy.msgpack":
        solve = target / "bin/plbs", "solve", ROOT / "examples/dna.txt", "--norefine"
        assert re.search(r"length \d{3} ", run_process(*solve, f"--policy={policy}", **options))

    solve = target / "bin/plbs", "solve", "--norefine"
    job_shop = "--problem=jobshop", ROOT / "docs/inputs/jobshop.txt", "--beam_width=4"
    assert re.search(r"15 machines: makespan \d{4} ", run_process(*solve, *job_shop, **options))
    assert run_process(sys.executable, "-c", SOLVE_MODEL, **options).split() == ["2", "True"]
