"""Checkpoints of earlier releases still resume. `test_fixtures.py` describes the directories."""

import json
import shutil

import pytest
from reference import FIXTURES, get_fixture_name

from plbs_jax.storage import checkpoint

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

RESUMABLE_RUNS = sorted(path.parent for path in FIXTURES.glob("version_*/*/checkpoint.msgpack"))
# This run is from release 0.1.0, whose flagfile omitted the defaults of that release.
EXTRA_FLAGS = {"version_1/lcs_paper": ["--loss=lbest", "--labels=all_paths"]}


@pytest.mark.parametrize("run", RESUMABLE_RUNS, ids=get_fixture_name)
def test_a_stored_run_resumes(run, plbs):
    shutil.copytree(FIXTURES / "modules", plbs.directory, dirs_exist_ok=True)
    resumed = shutil.copytree(run, plbs.directory / "run")
    flags = "--flagfile=run/train.flags", *EXTRA_FLAGS.get(get_fixture_name(run), ())
    plbs.run("train", *flags, "--workdir=run", "--iterations=4")
    assert checkpoint.load(resumed / "checkpoint.msgpack", "checkpoint")["iteration"] == 4
    for old_directory in (path.parent for path in run.rglob("metrics.jsonl")):
        new_directory = resumed / old_directory.relative_to(run)
        metrics = (new_directory / "metrics.jsonl").read_text()
        assert metrics.startswith((old_directory / "metrics.jsonl").read_text())
        assert json.loads(metrics.splitlines()[-1])["iteration"] == 4
        assert "--exploration_iterations=0" in (new_directory / "train.flags").read_text()
        old_policy, new_policy = (
            checkpoint.load(directory / "policy.msgpack", "policy")
            for directory in (old_directory, new_directory)
        )
        assert new_policy["features"] == old_policy["features"]
