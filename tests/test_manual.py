"""The examples in the manual. Those of docs/extending.md have a file of their own."""

import importlib
import re
import shlex
import shutil

import pytest
from conftest import ROOT

from experiments import cli

PAGES = [ROOT / "README.md", ROOT / "BUILD.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT_RUN_FLAGS = {"train": ["--iterations=1", "--beam_width=4", "--cpu_devices=1"]}


def find_commands(page):
    """Returns the arguments of each call of `plbs` in the shell examples of a page."""
    text = "\n".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    return list(map(shlex.split, re.findall(r"\bplbs ([^&\n]*)", text.replace("\\\n", ""))))


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/learning.md"])
def test_the_python_examples_run(page, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": "__main__"})


@pytest.mark.parametrize("page", ["drivers.md", "problems.md", "learning.md"])
def test_the_shell_examples_run(page, plbs):
    for directory in "examples", "tutorials", "docs/inputs":
        shutil.copytree(ROOT / directory, plbs.directory / directory)
    assert find_commands(ROOT / "docs" / page)
    for name, *args in find_commands(ROOT / "docs" / page):
        if name != "benchmark":  # It requires the C++ baseline.
            assert plbs.run(name, *args, *SHORT_RUN_FLAGS.get(name, [])).out


def test_the_first_command_of_the_readme_trains_and_solves(plbs):
    for directory in "tutorials", "docs/inputs":
        shutil.copytree(ROOT / directory, plbs.directory / directory)
    train_flags = re.search(r"-m experiments.train (.*?) &&", (ROOT / "README.md").read_text())[1]
    plbs.run("train", *train_flags.split(), *SHORT_RUN_FLAGS["train"])
    solve_command = find_commands(ROOT / "README.md")[0]
    assert re.search(r"objective \d{3} ", plbs.run(*solve_command, "--norefine").out)


def test_the_commands_that_need_other_data_or_machines_have_valid_flags():
    for name, *args in (command for page in PAGES for command in find_commands(page)):
        cli.parse_flags(
            importlib.import_module(f"experiments.{name}").FLAGS, args, takes_files=True
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!https://)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            assert re.search(
                rf"^#+ {anchor.replace('-', '.')}$",
                target.read_text().replace("'", ""),
                re.I | re.M,
            )
