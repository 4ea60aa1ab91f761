"""From a file, a workbook or a data frame to text or a table."""

import csv
import io
import os
import warnings
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

lazy import openpyxl

from plbs_jax import InputError
from plbs_jax.shops import numbers, table, totals
from plbs_jax.shops.instance import MAX_MACHINES, MAX_OPERATIONS, Shop
from plbs_jax.shops.table import Options, Table
from plbs_jax.storage import files, tables
from plbs_jax.storage.quoting import excerpt

READ_OPTIONS: tuple[str, ...] = ("encoding", "sheet", *Options._fields)
ROWS = ("jobs", "machines")
_ZIP_SIGNATURE = b"PK\x03\x04"


def read_shops[Instance: Shop](
    source: Any,
    parse_benchmark: Callable[[str, Options], list[Instance] | None],
    parse_table: Callable[[Table, Options], Instance],
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    rows: str | None = None,
    job_column: str | int | None = None,
    machine_columns: str | Sequence[str | int] | None = None,
    time_column: str | int | None = None,
) -> list[Instance]:
    """Returns each instance in a source.

    Args:
      source: A path, "-" for standard input, or a data frame.
      parse_benchmark: Returns the instances in a text, or `None` if it is no benchmark file.
      parse_table: Returns the instance in a table.
      encoding: Of a text file; UTF-8 by default.
      sheet: The sheet to read, if several of a workbook hold numbers.
      rows: "jobs" or "machines": what the rows of a matrix are, if its labels do not show that.
      job_column: The column of job names, by heading or by number from 1.
      machine_columns: The columns of times, in processing order. In a table with a row for each
        operation, the one column of machine names.
      time_column: The column of times in a table with a row for each operation.

    Raises:
      InputError: If the source cannot be read. The message names the file and the cause.
    """
    if rows not in (None, *ROWS):
        raise InputError(f"`rows`: expected 'jobs' or 'machines', got {rows!r}")
    if isinstance(machine_columns, str):
        machine_columns = next(csv.reader([machine_columns]), [])
    options = Options(rows, job_column, machine_columns, time_column)
    if tables.is_data_frame(source):
        frame = table.parse_frame(source)
        if not frame.has_header and not time_column:
            options = options._replace(rows=rows or "jobs")
        return [parse_table(totals.drop_total_rows(frame), options)]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path or a data frame, got {type(source).__name__}")
    with files.prefix_errors_with_path(source):
        data, delimiter = files.load(source), None
        if data.startswith(_ZIP_SIGNATURE):
            text, delimiter = _convert_workbook(data, sheet), "\t"
        elif sheet is not None:
            raise InputError(f"`sheet={sheet!r}` requires an .xlsx workbook")
        else:
            text = files.decode(data, encoding or "utf-8")
        names_columns = options != Options(rows)
        if not names_columns and (shops := parse_benchmark(text, options)) is not None:
            return shops
        parsed = table.parse_text(text, options, delimiter)
        return [parse_table(totals.drop_total_rows(parsed), options)]


def warn_of_notes[Instance: Shop](shops: list[Instance]) -> list[Instance]:
    """Tells a caller in Python which rows and columns were not read as times. Returns `shops`."""
    for shop in shops:
        for note in shop.notes:
            warnings.warn(note, skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)),))
    return shops


def get_only[Instance](shops: list[Instance], source: Any) -> Instance:
    """Returns the instance of a source that must hold exactly one."""
    if len(shops) > 1:
        with files.prefix_errors_with_path(source):
            raise InputError(f"holds {len(shops)} instances; use read_all")
    return shops[0]


def _convert_workbook(data: bytes, sheet: str | None) -> str:
    """Returns one sheet as tab-separated text, with a line for each row."""
    try:
        if (
            sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).filelist)
            > files.MAX_BYTES
        ):
            raise InputError(f"more than the limit of {files.MAX_BYTES:,} bytes unpacked")
        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = {
                worksheet.title: _read_cells(worksheet)
                for worksheet in workbook.worksheets
                if worksheet.title == sheet
                or (sheet is None and worksheet.sheet_state == "visible")
            }
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on the errors of its ZIP and XML parsers.
        cause = excerpt(str(error), 80)
        raise InputError(f"a ZIP archive, but no readable .xlsx workbook ({cause})") from None
    with_times = [
        title
        for title, rows in sheets.items()
        if sum(any(map(numbers.is_time, cells)) for cells in rows) > 1
    ]
    if not sheets or len(with_times) > 1:
        titles = ", ".join(map(excerpt, with_times or workbook.sheetnames))
        raise InputError(f"choose one of the sheets {titles} with `sheet`")
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        sheets[[*with_times, *sheets][0]]
    )
    return text.getvalue()


def _read_cells(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # Some programs write wrong ones.
    rows: list[list[str]] = []
    for values in sheet.iter_rows(values_only=True):
        if len(rows) > 2 * MAX_OPERATIONS:
            raise InputError(f"sheet {excerpt(sheet.title)} has too many rows")
        rows.append([numbers.format_value(value) for value in values[: 2 * MAX_MACHINES + 1]])
    return rows
