"""The searches of all problems, on generated instances."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments import inputs
from experiments.benchmarks.measure import Bench, Table
from plbs_jax import flowtime
from plbs_jax.domain import Domain
from plbs_jax.solver import Solver
from plbs_jax.strings import Records


def time_problems(bench: Bench) -> Table:
    """One search with the learned policy, and one with the hand-made guide."""
    rows: list[list] = []
    for name, domain, instance_data in generate_instances():
        solve = functools.partial(
            Solver[Any](domain).solve, instance_data, beam_width=bench.beam_width
        )
        runs = [
            bench.time(functools.partial(solve, policy=policy, refine=False))
            for policy in ("default", "handmade")
        ]
        rows.append(
            [name, *(x for result, seconds in runs for x in (result.objective, 1e3 * seconds))]
        )
    return ["problem", "learned", "ms", "hand-made", "its ms"], rows


def compare_flowtime(bench: Bench) -> Table:
    """Against a flowtime baseline: at equal width, and with ten times our time limit."""
    rng, rows = np.random.default_rng(0), []
    shops = {
        "100x20, uniform": rng.integers(1, 100, (100, 20)),
        "80x35, log-normal": np.ceil(rng.lognormal(3, 0.8, (80, 35))),
        "130x7, two peaks": rng.integers(1, 20, (130, 7)) + 80 * (rng.random((130, 7)) < 0.3),
        "170x15, geometric": rng.geometric(0.03, (170, 15)),
        "300x12, narrow": rng.integers(40, 61, (300, 12)),
        "90x3, job times machine": np.ceil(rng.gamma(4, 8, (90, 3)) * rng.random((90, 1))),
    }
    for name, times in shops.items():
        path, times = bench.scratch / "shop.txt", times.astype(int)
        lines = (" ".join(f"{machine} {time}" for machine, time in enumerate(x)) for x in times)
        path.write_text("\n".join(["{} {}".format(*times.shape), *lines]))
        search_once = functools.partial(
            flowtime.solve, times, beam_width=bench.beam_width, refine=False
        )
        time_ratio = bench.time(search_once)[1] / bench.run_baseline(str(path), bench.beam_width)[1]
        objective = flowtime.solve(times, time_limit=2).objective
        baseline = bench.run_baseline(str(path), 0, 1, "20")[0]
        rows.append([name, time_ratio, objective, baseline, 100 * (objective / baseline - 1)])
    return ["shop", "time at equal width", "ours, 2 s", "baseline, 20 s", "% above"], rows  # type: ignore[return-value]


def generate_instances() -> Iterator[tuple[str, Domain, Any]]:
    """Yields a name, the domain and a raw instance for each shipped problem."""
    rng = np.random.default_rng(0)
    strings, times = rng.integers(4, size=(10, 600)), rng.integers(1, 100, (100, 20))
    patterned = Records.of(strings).with_patterns(*rng.integers(4, size=(2, 3, 30)))
    routes = np.stack([rng.random((20, 20)).argsort(), times[:20]], axis=-1).tolist()
    for name, size, instance_data in [
        ("lcs", "10x600x4", strings),
        ("constrained", "10x600x4, six patterns", patterned),
        ("scs", "30x60x20", rng.integers(20, size=(30, 60))),
        *((name, "100x20", times) for name in ("flowshop", "flowtime", "makespan")),
        ("jobshop", "20x20", routes),
    ]:
        yield f"{name} {size}", inputs.load_problem(name), instance_data
