"""Reads and checks the processing times of flow shops. docs/files.md describes the formats."""

import collections
from typing import Any

import numpy as np

from plbs_jax import InputError
from plbs_jax.flowshop import benchmark_files
from plbs_jax.shops import matrix, numbers, operations, sources
from plbs_jax.shops.instance import Shop, check_size
from plbs_jax.shops.table import Options, Table
from plbs_jax.storage import tables
from plbs_jax.storage.quoting import excerpt


def read(source: Any, **options: Any) -> np.ndarray:
    """Returns the `[jobs, machines]` times of a source with one instance. See `read_all`."""
    return sources.get_only(read_all(source, **options), source)


def read_all(source: Any, **options: Any) -> list[np.ndarray]:
    """Returns the `[jobs, machines]` times of each instance in a file or a data frame.

    They are floats if any has decimals. `sources.read_shops` describes the options.
    """
    shops = sources.warn_of_notes(read_shops(source, **options))
    return [shop.unscale(shop.processing_times) for shop in shops]


def read_shops(source: Any, **options: Any) -> list[Shop]:
    """Returns each instance in a file or a data frame, with its names."""
    return sources.read_shops(source, benchmark_files.parse, _parse_table, **options)


def make_shop(instance: Any) -> Shop:
    """Checks a data frame, or `[jobs, machines]` times, and scales the times to integers."""
    if isinstance(instance, Shop):
        return instance
    if tables.is_data_frame(instance):
        return sources.warn_of_notes(read_shops(instance))[0]
    try:
        values = np.asarray(instance)
    except ValueError:
        raise InputError("expected a time for each machine in every job, got uneven rows") from None
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        raise InputError(
            "expected a table of numbers with a row for each job and a column for each machine, "
            f"got shape {values.shape} and dtype {values.dtype}"
        )
    check_size(*values.shape)
    times, scale = numbers.scale_times(
        values.ravel(), lambda index: "job {}, machine {}".format(*divmod(index, values.shape[1]))
    )
    return Shop(processing_times=times.reshape(values.shape), scale=scale)


def _parse_table(table: Table, options: Options) -> Shop:
    if not operations.lists_operations(table, options):
        return matrix.parse(table, options)
    listed = operations.parse(table, options)
    order = [machine for machine, _ in max(listed.routes, key=len)]
    for name, route in zip(listed.job_names, listed.routes, strict=True):
        _check_route(name, [machine for machine, _ in route], order, listed)
    shop = Shop(
        processing_times=np.array([[time for _, time in route] for route in listed.routes]),
        scale=listed.scale,
        job_names=listed.job_names,
        machine_names=tuple(listed.machine_names[machine] for machine in order),
        notes=listed.notes,
    )
    return shop if listed.has_steps else matrix.sort_machines(shop, requires_order=False)


def _check_route(
    job_name: str, route: list[int], order: list[int], listed: operations.Operations
) -> None:
    """Refuses a job that does not visit each machine once, in the common `order`."""
    visit_counts = collections.Counter(route)
    for machine, machine_name in enumerate(listed.machine_names):
        if visit_counts[machine] != 1:
            advice = "merge them" if visit_counts[machine] else "add one with the time 0"
            raise InputError(
                f"job {excerpt(job_name)} has {visit_counts[machine]} rows for machine "
                f"{excerpt(machine_name)}; {advice}, or pass `problem='jobshop'`"
            )
    if route != order:
        raise InputError(
            f"job {excerpt(job_name)} visits the machines in another order than the first job; "
            "sort the rows by step, or pass `problem='jobshop'`"
        )
