"""Finds the rows of a table that summarize the others, by their values."""

from typing import NamedTuple, NoReturn

import numpy as np

from plbs_jax import InputError
from plbs_jax.shops import labels, numbers
from plbs_jax.shops.table import Column, Table

# With fewer summed cells than this, a job may well equal the sum of the others.
_MIN_CELL_COUNT = 6


class Values(NamedTuple):
    """`[rows, columns]` numbers, NaN for other cells, and how far each may have been rounded."""

    values: np.ndarray
    errors: np.ndarray


def parse_values(columns: list[Column]) -> Values:
    parsed = {}
    for cell in {cell for column in columns for cell in column.distinct}:
        parsed[cell] = np.nan, 0.0
        if numbers.is_number(cell) and abs(value := numbers.parse_number(cell)) < 10**18:
            exponent = int(value.as_tuple().exponent)
            parsed[cell] = float(value), 0.5 * 10.0**exponent if exponent < -1 else 1e-9
    return Values(*np.array([[parsed[cell] for cell in column.cells] for column in columns]).T)


def drop_total_rows(table: Table) -> Table:
    """Removes a first or last row of sums, with a note. Refuses subtotals and rows of means."""
    columns = [column for column in table.columns if column.is_numeric]
    row_count = len(table.locations)
    if not columns or row_count < 3:
        return table
    values, errors = parse_values(columns)
    known = np.nan_to_num(values)
    has_label = _find_labelled_rows(table)
    is_unlabelled = all(column.is_numeric for column in table.columns) and not has_label.any()

    is_large = values[1:].size >= _MIN_CELL_COUNT
    is_total = _match_rows(values, known.sum(axis=0) - known, errors.sum(axis=0))
    for index in row_count - 1, 0:
        if is_total[index] and (has_label[index] or (is_unlabelled and is_large and index)):
            cells = [column.cells[index] for column in table.columns]
            if not (is_large or "" in cells or any(map(labels.is_summary, cells))):
                _refuse_row(table.locations[index])
            note = f"{table.locations[index]} is the sum of the other rows and is ignored"
            return drop_total_rows(table.drop_row(index, note))

    is_subtotal = _match_rows(values, known.cumsum(axis=0) - known, errors.cumsum(axis=0))
    is_subtotal[: 2 if len(columns) > 2 else 3] = False
    means = known[:-1].mean(axis=0)
    rounding = np.where(values[-1] == values[-1].round(), 1e-9, 0.051)
    varies = np.ptp(known[:-1], axis=0).any() and is_large
    is_subtotal[-1] |= varies and _match_rows(values[-1:], means, rounding)[0]
    if len(columns) > 1 and (suspects := np.flatnonzero(is_subtotal & has_label)).size:
        _refuse_row(table.locations[suspects[0]])
    return table


def _refuse_row(location: str) -> NoReturn:
    raise InputError(
        f"{location} equals the sum or mean of other rows; remove the rows that summarize others, "
        "or name all jobs alike, such as J1, J2"
    )


def _match_rows(values: np.ndarray, expected: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Returns the rows that have the `expected` values. One of many, such as an id, may differ."""
    is_equal = np.abs(values - expected) <= tolerance
    match_count = (is_equal & (values > 0)).sum(axis=1)
    mismatch_count = (~is_equal & ~np.isnan(values)).sum(axis=1)
    return (match_count > 0) & (mismatch_count <= (match_count >= 3))


def _find_labelled_rows(table: Table) -> np.ndarray:
    """Returns the rows that are not named like jobs of a series, and so may be summaries."""
    names = next(
        (column for column in table.columns if not column.is_numeric and any(column.cells)), None
    )
    first = table.columns[0]
    if first.is_numeric and (names is None or not all(map(numbers.is_number, first.cells))):
        return np.array([not numbers.is_number(cell) for cell in first.cells])
    cells = (names or first).cells
    is_summary = np.array([labels.is_summary(cell) for cell in cells])
    return is_summary | ~np.array(labels.match_pattern(cells))
