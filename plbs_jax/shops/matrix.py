"""Reads a table with a row for each job and a column for each machine, or its transpose.

Each column is a machine, a label that is ignored with a note, or the cause of a refusal.
"""

import dataclasses
import enum
from typing import NoReturn

import numpy as np

from plbs_jax import InputError
from plbs_jax.shops import labels, numbers, totals
from plbs_jax.shops.instance import Shop, check_size, make_distinct
from plbs_jax.shops.table import Column, Options, Table
from plbs_jax.storage.quoting import excerpt

ASK_FOR_ROWS = "pass `rows='jobs'` if each row is a job, or `rows='machines'`"
_ASK_FOR_MACHINES = "list the machines in processing order in `machine_columns`"
_CODE_RATIO = 10  # Distinct integers so many times greater than all times are codes.
_OUTLIER_RATIO = 30  # A machine whose times are so many times greater may be dates or ids.


class _Evidence(enum.IntEnum):
    """How strongly the values of a column suggest ids."""

    NONE = 0
    WEAK = 1
    STRONG = 2


def parse(table: Table, options: Options) -> Shop:
    """Returns the flow shop in a table."""
    check_size(len(table.locations), 1)
    names = None
    if options.job_column is not None:
        names = table.get_column("job_column", options.job_column)
    selects_columns = bool(options.machine_columns) and options.rows != "machines"
    if selects_columns:
        columns = _select_machines(table, options, names)
        others = [column for column in table.columns if column not in columns]
        names = names or _choose_names(
            [column for column in others if _may_be_names(column, table)]
        )
        notes: list[str] = []
    else:
        names, columns, notes = _classify_columns(table, names)
    implied_rows = "jobs" if selects_columns or options.job_column is not None else None
    is_transposed = (options.rows or implied_rows or _infer_rows(names, columns)) == "machines"

    def locate(index: int) -> str:
        row, column = divmod(index, len(columns))
        return f"{table.locations[row]}, {columns[column].label}"

    cells = [
        cell for row in zip(*(column.cells for column in columns), strict=True) for cell in row
    ]
    times, scale = numbers.parse_times(cells, locate)
    times = times.reshape(-1, len(columns))
    job_names = make_distinct(names.cells) if names else ()
    machine_names = make_distinct(column.key for column in columns) if table.has_header else ()
    if is_transposed:
        times, job_names, machine_names = times.T, machine_names, job_names
    check_size(*times.shape)
    shop = Shop(
        processing_times=times,
        scale=scale,
        job_names=job_names,
        machine_names=machine_names,
        notes=(*table.notes, *notes),
    )
    _check_jobs(shop)
    if selects_columns:
        return shop
    if options.machine_columns:
        return _reorder_machines(shop, _select_rows(shop, options))
    _check_machines(shop)
    return sort_machines(shop, requires_order=True)


def sort_machines(shop: Shop, requires_order: bool) -> Shop:
    """Undoes the sorting of numbered machines as text, which puts "M10" before "M2"."""
    names = shop.machine_names
    machine_numbers = labels.get_common_numbers(names)
    if not machine_numbers or machine_numbers == sorted(machine_numbers):
        return shop
    if list(names) == sorted(names):
        note = "the machines are sorted as text, and are read in the order of their numbers"
        shop = dataclasses.replace(shop, notes=(*shop.notes, note))
        return _reorder_machines(shop, np.argsort(machine_numbers).tolist())
    if requires_order:
        index = int(np.argmax(np.diff(machine_numbers) < 0))
        first, second = map(excerpt, names[index : index + 2])
        raise InputError(f"machine {first} comes before {second}; {_ASK_FOR_MACHINES}")
    return shop


def _reorder_machines(shop: Shop, order: list[int]) -> Shop:
    names = tuple(shop.machine_names[index] for index in order) if shop.machine_names else ()
    times = shop.processing_times[:, order]
    return dataclasses.replace(shop, processing_times=times, machine_names=names)


def _select_machines(table: Table, options: Options, names: Column | None) -> list[Column]:
    columns = [table.get_column("machine_columns", key) for key in options.machine_columns or ()]
    for index, column in enumerate(columns):
        if column is names or column in columns[:index]:
            raise InputError(f"`machine_columns`: {column.label} is given twice")
    return columns


def _select_rows(shop: Shop, options: Options) -> list[int]:
    """Returns the machines that `machine_columns` selects in a transposed table."""
    names = shop.machine_names or [""] * shop.machine_count
    rows = Table([Column(number, name, []) for number, name in enumerate(names, 1)], [], [])
    return [row.number - 1 for row in _select_machines(rows, options, None)]


def _may_be_names(column: Column, table: Table) -> bool:
    return not column.is_numeric or column is table.columns[0] or _has_id_heading(column)


def _has_id_heading(column: Column) -> bool:
    return column.number == 0 or labels.is_id_heading(column.heading)


def _choose_names(columns: list[Column]) -> Column | None:
    """Returns the label column that names the rows best: distinct, and no mere row number."""
    return min(
        (column for column in columns if any(column.cells)),
        key=lambda column: (column.has_repeats, numbers.is_counter(column.cells)),
        default=None,
    )


def _classify_columns(
    table: Table, names: Column | None
) -> tuple[Column | None, list[Column], list[str]]:
    """Returns the column of names, the columns of times, and a note on each other column."""
    columns = [column for column in table.columns if column is not names]
    candidates = [column for column in columns if column.is_numeric or not any(column.cells)]
    matches = labels.match_pattern([column.heading for column in candidates])
    in_series = [column for column, match in zip(candidates, matches, strict=True) if match]
    times = [
        column for column in columns if column.is_numeric or _extends_series(column, in_series)
    ]
    for column in [other for other in times if other not in in_series]:
        if len(times) > 1 and _is_id_column(table, column, times, bool(in_series), names):
            times.remove(column)
    if not times:
        raise InputError("no column holds times; list those that do in `machine_columns`")
    label_columns = [column for column in columns if column not in times]
    for column in label_columns:
        # Text among times is a machine with bad cells, such as "-" or "n/a".
        is_inner = times[0].number < column.number < times[-1].number
        if is_inner and not in_series and any(map(numbers.is_number, column.distinct)):
            _refuse_column(column, "holds both numbers and text")
    notes = []
    if total := _find_total_column(times, in_series):
        times.remove(total)
        notes.append(f"{total.label} is the sum of the other columns and is ignored")
    if names is None:
        names = _choose_names(label_columns)
        if names and not in_series and 2 * len(names.distinct) <= len(names.cells) > 3:
            raise InputError(
                f"{names.label} repeats its names; pass `job_column` if each row is a job, or "
                "`time_column` if each is an operation"
            )
        if names and names.is_numeric and names.heading and not _has_id_heading(names):
            notes.append(f"{names.label} is read as names, not as times")
    ignored = [column for column in label_columns if column is not names]
    return (
        names,
        times,
        notes + [f"{column.label} holds no times and is ignored" for column in ignored],
    )


def _extends_series(column: Column, in_series: list[Column]) -> bool:
    """Whether the heading of a column with no times is like those of the machines."""
    headings = [column.heading, *(other.heading for other in in_series)]
    has_names = not column.has_repeats and len(column.cells) > 1
    return bool(in_series) and not has_names and labels.match_pattern(headings)[0]


def _is_id_column(
    table: Table, column: Column, times: list[Column], has_series: bool, names: Column | None
) -> bool:
    """Whether a numeric column holds ids. Refuses one that may as well be a machine."""
    is_first = column is table.columns[0]
    has_no_heading = table.has_header and not column.heading
    if _has_id_heading(column) or (is_first and has_no_heading):
        return True
    if has_no_heading:
        row = next(index for index, cell in enumerate(column.cells) if cell)
        _refuse_column(column, f"has no heading, but has a value in {table.locations[row]}")
    evidence = _weigh_ids(column, [other for other in times if other is not column], has_series)
    if not is_first or names:
        if evidence == _Evidence.STRONG and len(column.cells) > 4:
            _refuse_column(column, "looks like ids")
        return False
    is_mixed = not all(map(numbers.is_time, filter(None, column.distinct)))
    if table.has_header and evidence + has_series >= _Evidence.STRONG:
        return True
    if has_series and is_mixed and not column.has_repeats:
        return True
    if has_series or (evidence and len(column.cells) > 2 + (not table.has_header)):
        raise InputError(
            f"{column.label} may hold job ids or times; pass `job_column={column.key!r}`, "
            f"or {_ASK_FOR_MACHINES}"
        )
    return False


def _weigh_ids(column: Column, others: list[Column], has_series: bool) -> _Evidence:
    ids = column.integers
    if ids is None or column.has_repeats:
        return _Evidence.NONE
    greatest_time = np.nan_to_num(totals.parse_values(others[:20]).values).max()
    steps = set(np.diff(ids).tolist())
    is_padded = any(len(cell) > 2 and cell.startswith("0") for cell in column.cells)
    is_code = min(ids) > max(_CODE_RATIO * greatest_time, 999)
    is_serial = steps == {1} and len(ids) > 2 and (ids[0] <= 1 or ids[0] > greatest_time)
    if is_padded or is_code or is_serial:
        return _Evidence.STRONG
    is_increasing = min(steps, default=0) > 0 and (
        len(ids) > 4 or len(steps) == 1 or (len(ids) > 3 and ids[0] > greatest_time)
    )
    is_permutation = max(ids) - min(ids) == len(ids) - 1 and (len(ids) > 4 or ids == [1, 2])
    is_large = min(ids) > max(2 * greatest_time, 99)
    is_large |= has_series and len(ids) > 3 and max(ids) > 2 * greatest_time
    return _Evidence.WEAK if is_increasing or is_permutation or is_large else _Evidence.NONE


def _refuse_column(column: Column, cause: str) -> NoReturn:
    raise InputError(f"{column.label} {cause}; {_ASK_FOR_MACHINES}")


def _find_total_column(columns: list[Column], in_series: list[Column]) -> Column | None:
    """Returns a first or last column of row sums. Refuses one that other columns follow."""
    values, errors = totals.parse_values(columns)
    if len(columns) < 3 or len(values) < 2 or not values.any():
        return None
    tolerance = errors.sum(axis=1, keepdims=True)
    sums_left = values.cumsum(axis=1) - values
    sums_left[:, 0] = values[:, 1:].sum(axis=1)
    is_total = (np.abs(values - sums_left) <= tolerance).all(axis=0) & values.any(axis=0)
    for index in np.flatnonzero(is_total):
        if index != 1 and columns[index] not in in_series:
            heading = columns[index].heading
            may_be_chance = len(values) < 3 and not labels.is_summary(heading)
            if index not in (0, len(columns) - 1) or not heading or may_be_chance:
                _refuse_column(columns[index], "equals the sum of other columns")
            return columns[index]
    return None


def _infer_rows(names: Column | None, columns: list[Column]) -> str:
    """Returns "jobs" or "machines", as the labels of the rows and columns show."""
    headings = [column.heading for column in columns]
    row_axis = labels.find_enumerated_axis(names.cells) if names else None
    column_axis = labels.find_enumerated_axis(headings)
    corner_axis = labels.find_named_axis(names.heading) if names else None
    if row_axis and row_axis != column_axis:
        return row_axis
    if column_axis and column_axis != (row_axis or corner_axis):
        return "jobs" if column_axis == "machines" else "machines"
    if not column_axis and any(headings) and not all(map(numbers.is_number, headings)):
        return corner_axis or "jobs"
    # "Job, 1, 2, 3" may label the columns, but not if jobs are numbered below it too.
    if names and corner_axis and not column_axis and names.is_numeric:
        return corner_axis
    raise InputError(f"no header shows which are the jobs and which the machines; {ASK_FOR_ROWS}")


def _check_jobs(shop: Shop) -> None:
    """Refuses a first or last job that is named like a summary, though it equals no sum."""
    for name in shop.job_names[:1] + shop.job_names[-2:]:
        if labels.is_summary(name) and labels.get_number(name) is None:
            raise InputError(f"{excerpt(name)} seems to be no job; remove it, or rename it")


def _check_machines(shop: Shop) -> None:
    """Refuses a machine that may be a property of the jobs, such as a due date."""
    names, times = shop.machine_names, shop.processing_times
    matches = labels.match_pattern(names)
    second_greatest = np.sort(np.append(times.max(axis=0), 0))[-2]
    is_outlier = times.min(axis=0) > _OUTLIER_RATIO * (second_greatest or np.inf)
    for index, name in enumerate(names):
        others = np.delete(times, index, axis=1) if index == len(names) - 1 else times[:, :0]
        if labels.is_attribute(name) and not matches[index]:
            cause = "seems to be no machine"
        elif any(matches) and not matches[index]:
            cause = f"is not named like {excerpt(names[matches.index(True)])}"
        elif not matches[index] and is_outlier[index]:
            cause = "is far greater than all other times, as dates or ids would"
        elif not matches[index] and _resembles_due_dates(times[:, index], others):
            cause = "exceeds the other times of each job together, as a due date would"
        else:
            continue
        raise InputError(f"{excerpt(name)} {cause}; {_ASK_FOR_MACHINES}")


def _resembles_due_dates(values: np.ndarray, times: np.ndarray) -> bool:
    varies = 2 * len(set(values.tolist())) > len(values)
    return len(times) > 2 and times.shape[1] > 1 and varies and (values >= times.sum(axis=1)).all()
