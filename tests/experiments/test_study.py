"""The study command."""

import csv
import json
import shutil
import statistics

import pytest
import reference
from conftest import ROOT, isolate_imports

from experiments import cli, study
from experiments.studies import grid
from plbs_jax import InputError, lcs

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")


def make_cells(*argv):
    cli.parse_flags(study.FLAGS, ["--workdir=unused", *argv])
    return grid.make_cells(study.FLAGS)


def test_a_study_reports_every_cell_and_repeats_none(plbs):
    texts = reference.to_texts(reference.make_random_strings(0, 4, 30, 4))
    (plbs.directory / "a.txt").write_text("\n".join(texts))
    (plbs.directory / "known.csv").write_text("group,old_w2,old_w600\na.txt,1,99\n")
    flags = (
        *(
            "study",
            *reference.TINY_RUN,
            "--workdir=out",
            "--cpu_devices=1",
            "--published=known.csv",
        ),
        "--variant=ub1 loss=ub margin=1",
        "--grid=files test_files=a.txt test_widths=2 loss=lln seed=1",
    )
    first = plbs.run(*flags, "--grid=losses loss=lln,ub1 test_size=5 seed=0,1")
    with (plbs.directory / "out/results.csv").open() as file:
        on_file, *rows = csv.DictReader(file)
    assert [row["loss"] + row["seed"] for row in rows] == ["lln0", "lln1", "ub10", "ub11"]
    assert f"{statistics.fmean(float(row['w4']) for row in rows[:2]):.2f} ± " in first.out
    assert (plbs.directory / "out/losses.png").read_bytes().startswith(b"\x89PNG")

    run = plbs.directory / "out/runs" / on_file["run"]
    assert on_file["run"] == rows[1]["run"]
    for column, policy in ("w2", run / "policy.msgpack"), ("ex_w2", "ex"):
        assert (
            float(on_file[column])
            == lcs.solve(texts, policy=policy, beam_width=2, refine=False).length
        )
    counts = next(line for line in first.out.splitlines() if "| trained" in line)
    assert [cell.strip() for cell in counts.split("|")[2:-1]] == ["w2", "1", "0", "0"]

    # A run in a batch of several losses is the run that its flagfile describes.
    run = plbs.directory / "out/runs" / rows[3]["run"]
    plbs.run("train", f"--flagfile={run / 'train.flags'}", "--workdir=alone", "--cpu_devices=1")
    together, alone = (
        [
            json.loads(line).get("loss", 0)
            for line in (directory / "metrics.jsonl").read_text().splitlines()
        ]
        for directory in (run, plbs.directory / "alone")
    )
    assert together == pytest.approx(alone, rel=1e-3)

    before = {path: path.stat().st_mtime_ns for path in plbs.directory.glob("out/runs/*/*")}
    second = plbs.run(*flags, "--grid=losses loss=lln,ub1,pf test_size=5 seed=0,1")
    assert "2 runs of" in second.err
    assert "7 of 7 cells" in second.err
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())


USER_FILES = {
    "problem.py": "from knapsack import Knapsack\nfrom sizes import SIZE\n"
    "class Problem(Knapsack):\n    size = (SIZE,)\n",
    "sizes.py": "SIZE = 8\n",
    "loss.py": "import numpy\nWEIGHTS = numpy.loadtxt('weights.txt')\ndef loss(): pass\n",
    "weights.txt": "1\n",
}


@pytest.mark.parametrize(
    ("file", "appended", "changes"),
    [
        ("knapsack.py", "Knapsack.minimises = True", (True, True)),
        ("sizes.py", "UNUSED = 1", (True, True)),
        ("linear.py", "Linear.scale = 2", (True, False)),
        ("loss.py", "def loss(): return 1", (True, False)),
        ("weights.txt", "2", (True, False)),
        ("knapsack.py", "# A comment.", (False, False)),
    ],
)
def test_editing_user_code_invalidates_results(file, appended, changes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(reference.FIXTURES / "modules", tmp_path, dirs_exist_ok=True)
    for name, text in USER_FILES.items():
        (tmp_path / name).write_text(text)

    def get_names():
        flags = "--problem=problem:Problem", "--network=linear:Linear", "--loss=loss:loss"
        with isolate_imports(tmp_path):
            (cell,) = make_cells(*flags, "--grid=a seed=0")
        return cell.run, cell.trial.name

    run, trial = get_names()
    with (tmp_path / file).open("a") as stream:
        print(appended, file=stream)
    new_run, new_trial = get_names()
    assert (new_run != run, new_trial != trial) == changes


def test_the_shipped_studies_are_valid():
    small = make_cells("--flagfile=study_small.flags")
    assert len({cell.values.loss for cell in small}) == 8
    assert len({cell.batch for cell in small}) == 2
    assert (
        len({c.grid for c in make_cells("--flagfile=study.flags", "--only=losses,bootstrapped")})
        == 2
    )


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ([], "no --grid"),
        (["--grid=loss=pf,pl"], "expected a name"),
        (["--grid=../up seed=0"], "expected a name"),
        (["--grid=a seed=0 seed=1"], "different keys"),
        (["--grid=a seed=0", "--only=b"], "the grids are a"),
        (["--grid=a los=pf"], "Did you mean: loss"),
        (["--grid=a loss=pf,hinge"], "cell 'a loss=hinge'"),
        (["--grid=a loss=pf,ub margin=1"], "`margin` requires ub"),
        (["--grid=a time_limit=5"], "cannot set --time_limit"),
        (["--grid=a test_widths=wide"], "wide"),
        (["--grid=a sizes=5x600x4", f"--test_files={ROOT / 'examples/dna.txt'}"], "trained for 5"),
    ],
)
def test_errors_are_raised_before_any_work(argv, cause):
    with pytest.raises(InputError, match=cause):
        make_cells(*argv)
