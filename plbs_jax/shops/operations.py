"""Reads a table with a row for each operation: its job, its machine and its processing time."""

import collections
import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from plbs_jax import InputError
from plbs_jax.shops import labels, numbers
from plbs_jax.shops.instance import Names, check_size
from plbs_jax.shops.table import Column, Options, Table
from plbs_jax.storage.quoting import excerpt

_MIN_DENSITY = 0.75  # Of all pairs of a job and a machine, for numbers to count as their ids.
_MAX_KEY_COLUMNS = 8  # Jobs and machines are looked for in this many leading columns.


class Operations(NamedTuple):
    """The operations of each job in processing order, as (machine index, scaled time)."""

    routes: list[list[tuple[int, int]]]
    scale: int
    job_names: Names
    machine_names: Names
    notes: tuple[str, ...]
    has_steps: bool  # Whether a column numbers the operations of each job.


def lists_operations(table: Table, options: Options) -> bool:
    """Whether the rows of a table are operations rather than jobs."""
    if options.time_column is not None:
        return True
    if options.rows or len(options.machine_columns or ()) > 1 or len(table.columns) < 3:
        return False
    jobs = next(
        (column for column in table.columns if labels.find_named_axis(column.heading) == "jobs"),
        None,
    )
    if options.job_column is not None:
        jobs = table.get_column("job_column", options.job_column)
    if jobs and not _fill_down(jobs).has_repeats:
        return False
    if jobs and any(
        labels.find_named_axis(column.heading) == "machines" for column in table.columns
    ):
        return True
    numeric = [column for column in table.columns if column.is_numeric]
    series_length = sum(labels.match_pattern([column.heading for column in numeric]))
    keys = [_fill_down(column) for column in table.columns[:_MAX_KEY_COLUMNS]]
    for first, second in itertools.combinations(keys, 2):
        # Numbered headings are machines, unless the pair accounts for all but one of them.
        other_count = series_length - first.is_numeric - second.is_numeric
        may_be_keys = not series_length or (other_count < 2 and len(table.locations) > 4)
        if may_be_keys and _index_grid(first, second):
            return True
    return False


def parse(table: Table, options: Options) -> Operations:
    """Returns the operations in a table. Without a column of steps, rows are in route order."""
    if len(options.machine_columns or ()) > 1:
        raise InputError("each row is an operation, so `machine_columns` must name one column")
    if len(table.columns) < 3:
        raise InputError("expected a row for each operation, with its job, machine and time")
    machines = times = None
    if options.machine_columns:
        machines = table.get_column("machine_columns", options.machine_columns[0])
    if options.time_column is not None:
        times = table.get_column("time_column", options.time_column)
    columns = [column for column in table.columns if column not in (machines, times)]
    if options.job_column is None:
        jobs = _find_jobs(columns)
    else:
        jobs = table.get_column("job_column", options.job_column)
    rows_by_job = collections.defaultdict(list)
    for row, name in enumerate(_fill_down(jobs).cells):
        rows_by_job[name].append(row)
    groups = list(rows_by_job.values())
    columns = [column for column in columns if column is not jobs]
    names_machines = machines or any(_get_axis(column) == "machines" for column in columns)
    if len(groups) == len(table.locations) and not names_machines:
        raise InputError(
            f"expected a row for each operation, but {jobs.label} names each job once; "
            "name the columns with `job_column` and `machine_columns`"
        )
    machines, times, steps = _assign_roles(columns, groups, machines, times)
    if len({jobs, machines, times}) < 3:
        raise InputError("`job_column`, `machine_columns` and `time_column` must differ")
    for column in _fill_down(jobs), machines:
        if "" in column.cells:
            location = table.locations[column.cells.index("")]
            raise InputError(f"{location}, {column.label}: the cell is empty; expected a name")
    check_size(len(groups), len(machines.distinct))
    values, scale = numbers.parse_times(
        times.cells, lambda row: f"{table.locations[row]}, {times.label}"
    )
    if steps and (step_numbers := steps.integers):
        groups = [sorted(rows, key=step_numbers.__getitem__) for rows in groups]
    indices = {name: index for index, name in enumerate(machines.distinct)}
    routes = [[(indices[machines.cells[row]], int(values[row])) for row in rows] for rows in groups]
    ignored = [column for column in table.columns if column not in (jobs, machines, times, steps)]
    notes = (*table.notes, *(f"{column.label} is ignored" for column in ignored))
    return Operations(routes, scale, tuple(rows_by_job), tuple(indices), notes, steps is not None)


def _fill_down(column: Column) -> Column:
    """Repeats each name in the empty cells below it, which is how merged cells are saved."""
    cells = column.cells[:1]
    for cell in column.cells[1:]:
        cells.append(cell or cells[-1])
    return dataclasses.replace(column, cells=cells)


def _is_grouped(column: Column) -> bool:
    """Whether equal cells are adjacent."""
    return sum(1 for _ in itertools.groupby(column.cells)) == len(column.distinct)


def _index_grid(first: Column, second: Column) -> bool:
    """Whether two columns hold nearly every pair of their values, each pair once."""
    row_count = len(first.cells)
    pair_count = len(set(zip(first.cells, second.cells, strict=True)))
    if pair_count < row_count or not (first.has_repeats and second.has_repeats):
        return False
    density = row_count / (len(first.distinct) * len(second.distinct))
    if first.is_numeric and second.is_numeric:
        is_sorted = _is_grouped(first) or _is_grouped(second)
        return density >= _MIN_DENSITY and row_count > 3 and (is_sorted or density == 1)
    return density == 1 or (density >= _MIN_DENSITY and row_count > 4)


def _get_axis(column: Column) -> labels.Axis | None:
    return labels.find_named_axis(column.heading) or labels.find_enumerated_axis(column.distinct)


def _find_jobs(columns: list[Column]) -> Column:
    """Returns the first column that is named for jobs, or else the first that groups the rows."""
    repeated = [column for column in columns if column.has_repeats and len(column.distinct) > 1]
    for column in *repeated, *columns:
        if _get_axis(column) == "jobs":
            return column
    candidates = [column for column in repeated if _get_axis(column) != "machines"]
    has_machines = len(candidates) < len(repeated)
    if candidates and (has_machines or _is_grouped(_fill_down(candidates[0]))):
        return candidates[0]
    raise InputError("each row seems to be an operation; name the column of jobs in `job_column`")


def _assign_roles(
    columns: list[Column], groups: list[list[int]], machines: Column | None, times: Column | None
) -> tuple[Column, Column, Column | None]:
    """Returns the columns of machines, times and steps. `groups` holds the rows of each job."""

    def varies_within_jobs(column: Column) -> bool:
        return any(len({column.cells[row] for row in rows}) > 1 for rows in groups)

    def is_ascending(column: Column) -> bool:
        values = column.integers or []
        return all(values[a] < values[b] for rows in groups for a, b in itertools.pairwise(rows))

    if machines is None:
        named = [column for column in columns if _get_axis(column) == "machines"]
        texts = [column for column in columns if not column.is_numeric and column.has_repeats]
        machines = _choose_machines(named or list(filter(varies_within_jobs, texts)), groups)
    numeric = [column for column in columns if column.is_numeric and column is not machines]
    if times is None:
        named = [column for column in numeric if labels.is_time_heading(column.heading)]
        times = named[0] if len(named) == 1 else None
    numeric = [column for column in numeric if column is not times]
    if len(numeric) > (machines is None) + (times is None):
        numeric = [column for column in numeric if varies_within_jobs(column)]
        numeric = [column for column in numeric if not numbers.is_counter(column.cells)]
    steps = [column for column in numeric if _numbers_operations(column, groups)]
    others = [column for column in numeric if column not in steps]
    if times is None and (others or steps):
        times = (others or steps).pop()
        if len(others) > (machines is None and not steps):
            times = times if machines is None and len(others) == len(steps) == 1 else None
    if times is None:
        raise InputError("each row seems to be an operation; name its time in `time_column`")
    if machines is None:
        unordered = others + [column for column in steps if not is_ascending(column)]
        if len(unordered) > 1 or not (unordered or steps):
            raise InputError(
                "each row seems to be an operation; name its machine in `machine_columns`"
            )
        machines = (unordered or steps)[-1]
    steps = [column for column in steps if column is not machines]
    return machines, times, steps[0] if steps else None


def _choose_machines(candidates: list[Column], groups: list[list[int]]) -> Column | None:
    """Returns the one candidate, or the first of several that differ only in notation."""
    if len(candidates) > 1:
        candidates = [
            column for column in candidates if not _numbers_operations(column, groups)
        ] or candidates
    combinations = set(zip(*(column.cells for column in candidates), strict=True))
    if any(len(column.distinct) < len(combinations) for column in candidates):
        keys = " and ".join(excerpt(column.key) for column in candidates[:2])
        raise InputError(f"columns {keys} may each hold machines; name one in `machine_columns`")
    return candidates[0] if candidates else None


def _numbers_operations(column: Column, groups: list[list[int]]) -> bool:
    """Whether each job's cells are, in some order, the start of a sequence like 10, 20, 30."""
    if column.integers is None:
        return False
    sequence = sorted(set(column.integers))
    is_regular = len(set(np.diff(sequence).tolist())) == 1 or len(groups) > 2
    own_values = (sorted(column.integers[row] for row in rows) for rows in groups)
    return is_regular and all(values == sequence[: len(values)] for values in own_values)
