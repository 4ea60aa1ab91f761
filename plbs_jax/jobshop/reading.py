"""Reads and checks job shops. docs/files.md describes the formats."""

import itertools
import numbers as number_types
from typing import Any

import numpy as np

from plbs_jax import InputError
from plbs_jax.jobshop.instance import JobShop, make_job_shop
from plbs_jax.shops import benchmark_lines, labels, numbers, operations, sources
from plbs_jax.shops.benchmark_lines import Line
from plbs_jax.shops.table import Options, Table
from plbs_jax.storage import tables

_TAILLARD_WIDTH = 6  # He adds two seeds and two bounds to the sizes.


def read_shops(source: Any, **options: Any) -> list[JobShop]:
    """Returns each instance in a file or a data frame. See `sources.read_shops` for options."""
    return sources.read_shops(source, _parse_benchmark, _parse_table, **options)


def make_shop(instance: Any) -> JobShop:
    """Checks a data frame, or a list of (machine, time) pairs for each job.

    Machines are indices from 0, or any other hashable names.
    """
    if isinstance(instance, JobShop):
        return instance
    if tables.is_data_frame(instance):
        return sources.warn_of_notes(read_shops(instance))[0]
    try:
        routes = [[(machine, time) for machine, time in route] for route in instance]
        machines = [machine for route in routes for machine, _ in route]
        indices = {machine: index for index, machine in enumerate(dict.fromkeys(machines))}
        values = np.array([time for route in routes for _, time in route])
    except TypeError, ValueError:
        values = np.array(None)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not values.size:
        raise InputError("expected, for each job, a list of (machine, processing time) pairs")
    locations = [(job, step) for job, route in enumerate(routes) for step in range(len(route))]
    times, scale = numbers.scale_times(
        values, lambda index: "job {}, operation {}".format(*locations[index])
    )
    names = tuple(map(numbers.format_value, indices))
    are_numbers = all(isinstance(machine, number_types.Real) for machine in indices)
    if are_numbers and sorted(indices) == list(range(len(indices))):
        indices, names = {machine: int(machine) for machine in indices}, ()
    pairs = zip(map(indices.__getitem__, machines), times.tolist(), strict=True)
    routes = [list(itertools.islice(pairs, len(route))) for route in routes]
    return make_job_shop(routes, scale=scale, machine_names=names)


def _parse_table(table: Table, options: Options) -> JobShop:
    listed = operations.parse(table, options)
    return make_job_shop(
        listed.routes,
        scale=listed.scale,
        job_names=listed.job_names,
        machine_names=listed.machine_names,
        notes=listed.notes,
    )


def _parse_benchmark(text: str, options: Options) -> list[JobShop] | None:
    """Returns each instance, or `None` for a text that does not start with sizes."""
    line_iterator = benchmark_lines.split_lines(text)
    lines = list(itertools.islice(line_iterator, 2))
    if len(lines) < 2 or not _holds_sizes(*lines):
        return None
    lines += line_iterator
    shops, index = list[JobShop](), 0
    while index < len(lines):
        sizes = lines[index]
        if len(sizes.words) not in (2, _TAILLARD_WIDTH):
            raise benchmark_lines.refuse_extra_line(sizes)
        job_count, machine_count = benchmark_lines.parse_sizes(sizes)
        body = lines[index + 1 : index + 1 + 2 * job_count]
        if len(body) < job_count:
            raise InputError(
                f"{sizes.location} says {job_count} jobs, but only {len(body)} rows follow"
            )
        is_taillard = len(sizes.words) == _TAILLARD_WIDTH
        if is_taillard or _holds_matrices(body, job_count, machine_count):
            shops.append(_parse_matrices(sizes, body, job_count, machine_count))
            index += 1 + 2 * job_count
        else:
            shops.append(_parse_pairs(body[:job_count], machine_count))
            index += 1 + job_count
    return shops


def _holds_sizes(first: Line, second: Line) -> bool:
    if not all(map(numbers.is_number, first.words)):
        return False
    if len(first.words) == _TAILLARD_WIDTH:
        return bool(second.caption) or len(second.words) != _TAILLARD_WIDTH
    has_header = any(benchmark_lines.is_below_header(line, 3) for line in (first, second))
    return len(first.words) == 2 and not has_header


def _lists_machines(lines: list[Line]) -> bool:
    """Whether each line is a permutation of the machines' numbers."""
    orders = (sorted(map(numbers.parse_number, line.words)) for line in lines)
    is_numeric = all(numbers.is_number(word) for line in lines for word in line.words)
    return is_numeric and all(map(numbers.is_counter, orders))


def _holds_matrices(body: list[Line], job_count: int, machine_count: int) -> bool:
    if len(body) < 2 * job_count or any(len(line.words) != machine_count for line in body):
        return False
    return _lists_machines(body[job_count:]) or _lists_machines(body[:job_count])


def _parse_matrices(sizes: Line, body: list[Line], job_count: int, machine_count: int) -> JobShop:
    """Parses a matrix of times and a matrix of machines, each with a row for each job."""
    if len(body) < 2 * job_count or any(len(line.words) != machine_count for line in body):
        raise InputError(
            f"{sizes.location}: expected {job_count} rows of {machine_count} times to follow, "
            "and then as many rows of machines"
        )
    time_lines, machine_lines = body[:job_count], body[job_count:]
    is_captioned = labels.find_named_axis(body[0].caption) == "machines"
    if is_captioned or (_lists_machines(time_lines) and not _lists_machines(machine_lines)):
        time_lines, machine_lines = machine_lines, time_lines
    times, scale = benchmark_lines.parse_times(time_lines)
    return _make_numbered_shop(machine_lines, machine_count, times, scale)


def _parse_pairs(body: list[Line], machine_count: int) -> JobShop:
    """Parses a line of `machine time` pairs for each job. It may end in "-1 -1"."""
    lines = []
    for line in body:
        words = line.words[:-2] if line.words[-2:] == ["-1", "-1"] else line.words
        if len(words) % 2:
            raise InputError(
                f"{line.location}: expected pairs of a machine and a time, got {len(words)} numbers"
            )
        lines.append(line._replace(words=words))
    times, scale = benchmark_lines.parse_times(lines, slice(1, None, 2))
    machine_lines = [line._replace(words=line.words[::2]) for line in lines]
    return _make_numbered_shop(machine_lines, machine_count, times, scale)


def _make_numbered_shop(
    machine_lines: list[Line], machine_count: int, times: np.ndarray, scale: int
) -> JobShop:
    """Pairs flat `times` with machines that are numbered from 0 or from 1."""
    rows = [
        benchmark_lines.parse_integers(machine_line, machine_line.words, "a machine")
        for machine_line in machine_lines
    ]
    first = int(all(0 not in row for row in rows))
    for line, row in zip(machine_lines, rows, strict=True):
        if max(row, default=0) >= first + machine_count:
            raise InputError(
                f"{line.location}: expected a machine from {first} to "
                f"{first + machine_count - 1}, got {max(row)}"
            )
    remaining_times = iter(times.tolist())
    routes = [[(machine - first, next(remaining_times)) for machine in row] for row in rows]
    names = tuple(map(str, range(1, machine_count + 1))) if first else ()
    return make_job_shop(routes, scale=scale, machine_names=names)
