"""The data of one instance as dense arrays, with a named dimension for each axis."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plbs_jax import InputError
from plbs_jax.dypdl import float64
from plbs_jax.dypdl.documents import NumericTable
from plbs_jax.dypdl.expressions import BOOL, CONTINUOUS, SET, Expression, make_universe

MAX_TABLE_ENTRIES = 2**27
MIN_PADDED_SIZE = 8


class Table(NamedTuple):
    """The declaration of an array of the instance.

    Attributes:
      name: Its key in the instance.
      type: That of its values. A set is a vector of booleans along one more axis.
      axes: The dimension of each axis: an object type, or a name that belongs to this table.
      is_data: Whether it holds the model's constants, and not masks or the target state.
    """

    name: str
    type: str
    axes: tuple[str, ...]
    is_data: bool = True


@dataclasses.dataclass
class TableRegistry:
    """The dimensions and tables of a model, while it is compiled.

    Attributes:
      counts: The unpadded size of each dimension.
      object_types: The dimensions that an element can range over.
      tables: The declarations, by name.
      values: The unpadded arrays, by name.
      fill_values: What pads each array.
      dictionaries: The names of the tables that may be indexed past their keys.
    """

    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    object_types: list[str] = dataclasses.field(default_factory=list)
    tables: dict[str, Table] = dataclasses.field(default_factory=dict)
    values: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    fill_values: dict[str, Any] = dataclasses.field(default_factory=dict)
    dictionaries: set[str] = dataclasses.field(default_factory=set)

    def add_object_type(self, count: int, name: str | None = None) -> str:
        """Declares an object type and the table of its universe, and returns its name."""
        name = f"(object {len(self.object_types)})" if name is None else name
        self.counts[name] = count
        self.object_types.append(name)
        universe = Table(make_universe(name).value, SET, (name,), is_data=False)
        self.add_table(universe, np.ones(count, bool))
        return name

    def find_object_type(self, count: int) -> str | None:
        return next((name for name in self.object_types if self.counts[name] == count), None)

    def resolve_object_type(self, name_or_count: str) -> str:
        """Returns the object type of a set that is declared with either a name or a capacity."""
        if name_or_count in self.object_types:
            return name_or_count
        count = int(name_or_count)
        return self.find_object_type(count) or self.add_object_type(count)

    def add_table(self, table: Table, values: np.ndarray, fill_value: Any = 0) -> None:
        self.tables[table.name] = table
        self.values[table.name] = values
        self.fill_values[table.name] = fill_value

    def allocate(self, table: Table, fill_value: Any = 0) -> np.ndarray:
        """Adds a table that is full of `fill_value`, and returns its array."""
        shape = [self.counts[axis] for axis in table.axes]
        check_entry_count(table.name, shape)
        dtype = {CONTINUOUS: np.float64, BOOL: bool, SET: bool}.get(table.type, np.int32)
        self.add_table(table, np.full(shape, fill_value, dtype), fill_value)
        return self.values[table.name]

    def add_declared_table(
        self, name: str, declaration: Mapping[str, Any], entries: Any, index_count: int
    ) -> None:
        """Adds a table or a dictionary of a YAML document, for `index_count` indices."""
        value_type, axes = declaration["type"], []
        object_type = self.resolve_object_type(declaration["object"]) if value_type == SET else ""

        def convert(text: Any) -> Any:
            return parse_value(text, value_type, self.counts.get(object_type, 0))

        default = convert(declaration["default"]) if "default" in declaration else 0
        values: Any
        if not index_count:
            keys, values = np.zeros((1, 0), int), [default if entries is None else convert(entries)]
        elif isinstance(entries, NumericTable) and entries.keys.shape[1] == index_count:
            keys, values = entries
        else:
            mapping = entries if isinstance(entries, dict) else {}
            pairs = [(np.atleast_1d(key), value) for key, value in mapping.items()]
            pairs = [pair for pair in pairs if len(pair[0]) == index_count]
            keys = np.array([key for key, _ in pairs]).astype(int).reshape(-1, index_count)
            values = [convert(value) for _, value in pairs]
        # An index is clamped, so the last entry along each axis of a dictionary is the default.
        arguments = declaration.get("args", (keys.max(axis=0, initial=0) + 2).tolist())
        if index_count and "args" not in declaration:
            self.dictionaries.add(name)
        for position, argument in enumerate(arguments):
            if argument in self.object_types:
                axes.append(argument)
            else:
                axes.append(f"(axis {position} of {name})")
                self.counts[axes[-1]] = int(argument)
        if value_type == SET:
            axes.append(object_type)
        array = self.allocate(Table(name, value_type, tuple(axes)), default)
        if len(keys):
            array[tuple(keys.T)] = values if index_count else values[0]

    def make_lookup(self, name: str, indices: Sequence[Expression] = ()) -> Expression:
        table = self.tables[name]
        object_type = table.axes[-1] if table.type == SET else ""
        return Expression("table", table.type, tuple(indices), name, object_type)

    def pad_table(self, table: Table, sizes: Mapping[str, int]) -> np.ndarray:
        """Returns the array of a table with its dimensions padded to `sizes`."""
        values, shape = self.values[table.name], [sizes[axis] for axis in table.axes]
        check_entry_count(table.name, shape)
        padded = np.zeros(shape, values.dtype)
        # A padded element is in no set, not even in the default one.
        filled = padded[..., : values.shape[-1]] if table.type == SET else padded
        filled[...] = self.fill_values[table.name]
        padded[tuple(map(slice, values.shape))] = values
        return float64.split_on_host(padded) if table.type == CONTINUOUS else padded


def parse_value(text: Any, value_type: str, capacity: int = 0) -> Any:
    """Returns the value of a YAML scalar, or the membership vector of a YAML list."""
    if value_type == SET:
        return np.isin(np.arange(capacity), list(map(int, text)))
    if value_type == BOOL:
        return text.lower() == "true"
    if value_type == CONTINUOUS:
        return float(text.lower().replace(".inf", "inf").replace(".nan", "nan"))
    value = int(text, 0) if text.startswith(("0x", "0o")) else int(text)
    if not -(2**31) <= value < 2**31:
        raise InputError(f"expected an {value_type} value in the int32 range, got {value}")
    return value


def check_entry_count(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_TABLE_ENTRIES:
        raise InputError(
            f"table '{name}' has {math.prod(shape):,} entries as a dense array; "
            f"the limit is {MAX_TABLE_ENTRIES:,}"
        )


def make_blank_instance(tables: Sequence[Table]) -> dict[str, np.ndarray]:
    """Returns arrays of zeros with the smallest shapes that an instance of `tables` can have."""
    registry = TableRegistry({axis: MIN_PADDED_SIZE for table in tables for axis in table.axes})
    for table in tables:
        registry.allocate(table)
    return {table.name: registry.pad_table(table, registry.counts) for table in tables}
