"""The shared command line: flags, flagfiles, errors and signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from absl import flags
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments import arguments, cli
from plbs_jax import InputError

pytestmark = pytest.mark.quick


def define_flags():
    values = flags.FlagValues()
    flags.DEFINE_string("workdir", None, "Where to write.", flag_values=values)
    flags.DEFINE_integer("beam_width", 50, "Nodes kept.", lower_bound=1, flag_values=values)
    flags.DEFINE_float("rate", 1e-3, "Step size.", lower_bound=0, flag_values=values)
    flags.DEFINE_bool("refine", True, "Refine.", flag_values=values)
    flags.DEFINE_enum("labels", "path", ["path", "nested"], "Labels.", flag_values=values)
    flags.DEFINE_list("sizes", [], "Sizes.", flag_values=values)
    flags.DEFINE_multi_integer("seed", [0], "Seeds.", flag_values=values)
    return values


def parse_args(*argv):
    """Returns the flags that `argv` sets, and its positional arguments."""
    values = define_flags()
    files = cli.parse_flags(values, argv, takes_files=True)
    return {name: values[name].value for name in values if values[name].present}, files


def get_exit_status(main, *argv, values=None, **options):
    with mock.patch("sys.argv", ["plbs", *argv]), pytest.raises(SystemExit) as stop:
        cli.run_command(main, define_flags() if values is None else values, "Does it.\n", **options)
    return stop.value.code


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("argv", "expected", "files"),
    [
        ("a --beam_width 50 - b", {"beam_width": 50}, ["a", "-", "b"]),
        ("--beam-width=3 --beam_width=4", {"beam_width": 4}, []),
        ("--refine false a", {"refine": False}, ["a"]),
        ("--refine a", {"refine": True}, ["a"]),
        ("--norefine a", {"refine": False}, ["a"]),
        ("--no-refine --refine=Yes", {"refine": True}, []),
        ("--seed -1 --seed=2", {"seed": [-1, 2]}, []),
        ("--workdir=~/run", {"workdir": os.path.expanduser("~/run")}, []),
        ("-- --refine", {}, ["--refine"]),
    ],
)
def test_command_lines(argv, expected, files):
    assert parse_args(*argv.split()) == (expected, files)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff--beam_width=3\r\n\r\n--norefine\r\n", {"beam_width": 3, "refine": False}),
        ("# note\n// note\n  --beam_width 3  ", {"beam_width": 3}),
        ("--beam_width = 3", {"beam_width": 3}),
        ("--refine false", {"refine": False}),
        ("--norefine  # slow", {"refine": False}),
        ("--refine\t# slow", {"refine": True}),
        ("--workdir=run#1  # the first", {"workdir": "run#1"}),
        ("--workdir=my runs/it's // note", {"workdir": "my runs/it's"}),
        ('--workdir="C:\\new runs\\#1\\"  # "note"', {"workdir": "C:\\new runs\\#1\\"}),
        ("--workdir 'a # b'", {"workdir": "a # b"}),
        ("--workdir=\\\\host\\temp", {"workdir": "\\\\host\\temp"}),
    ],
)
def test_flagfiles(text, expected):
    Path("a.flags").write_bytes(text.encode())
    assert parse_args("--flagfile", "a.flags") == (expected, [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("beam_width=3", "with its dashes"),
        ("--beam_width  # none", "needs a value"),
        ('--workdir="a b', "quotes"),
        ("--workdir=\u201ca b\u201d", "quotes"),
        ("--workdir=a --norefine", "one flag on a line"),
        ("--workdir=a \\", "one flag on a line"),
        ("--flagfile=a.flags", "includes itself"),
        ("--flagfile=b.flags", "b.flags does not exist"),
    ],
)
def test_errors_in_a_flagfile_name_the_line(line, cause):
    Path("a.flags").write_text(f"# note\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=f"^a.flags, line 2: .*{cause}"):
        parse_args("--flagfile=a.flags")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--beam_widht=3", "Did you mean: beam_width"),
        ("--noworkdir", "Unknown command line flag 'noworkdir'"),
        ("--beam_width=0", "--beam_width=0: .* positive integer"),
        ("--beam_width=wide", "--beam_width=wide"),
        ("--labels=all", "path.nested"),
        ("--refine maybe", "--refine=maybe"),
        ("--norefine false", "does not take an argument"),
    ],
)
def test_wrong_flags_and_values_are_named(line, cause):
    Path("a.flags").write_text(line)
    with pytest.raises(InputError, match=cause):
        parse_args("--flagfile=a.flags")


def test_nested_flagfiles_are_relative_and_later_flags_win():
    Path("sub").mkdir()
    Path("sub/base.flags").write_text("--beam_width=1\n--rate=1\n--labels=nested")
    Path("sub/a.flags").write_text("--labels=path\n--flagfile=base.flags\n--rate=2")
    values, _ = parse_args("--rate=9", "--flagfile=sub/a.flags", "--beam_width=3")
    assert values == {"beam_width": 3, "rate": 2.0, "labels": "nested"}


def test_shipped_flagfiles_are_the_fallback_for_bare_names(tmp_path, monkeypatch):
    monkeypatch.setattr(arguments, "SHIPPED_FLAGFILES", tmp_path / "shipped")
    Path("shipped").mkdir()
    Path("shipped/quick.flags").write_text("--beam_width=7")
    assert parse_args("--flagfile=quick.flags")[0] == {"beam_width": 7}
    for directory in "mine", "experiments/flags":
        with pytest.raises(InputError, match=r"does not exist.*quick\.flags"):
            parse_args(f"--flagfile={directory}/quick.flags")
    Path("quick.flags").write_text("--beam_width=8")
    assert parse_args("--flagfile=quick.flags")[0] == {"beam_width": 8}


@settings(derandomize=True, database=None, deadline=None)
@given(
    workdir=st.text(st.sampled_from("a \t\"'#/\\~-=é\x85\u2028")),
    rate=st.floats(0, allow_infinity=False),
    refine=st.booleans(),
    sizes=st.lists(st.sampled_from(["1", "a b", "c,d"])),
    seed=st.lists(st.integers(), min_size=1),
)
def test_format_flagfile_round_trips(tmp_path_factory, **flag_values):
    path = tmp_path_factory.getbasetemp() / "saved.flags"
    path.write_text(
        arguments.format_flagfile(
            flag_values | {"seed": tuple(flag_values["seed"]), "labels": None}
        ),
        encoding="utf-8",
    )
    if flag_values["workdir"].startswith("~/"):  # It is expanded, as on the command line.
        flag_values["workdir"] = os.path.expanduser(flag_values["workdir"])
    assert parse_args(f"--flagfile={path}")[0] == flag_values


def test_parsing_again_resets_the_flags():
    values = define_flags()
    cli.parse_flags(values, ["--beam_width=3"])
    cli.parse_flags(values, [])
    assert (values.beam_width, values["beam_width"].present) == (50, 0)


def test_help_lists_the_flags(capsys):
    assert get_exit_status(pytest.fail, "--unknown", "-h") == 0
    text = capsys.readouterr().out
    assert text.startswith("Does it.")
    assert "--beam_width: Nodes kept." in text


def test_main_gets_the_files_and_sets_the_status():
    assert get_exit_status(len, "a", "b", takes_files=True) == 2
    assert get_exit_status(lambda files: None) == 0


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["stray\x1b"], "unexpected argument 'stray\\x1b'; write flags as --name=value"),
        (["--workdir", "--norefine"], "--workdir needs a value"),
        (["--refine", "1"], "'1' may be a file or a value; use --refine=..."),
        (["--flagfile=1"], "flagfile 1 is not UTF-8 text; save it as UTF-8"),
        (["--workdir=missing"], "missing: No such file or directory"),
    ],
)
def test_errors_are_one_line(argv, message, capsys):
    Path("1").write_text("--norefine", encoding="utf-16")
    values = define_flags()
    assert get_exit_status(lambda files: os.listdir(values.workdir), *argv, values=values) == 1
    assert capsys.readouterr() == ("", f"error: {message}\n")


@pytest.mark.parametrize("number", cli.STOP_SIGNALS)
def test_a_signal_unwinds_any_command_and_keeps_its_output(number, capsys):
    def main(_):
        try:
            signal.raise_signal(number)
        finally:
            print("partial result")

    assert get_exit_status(main) == 128 + number
    assert capsys.readouterr() == ("partial result\n", "")


@pytest.mark.parametrize("number", cli.STOP_SIGNALS)
def test_a_signal_sets_the_stop_event(number):
    stop = cli.Stop()
    with stop.catch_signals():
        signal.raise_signal(number)
    assert (stop.is_set(), stop.status) == (True, 128 + number)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`time_limit=5` requires `refine=True`", "--time_limit=5 requires --refine"),
        ("`refine=False`, `examples`", "--norefine, --train_files"),
        ("`labels='nested'` or `separator=';'`", "--labels=nested or --separator=';'"),
    ],
)
def test_parameters_are_translated_to_flags(message, expected):
    assert cli.translate_parameters(message) == expected


def print_in_a_process(expression, **options):
    script = (
        "from absl import flags; from experiments import cli;"
        f"cli.run_command(lambda files: print({expression}), flags.FlagValues(), '')"
    )
    root = Path(cli.__file__).parents[1]
    return subprocess.run([sys.executable, "-c", script], cwd=root, **options)


def test_results_are_utf8_in_any_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert print_in_a_process("chr(0xE9)", capture_output=True).stdout.strip() == "é".encode()


@pytest.mark.parametrize("size", [1, 10**6])
def test_a_closed_pipe_is_quiet(size):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = print_in_a_process(f"'a' * {size}", stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (result.returncode, result.stderr) == (141, b"")
