"""Compile time, kernel counts and memory, for this device or for a GPU that is only described."""

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from experiments import inputs
from experiments.benchmarks import problems
from experiments.benchmarks.measure import Bench, Table
from plbs_jax import InputError, lcs, parallel, search, selfplay
from plbs_jax.domain import Domain
from plbs_jax.lcs import policies
lazy from plbs_jax import dypdl
lazy from plbs_jax.dypdl.examples import cvrp

_BATCH_SIZE = 64
_MIN_LEVEL_KERNELS = 10  # The loop that follows the backpointers has fewer.
_FREE_OPCODES = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_CONTROL_OPCODES = {"while", "conditional", "call"}


class _Computation(NamedTuple):
    """The kernels of an HLO computation and of those that it calls. A loop's body counts once."""

    kernel_count: int
    branch_count: int
    loops: list[_Computation]


def count_kernels(bench: Bench) -> Table:
    """One search of each problem, alone and in a batch, and a training step.

    Like the solver's, a search has a loop for the levels of a proof, and then one for the others.
    The kernels are those of the program's last large loop, which is the latter.
    """
    sharding = _make_gpu_sharding(bench.target_config) if bench.target_config else None
    rows: list[list] = []
    for name, function, args in _generate_programs(bench.beam_width):
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), args
        )
        start_seconds = time.process_time()
        with (
            mock.patch("jax.default_backend", return_value="gpu")
            if sharding
            else contextlib.nullcontext()
        ):
            options = parallel.OPTIONS["gpu"] if sharding else parallel.get_compiler_options()
            compiled: Any = jax.jit(function, compiler_options=options).lower(*shapes).compile()
        seconds = time.process_time() - start_seconds
        loops = _parse_program(compiled.as_text()).loops
        level = [loop for loop in loops if loop.kernel_count >= _MIN_LEVEL_KERNELS][-1]
        mebibytes = compiled.memory_analysis().temp_size_in_bytes // 2**20
        rows.append([name, seconds, level.kernel_count, level.branch_count, mebibytes])
    return ["program", "CPU seconds", "kernels", "inner loops and branches", "MiB"], rows


def _make_gpu_sharding(path: str) -> Any:
    try:
        topology = topologies.get_topology_desc(
            "gpu", "cuda", target_config=Path(path).read_text(), topology="1x1x1"
        )
    except (OSError, RuntimeError, NotImplementedError) as error:
        raise InputError(f"--target_config={path}: see docs/scaling.md ({error})") from None
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def _generate_programs(beam_width: int) -> Iterator[tuple[str, Callable, tuple]]:
    rng = np.random.default_rng(0)
    instances: list[tuple[str, Domain, Any]] = list(problems.generate_instances())
    for name in "flowtime", "makespan":
        instances.append(
            (f"{name} 100x60", inputs.load_problem(name), rng.integers(1, 100, (100, 60)))
        )
    with contextlib.suppress(ImportError):
        model = cvrp.generate(rng, 50)
        instances.append(("dypdl, CVRP 50", dypdl.DOMAIN.variant(model), model))
    for name, domain, raw_instance in instances:
        policy, instance = domain.policies.load(), domain.pad(domain.encode(raw_instance))
        run_search = functools.partial(
            search.beam_search, domain.problem, policy.guide, beam_width=beam_width, prove=True
        )
        batch = jax.tree.map(lambda x: np.broadcast_to(x, (_BATCH_SIZE, *x.shape)), instance)
        yield name, run_search, (policy.params, instance)
        yield f"{name}, batch", jax.vmap(run_search, (None, 0)), (policy.params, batch)

    size = lcs.Shape(20, 600, 4)
    guide = policies.make_guide(policies.describe("paper", 20, size))
    config = selfplay.Config(
        lcs.LCS, guide, (lcs.Uniform(size),), instances_per_iteration=_BATCH_SIZE
    )
    key = jax.random.key(0)
    state = jax.eval_shape(functools.partial(selfplay.init, config), key)
    yield "selfplay.step, 20x600x4", functools.partial(selfplay.step, config), (state, key)


def _parse_program(hlo_text: str) -> _Computation:
    matches = list(re.finditer(r"(?ms)^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", hlo_text))
    bodies = {match[2]: match[3] for match in matches}

    def parse_computation(body: str) -> _Computation:
        kernel_count, branch_count, loops = 0, 0, []
        for opcode, attributes in re.findall(r"(?m) = .*? ([a-z][\w-]*)\((.*)$", body):
            if opcode not in _CONTROL_OPCODES:
                kernel_count += opcode not in _FREE_OPCODES
                continue
            branch_count += opcode != "call"
            names = re.findall(r"%([\w.-]+)", re.sub(r"condition=%[\w.-]+", "", attributes))
            for callee in (parse_computation(bodies[name]) for name in names if name in bodies):
                kernel_count += callee.kernel_count
                branch_count += callee.branch_count
                loops += [callee] if opcode == "while" else callee.loops
        return _Computation(kernel_count, branch_count, loops)

    return parse_computation(next(match[3] for match in matches if match[1]))
