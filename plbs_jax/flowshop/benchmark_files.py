"""Flow shop files in which each instance starts with its sizes: Taillard's, the OR-Library's."""

import itertools
import re
from collections.abc import Iterator

from plbs_jax import InputError
from plbs_jax.shops import benchmark_lines, numbers
from plbs_jax.shops.benchmark_lines import Line
from plbs_jax.shops.instance import MAX_JOBS, Shop
from plbs_jax.shops.matrix import ASK_FOR_ROWS
from plbs_jax.shops.table import Options

_NAMES_TWO_COLUMNS = re.compile(r"(?i)\w\W?[,;\t]\W?\w|\bm(achine)? ?[12]\b")
_TAILLARD_WIDTH = 5  # He adds a seed and two bounds to the sizes.


def parse(text: str, options: Options) -> list[Shop] | None:
    """Returns each instance, or `None` for a text that does not start with sizes."""
    if not _starts_with_sizes(text, options.rows):
        return None
    lines, shops = benchmark_lines.split_lines(text), list[Shop]()
    for line in lines:
        if len(line.words) == 1:  # The number of machines may have a line of its own.
            line = line._replace(words=line.words + next(lines, Line("", [], "")).words)
            has_sizes = len(line.words) == 2
        else:
            has_sizes = len(line.words) in (2, _TAILLARD_WIDTH)
        if not has_sizes and shops:
            raise benchmark_lines.refuse_extra_line(line)
        if not has_sizes:
            raise InputError(f"{line.location}: expected the number of jobs and of machines")
        shops.append(_parse_instance(line, lines, options.rows))
    return shops


def _starts_with_sizes(text: str, rows: str | None) -> bool:
    """Whether the first numbers count jobs and machines, and are no row of a table."""
    lines = list(itertools.islice(benchmark_lines.split_lines(text), MAX_JOBS + 2))
    if len(lines) < 2 or not all(map(numbers.is_number, lines[0].words)):
        return False
    first, second = lines[:2]
    width = len(second.words)
    if benchmark_lines.NAMES_THE_SIZES.search(first.caption):
        return not benchmark_lines.is_below_header(second, width)
    if width > 2 and any(benchmark_lines.is_below_header(line, width) for line in (first, second)):
        return False
    if len(first.words) != 2 or width != 2:
        # Sizes differ in length from a row, but so does a header of numbers, such as ",0,1,2".
        is_header = len(first.words) == width - 1 > 2 and numbers.is_counter(first.words)
        is_row = len(first.words) == width == len(lines[-1].words)
        return len(first.words) in (1, 2, _TAILLARD_WIDTH) and not is_header and not is_row
    if _NAMES_TWO_COLUMNS.search(first.caption):
        return False
    return rows is None or sorted(first.words) == sorted(["2", str(len(lines) - 1)])


def _parse_instance(sizes: Line, lines: Iterator[Line], rows: str | None) -> Shop:
    job_count, machine_count = benchmark_lines.parse_sizes(sizes)
    declaration = f"{sizes.location} says {job_count} jobs and {machine_count} machines"
    if not (first := next(lines, None)):
        raise InputError(f"{declaration}, but no times follow")
    width = len(first.words)
    # With twice as many jobs as machines, a machine's row is as long as a row of pairs.
    has_pairs = width == 2 * machine_count and (
        width != job_count or numbers.is_counter(first.words[::2])
    )
    advice = f". If {sizes.location} holds times, {ASK_FOR_ROWS}" if width == 2 else ""
    if not has_pairs and width not in (job_count, machine_count):
        raise InputError(f"{declaration}, but {first.location} has {width} numbers{advice}")
    height = job_count if has_pairs or width == machine_count else machine_count
    body = [first, *itertools.islice(lines, height - 1)]
    if len(body) < height:
        raise InputError(f"{declaration}, but only {len(body)} rows follow{advice}")
    for line in body:
        if len(line.words) != width:
            count = len(line.words)
            raise InputError(f"{line.location} has {count} numbers, not {width}; {declaration}")
        if has_pairs:
            machines = benchmark_lines.parse_integers(line, line.words[::2], "a machine's number")
            if not numbers.is_counter(machines):
                raise InputError(
                    f"{line.location}: in a flow shop each job visits the machines in order, "
                    "from 0 or from 1; for a job shop, pass `problem='jobshop'`"
                )
    times, scale = benchmark_lines.parse_times(
        body, slice(1, None, 2) if has_pairs else slice(None)
    )
    times = times.reshape(height, -1)
    if not has_pairs:
        is_taillard = len(sizes.words) == _TAILLARD_WIDTH
        if rows is None and job_count == machine_count > 1 and not is_taillard:
            raise InputError(f"{declaration}, so the table is square; {ASK_FOR_ROWS}")
        if rows == "machines" or (rows is None and width == job_count):
            times = times.T
    return Shop(processing_times=times, scale=scale)
