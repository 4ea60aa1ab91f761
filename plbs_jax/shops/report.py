"""A schedule as text, JSON, CSV and a Gantt chart, under the input's own names."""

import abc
import csv
import io
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from plbs_jax.shops.instance import Shop
from plbs_jax.solving.report import Report
from plbs_jax.storage.quoting import shorten
lazy from plbs_jax.shops import gantt

_LISTED_MACHINE_COUNT = 12
_NAME_WIDTH = 24


class Operation(NamedTuple):
    """One scheduled operation, in scaled time."""

    job: int
    machine: int
    start: int
    end: int


class ShopReport(Report, abc.ABC):
    """The report of any shop."""

    given: Shop
    measure = "makespan"
    csv_header = ("job", "machine", "start", "end", "file", "instance")

    @abc.abstractmethod
    def get_operations(self) -> list[Operation]:
        """Returns the schedule, job by job."""

    def headline(self) -> str:
        """Puts what was read between the file's name and the objective."""
        shop = self.given
        location, _, answer = super().headline().rpartition(": ")
        sizes = f"{_count(shop.job_count, 'job')}, {_count(shop.machine_count, 'machine')}"
        names = [shorten(name, _NAME_WIDTH) for name in shop.machine_names]
        if len(names) > _LISTED_MACHINE_COUNT:
            names[_LISTED_MACHINE_COUNT - 2 : -1] = ["..."]
        return f"{location}: {sizes}{f' ({", ".join(names)})' if names else ''}: {answer}"

    def fields(self) -> dict[str, Any]:
        names = {"job_names": self.given.job_names, "machine_names": self.given.machine_names}
        return super().fields() | {key: list(values) for key, values in names.items() if values}

    def csv_rows(self) -> list[tuple]:
        """Returns a row for each operation, under `csv_header`."""
        shop = self.given
        return [
            (
                shop.get_job_name(job),
                shop.get_machine_name(machine),
                *(f"{Decimal(time) / shop.scale:f}" for time in times),
                self.file,
                self.instance,
            )
            for job, machine, *times in self.get_operations()
        ]

    def plot(self) -> Any:
        return gantt.draw(super().headline(), self.given, self.get_operations())


def join_names(names: Iterable[Any]) -> str:
    """Joins names with spaces, and quotes those that hold a space or a quote."""
    line = io.StringIO()
    csv.writer(line, delimiter=" ", lineterminator="").writerow(names)
    return line.getvalue()


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
