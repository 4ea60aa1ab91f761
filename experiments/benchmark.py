"""Times the search against the C++ baseline, both in one run, on one core and on all.

    python -m experiments.benchmark --baseline=./bs_ex [FILE...] [--suites=search,batch]

Each FILE is in the benchmark format; without any, generated instances serve. Times are the best
of --repeats, once compiled, with tables and the check of the solution included. Core counts
other than all require Linux.
The cabs suite compares with didppy instead, on files of any --problem of ours.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from absl import flags
lazy import jax

from experiments import cli, inputs, tables
from plbs_jax import InputError
from plbs_jax.storage import plugins
lazy from experiments.benchmarks import measure
lazy from plbs_jax.backend import resources

_SUITES = {
    "search": "searching:time_searches",
    "batch": "searching:time_batches",
    "small": "searching:time_small_instances",
    "scaling": "searching:measure_scaling",
    "accelerator": "searching:time_accelerator",
    "anytime": "searching:measure_convergence",
    "problems": "problems:time_problems",
    "flowtime": "problems:compare_flowtime",
    "kernels": "kernels:count_kernels",
    "cabs": "cabs:race",
    "dypdl": "dypdl:race",
    "process": "processes:time_solve_command",
    "training": "training:time_training",
    "devices": "processes:measure_device_scaling",
}

FLAGS = flags.FlagValues()
flags.DEFINE_string("baseline", None, "The compiled C++ baseline.", flag_values=FLAGS)
flags.DEFINE_string("problem", "lcs", "For the cabs suite.", flag_values=FLAGS)
flags.DEFINE_string(
    "domain", None, "For the dypdl suite: a domain file, or an example's name.", flag_values=FLAGS
)
flags.DEFINE_float("time_limit", 10, "For the dypdl suite.", lower_bound=0, flag_values=FLAGS)
flags.DEFINE_list("suites", "search,batch", f"Any of {', '.join(_SUITES)}.", flag_values=FLAGS)
flags.DEFINE_list(
    "cores",
    "1,all" if hasattr(os, "sched_setaffinity") else "all",
    "Run the suites on each of these core counts.",
    flag_values=FLAGS,
)
flags.DEFINE_string("policy", "default", "A policy file, or default or ex.", flag_values=FLAGS)
flags.DEFINE_integer("beam_width", 600, "For the search suite.", lower_bound=1, flag_values=FLAGS)
flags.DEFINE_integer("repeats", 3, "Repetitions of each timing.", lower_bound=1, flag_values=FLAGS)
flags.DEFINE_string(
    "target_config",
    None,
    "For the kernels suite: XLA's description of a GPU to compile for.",
    flag_values=FLAGS,
)
flags.DEFINE_string("plot", None, "The figure file of the anytime suite.", flag_values=FLAGS)


def main(paths: list[str]) -> int:
    if unknown := set(FLAGS.suites) - set(_SUITES):
        raise InputError(f"--suites: {unknown.pop()} is not one of {', '.join(_SUITES)}")
    if FLAGS.plot and "anytime" not in FLAGS.suites:
        raise InputError("--plot requires --suites=anytime")
    if FLAGS.target_config and "kernels" not in FLAGS.suites:
        raise InputError("--target_config requires --suites=kernels")
    if FLAGS.problem != "lcs" and FLAGS.suites != ["cabs"]:
        raise InputError("only --suites=cabs takes another --problem")
    if FLAGS.cores != ["all"]:
        return max(_run_pinned(cores, paths) for cores in FLAGS.cores)
    warnings.filterwarnings("ignore", "os.fork")  # A child only pins itself and starts a program.
    domain = inputs.load_problem(FLAGS.problem)
    with tempfile.TemporaryDirectory() as temporary_directory:
        bench = measure.Bench(
            FLAGS.baseline and os.path.abspath(FLAGS.baseline),
            domain,
            inputs.list_instance_files(paths),
            # The dypdl suite loads the policy for each model's own domain.
            domain.policies.load("default" if FLAGS.suites == ["dypdl"] else FLAGS.policy),
            FLAGS.beam_width,
            FLAGS.repeats,
            Path(temporary_directory),
            FLAGS.plot,
            FLAGS.domain,
            FLAGS.time_limit,
            FLAGS.policy,
            FLAGS.target_config,
        )
        for name in FLAGS.suites:
            device = jax.devices()[0].device_kind
            core_count = resources.get_core_count()
            print(f"\n## {name}: {device}, cores: {core_count}, jax {jax.__version__}\n")
            suite = plugins.load(f"experiments.benchmarks.{_SUITES[name]}")
            print(tables.format_markdown(*suite(bench)), end="", flush=True)
    return 0


def _run_pinned(cores: str, paths: list[str]) -> int:
    """Runs this command again on fewer cores, since JAX counts them only at startup."""
    allowed = measure.get_allowed_cores()
    if cores != "all" and not (cores.isdigit() and 1 <= int(cores) <= len(allowed)):
        raise InputError(f"--cores: expected all or a number from 1 to {len(allowed)}, not {cores}")
    selected = allowed if cores == "all" else allowed[: int(cores)]
    argv = [FLAGS[name].serialize() for name in FLAGS if FLAGS[name].present]
    command = [sys.executable, "-m", "experiments.benchmark", *argv, "--cores=all", "--", *paths]
    return subprocess.call(command, preexec_fn=lambda: os.sched_setaffinity(0, selected))


if __name__ == "__main__":
    cli.run_command(main, FLAGS, __doc__, takes_files=True)
