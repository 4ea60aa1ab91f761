"""Finds the header and the body of a table, in delimited text or in a data frame."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from plbs_jax import InputError
from plbs_jax.shops import labels, numbers
from plbs_jax.shops.instance import MAX_MACHINES, MAX_OPERATIONS
from plbs_jax.storage import tables
from plbs_jax.storage.quoting import excerpt
from plbs_jax.storage.tables import Row

_MAX_CELLS = 10 * MAX_OPERATIONS
_TRAILING_COMMENT = re.compile(r"(?m)(?<=\d) *#(?: .*|[^\d,;\t|\n][^,;\t|\n]*)$")
_HORIZONTAL_RULE = re.compile(r"[-=_+:| ]{3,}")
_SEVERAL_NUMBERS = re.compile(r"[\d.]+( +[\d.]+)+")


class Options(NamedTuple):
    """What the user says about a table. Columns are given by heading, or by number from 1."""

    rows: str | None = None
    job_column: str | int | None = None
    machine_columns: Sequence[str | int] | None = None
    time_column: str | int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """One column of a table's body. Its `number` counts from 1."""

    number: int
    heading: str
    cells: list[str]

    @property
    def key(self) -> str:
        """What selects this column in `Options`."""
        return self.heading or str(self.number)

    @property
    def label(self) -> str:
        return f"column {excerpt(self.heading) if self.heading else self.number}"

    @functools.cached_property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(self.cells))

    @property
    def has_repeats(self) -> bool:
        return len(self.distinct) < len(self.cells)

    @functools.cached_property
    def integers(self) -> list[int] | None:
        """The cells' values, if all are unsigned integers."""
        is_integer = all(cell.isdecimal() and len(cell) < 40 for cell in self.distinct)
        return list(map(int, self.cells)) if is_integer else None

    @functools.cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of the cells that are filled hold a time in some notation."""
        filled = list(filter(None, self.cells))
        return 2 * sum(map(numbers.is_quantity, filled)) >= max(len(filled), 1)


@dataclasses.dataclass(frozen=True)
class Table:
    """The columns of a body, the location of each row, and notes on what was left out."""

    columns: list[Column]
    locations: list[str]
    notes: list[str]

    @property
    def has_header(self) -> bool:
        return any(column.heading for column in self.columns)

    def get_column(self, parameter: str, key: str | int) -> Column:
        """Returns the column that the value `key` of an option selects."""
        name = " ".join(str(key).split()).casefold()
        matches = [column for column in self.columns if column.heading.casefold() == name]
        matches = matches or [column for column in self.columns if str(column.number) == name]
        if len(matches) != 1:
            keys = ", ".join(excerpt(column.key) for column in self.columns[:20])
            cause = f"{len(matches)} columns match {excerpt(str(key))}"
            raise InputError(f"`{parameter}`: {cause}; expected one of {keys}, or a number")
        return matches[0]

    def drop_row(self, index: int, note: str) -> Table:
        def drop(cells: list[str]) -> list[str]:
            return cells[:index] + cells[index + 1 :]

        columns = [dataclasses.replace(column, cells=drop(column.cells)) for column in self.columns]
        return Table(columns, drop(self.locations), [*self.notes, note])


def parse_frame(frame: Any) -> Table:
    """Returns the table in a data frame. An index of labels becomes a column with number 0."""
    keys = getattr(getattr(frame, "dtype", None), "names", None)
    keys = keys or getattr(frame, "column_names", None) or list(frame.columns)
    if len(set(keys)) < len(keys):
        raise InputError(f"expected distinct column names, got {excerpt(str(keys), 80)}")
    has_header = keys != list(range(len(keys)))
    columns = [
        Column(number, numbers.format_value(key) * has_header, _format_cells(frame[key]))
        for number, key in enumerate(keys, 1)
    ]
    index = getattr(frame, "index", None)
    if index is not None and (index.name is not None or index.dtype.kind not in "iu"):
        columns.insert(0, Column(0, numbers.format_value(index.name), _format_cells(index)))
    if not keys or not len(frame):
        raise InputError("the data frame is empty")
    return Table(columns, [f"row {index}" for index in range(len(frame))], [])


def parse_text(text: str, options: Options, delimiter: str | None = None) -> Table:
    """Returns the one table in a text, which may have a title, comments and a footer."""
    rows, is_delimited = _split_rows(text, delimiter)
    numeric_rows = [cells for _, cells in rows if any(map(numbers.is_time, cells))]
    if not numeric_rows:
        for location, cells in rows[1:]:
            if cell := next(filter(numbers.is_quantity, cells[1:]), None):
                raise InputError(f"{location}: {numbers.describe_bad_time(cell)}")
        raise InputError("no times; expected a table, or the number of jobs and of machines")
    lengths = collections.Counter(map(len, numeric_rows))
    width = max(lengths, key=lambda length: (lengths[length], length))
    sample = [cells for cells in numeric_rows if len(cells) == width][-tables.HEAD_ROWS :]
    rows = [row for row in rows if not _is_comment(row, sample)]
    header, body = _split_header(rows, sample, is_delimited or any(options))
    notes = []
    while len(body) > 1 and _is_footer(body[-1][1], sample):
        location, cells = body.pop()
        notes.append(f"{location} has no times and is ignored: {excerpt(' '.join(cells).strip())}")
    if not body:
        raise InputError("no times; expected rows of numbers below the header")
    for location, cells in body:
        if header and cells == header:
            raise InputError(f"{location} repeats the header; keep one table in a file")
        if len(cells) == 1 < width and not numbers.is_time(cells[0]):
            raise InputError(
                f"{location} has only {excerpt(cells[0])}; write a time for each machine if that "
                "is a job, or remove it and any block below it"
            )
        if not is_delimited and len(cells) != width:
            raise InputError(f"{location} has {len(cells)} cells, but other rows have {width}")
    transposed = itertools.zip_longest(header, *(cells for _, cells in body), fillvalue="")
    columns = [
        Column(number, heading, cells)
        for number, (heading, *cells) in enumerate(transposed, 1)
        if heading or any(cells)
    ]
    return Table(columns, [location for location, _ in body], notes)


def _format_cells(values: Any) -> list[str]:
    cells = values.to_pylist() if hasattr(values, "to_pylist") else values
    # Iterating over a pandas column would widen float32, and so add digits.
    return list(map(numbers.format_value, cells.array if hasattr(cells, "array") else cells))


def _split_rows(text: str, delimiter: str | None) -> tuple[list[Row], bool]:
    """Returns the rows of cells, and whether a delimiter other than white space separates them."""
    if delimiter is None:
        text = _TRAILING_COMMENT.sub("", text)
        delimiter = tables.find_delimiter(text)
        # Tabs may be mixed with spaces, and commas may be decimal marks.
        if delimiter in ("\t", ","):
            head = [cells for _, cells in tables.read_first_rows(text, delimiter)]
            if 2 * sum(any(map(_SEVERAL_NUMBERS.fullmatch, cells)) for cells in head) > len(head):
                delimiter = None
    if delimiter is None:
        text = text.expandtabs(1)
        # In aligned columns, single spaces are part of names such as "Job 1".
        aligned = re.sub(r"  +", "\t", re.sub(r"(?m)^ +", "", text))
        head = [cells for _, cells in tables.read_first_rows(aligned, "\t")][-3:]
        if all(len(cells) > 1 and not any(map(_SEVERAL_NUMBERS.search, cells)) for cells in head):
            return _collect_rows(aligned, "\t"), False
    return _collect_rows(text, delimiter or " "), delimiter is not None


def _collect_rows(text: str, delimiter: str) -> list[Row]:
    rows, cell_count = [], 0
    for location, cells in tables.rows(text, delimiter):
        cell_count += len(cells)
        if cell_count > _MAX_CELLS or len(cells) > 2 * MAX_MACHINES:
            raise InputError(f"{location}: too many cells; the limit is 1,000 jobs and machines")
        if not all(map(_HORIZONTAL_RULE.fullmatch, filter(None, cells))):
            rows.append((location, [" ".join(cell.split()) for cell in cells]))
    return rows


def _is_data(cells: list[str], sample: list[list[str]]) -> bool:
    """Whether a row has times in most of the columns in which the `sample` of rows has them."""
    indices = [index for index, cell in enumerate(sample[-1]) if numbers.is_time(cell)]
    count = sum(index < len(cells) and numbers.is_time(cells[index]) for index in indices)
    return 2 * count > len(indices)


def _is_comment(row: Row, sample: list[list[str]]) -> bool:
    """Whether a row is a comment. A job such as "#18" and a heading such as "#" are none."""
    location, cells = row
    if not cells[0].startswith("#"):
        return False
    fits_table = len(cells) == len(sample[-1]) > 1
    if not (fits_table and _is_data(cells, sample)):
        is_header = cells[0] == "#" and len(cells) >= len(sample[-1])
        return not is_header and not re.match(r"#\d", cells[0])
    if re.fullmatch(r"#( .*)?", cells[0]):
        if numbers.is_number(cells[0][2:]) or cells[0] == "#":
            return cells[0] == "#" and not numbers.is_counter(cells[1:])
        raise InputError(f"{location} may be a job or a comment; remove the line or its '# '")
    return False


def _is_footer(cells: list[str], sample: list[list[str]]) -> bool:
    """Whether a final row is prose. One bare word may be a job whose times are missing."""
    filled = list(filter(None, cells))
    if any(map(numbers.is_time, cells[1:])) and (len(filled) < 3 or _is_data(cells, sample)):
        return False
    if len(filled) == 1:
        return bool(re.search(r"\D\W+\D|:", filled[0]))
    has_words = any(sum(map(str.isalnum, cell)) > 3 for cell in filled[1:])
    return has_words and len(cells) != len(sample[-1]) and not _is_data(cells, sample)


def _split_header(
    rows: list[Row], sample: list[list[str]], trusts_words: bool
) -> tuple[list[str], list[Row]]:
    """Returns the header, which may be empty, and the rows below it. Those above are a title.

    Args:
      rows: All rows.
      sample: Rows of the most common length that hold times.
      trusts_words: Whether a row of words can be a header even if they are not numbered.
    """
    width = len(sample[-1])
    filled_count = sum(map(bool, sample[-1]))
    top = next(
        (
            index
            for index, (_, cells) in enumerate(rows)
            if _is_data(cells, sample) and (len(cells) >= width or filled_count > 2)
        ),
        len(rows),
    )
    has_names = not numbers.is_time(sample[-1][0])
    candidates = [
        index
        for index, (_, cells) in enumerate(rows[:top])
        if sum(bool(cell) and not numbers.is_time(cell) for cell in cells)
        >= max(filled_count // 2 + (filled_count > 2), 1)
        and (len(cells) >= width - 1 or (trusts_words and len(cells) > 2))
        and (len(cells) > 1 or width == 1 or labels.find_enumerated_axis(cells))
    ]
    if top < len(rows) and _is_numeric_header(rows[top : top + 4], bool(candidates)):
        return rows[top][1], rows[top + 1 :]
    if candidates:
        index = candidates[-1]
        while index - 1 in candidates and _is_below_header(
            rows[index][1], rows[index - 1][1], sample
        ):
            index -= 1
        header = rows[index][1]
        is_enumerated = any(labels.match_pattern(header))
        if trusts_words or is_enumerated or (has_names and len(header) == width):
            if len(header) == width - 1 and _lacks_corner(header, sample):
                header = ["", *header]
            body = rows[index + 1 :]
            if body and _is_unit_row(body[0][1]):
                body = body[1:]
            # pandas writes the heading of the names on a row of its own.
            if body and len(body[0][1]) == 1 < width and labels.is_id_heading(body[0][1][0]):
                return [body[0][1][0], *header[1:]], body[1:]
            return header, body
    while top and _is_partial_data(rows[top - 1][1], has_names):
        top -= 1
    return [], rows[top:]


def _is_below_header(cells: list[str], cells_above: list[str], sample: list[list[str]]) -> bool:
    """Whether a row of words is units or a job with bad cells, and the row above is the header."""
    headings = cells_above[1:]
    if len(cells_above) < len(cells) or not all(headings) or len(set(headings)) < len(headings):
        return False
    names = [row[0] for row in sample]
    is_named_like_job = (
        cells[0] in filter(None, names) or labels.match_pattern([cells[0], *names])[0]
    )
    has_repeats = len(set(cells)) < len(cells)
    return is_named_like_job or has_repeats or any(map(numbers.is_time, cells))


def _is_unit_row(cells: list[str]) -> bool:
    """Whether a row gives one unit for all times, as in ", min, min, min"."""
    units = set(filter(None, cells[1:]))
    if len(units) != 1 or any(map(numbers.is_quantity, cells)):
        return False
    (unit,) = units
    return cells[0] in ("", unit) or unit[0] + unit[-1] in ("()", "[]")


def _lacks_corner(header: list[str], sample: list[list[str]]) -> bool:
    """Whether a header that is one cell short omits the heading of the names, not the last one."""
    last_is_time = numbers.is_time(sample[-1][-1])
    return last_is_time and bool(header[0]) and not labels.is_id_heading(header[0])


def _is_partial_data(cells: list[str], has_names: bool) -> bool:
    """Whether a row above a body with no header is a job with cells missing, not a title."""
    filled = list(filter(None, cells[has_names:]))
    return bool(filled) and all(map(numbers.is_time, filled))


def _is_numeric_header(rows: list[Row], has_text_header: bool) -> bool:
    """Whether the first row of numbers, such as "Job, 1, 2, 3", labels the columns."""
    (location, cells), *others = rows
    start = next((index for index, cell in enumerate(others[0][1]) if cell), 0) if others else 0
    corner, *headings = cells[start:] or [""]
    names = [row[start] for _, row in others if len(row) > start]
    if len(headings) < 2 or not names or len(set(headings)) < len(headings):
        return False
    is_counter = numbers.is_counter(headings)
    if has_text_header:
        return is_counter and len(headings) > 2 and (not corner or labels.is_id_heading(corner))
    if numbers.is_number(corner):
        if numbers.is_counter(cells) and (corner == "0" or len(cells) > 4):
            raise InputError(f"{location} counts up; add or use a header such as M1, M2, M3")
        return False
    if not corner or labels.is_id_heading(corner) or all(map(numbers.is_number, names)):
        return all(map(str.isdecimal, headings))
    matches = labels.match_pattern([corner, *names])
    if is_counter and not any(matches) and len(headings) > 2:
        raise InputError(f"{location} counts up; add or use a header such as Job, M1, M2, M3")
    is_ascending = all(map(str.isdecimal, headings)) and headings == sorted(headings, key=float)
    return is_ascending and any(matches) and not matches[0]
