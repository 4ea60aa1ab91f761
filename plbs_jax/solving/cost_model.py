"""The memory and the time that a search of any problem needs, and so how wide it can be.

Both estimates follow from array shapes alone, so plans do not vary from run to run. Times are
rough seconds of one CPU core.
"""

import bisect
import dataclasses
import functools
import operator

import jax

from plbs_jax import InputError, search
from plbs_jax.backend import arrays, buckets, cache, devices, resources
from plbs_jax.backend.program import Program
from plbs_jax.guide import Guide
from plbs_jax.problem import Node, Problem, Space
from plbs_jax.solving import MAX_BEAM_WIDTH, compiled

DEFAULT_BEAM_WIDTH = 600  # That of the published LCS tables.
MAX_ARRAY_SIZE = 2**31 - 1  # Tables and levels are indexed by int32.
_LEVEL_OVERHEAD_SECONDS = 2e-5
_SETUP_SECONDS_PER_BYTE = 1.5e-9
_HASH_SLOTS_PER_CHILD = 8


@dataclasses.dataclass(frozen=True)
class CostModel:
    """The costs of searching instances of one padded shape.

    Attributes:
      table_bytes: The memory that does not depend on the width.
      node_bytes: The memory for each node of the beam, with its children.
      node_seconds: The time for each node of the beam at each level.
      action_count: `A`.
      max_depth: How many levels to allocate.
    """

    table_bytes: float
    node_bytes: float
    node_seconds: float
    action_count: int
    max_depth: int

    def estimate_bytes(self, beam_width: int) -> float:
        """Returns a little more than the peak memory of one search."""
        byte_count = self.table_bytes + beam_width * (self.node_bytes + 4 * self.max_depth)
        overflows_index = _HASH_SLOTS_PER_CHILD * beam_width * self.action_count > MAX_ARRAY_SIZE
        return max(byte_count, 2**50) if overflows_index else byte_count

    def estimate_seconds(self, beam_width: int, levels: float) -> float:
        """Returns the time of `levels` levels."""
        return levels * (_LEVEL_OVERHEAD_SECONDS + beam_width * self.node_seconds)

    @property
    def setup_seconds(self) -> float:
        """The time before the first level, which cannot be interrupted."""
        return _SETUP_SECONDS_PER_BYTE * self.table_bytes

    def with_max_depth(self, depth: int | None) -> CostModel:
        """Returns the model for allocating only a little more than `depth` levels, if given."""
        if depth is None:
            return self
        level_count = buckets.round_up(int(1.1 * depth) + 17)
        return dataclasses.replace(self, max_depth=min(level_count, self.max_depth))

    def get_max_concurrency(self, beam_width: int) -> int:
        """Returns how many searches fit in memory at once, or rejects the width if none does."""
        available_bytes = resources.get_available_memory()
        needed_bytes = self.estimate_bytes(beam_width)
        if needed_bytes <= available_bytes:
            return int(available_bytes // needed_bytes)
        if max_width := self._find_max_width(beam_width, available_bytes):
            cause = resources.format_memory_error(needed_bytes, available_bytes)
            raise InputError(
                f"a beam of width {beam_width:,} {cause}; "
                f"`beam_width={max(max_width * 9 // 10, 1)}` would fit"
            )
        cause = resources.format_memory_error(self.estimate_bytes(1), available_bytes)
        fraction = 0.7 * available_bytes / self.estimate_bytes(1)
        raise InputError(
            f"even at width 1, this instance {cause}; about {fraction:.1%} of it would fit"
        )

    def choose_width(
        self, seconds: float, levels: float, max_width: int = DEFAULT_BEAM_WIDTH
    ) -> int:
        """Returns `max_width`, divided by 4 until `levels` fit in `seconds` and in memory."""
        width = max_width
        available_bytes = resources.get_available_memory()
        while width > 1 and (
            self.estimate_seconds(width, levels) > seconds
            or self.estimate_bytes(width) > available_bytes
        ):
            width = max(width // 4, 1)
        return width

    def round_width(self, max_width: float, concurrency: int = 2) -> int:
        """Returns a width up to `max_width` at which `concurrency` searches use half the memory."""
        available_bytes = resources.get_available_memory() / 2 / concurrency
        width = self._find_max_width(int(min(max_width, MAX_BEAM_WIDTH)), available_bytes)
        # Keeping two significant bits leaves few distinct widths to compile.
        dropped_bits = max(width.bit_length() - 2, 0)
        return max(width >> dropped_bits << dropped_bits, 1)

    def _find_max_width(self, max_width: int, available_bytes: float) -> int:
        return bisect.bisect(range(1, max_width + 1), available_bytes, key=self.estimate_bytes)


@functools.lru_cache(64)
def from_shapes(problem: Problem, guide: Guide, layout: tuple) -> CostModel:
    """Returns the cost model for the `arrays.layout` of `(params, instance)`."""
    prepare = compiled.make_prepare_program(problem, guide, layout, 1)
    if record := cache.read_trace_record(cache_key := ("cost_model", prepare.cache_key)):
        return CostModel(*record)
    cost_model = _derive_from_shapes(problem, guide, prepare)
    cache.write_trace_record(cache_key, dataclasses.astuple(cost_model))
    return cost_model


def _derive_from_shapes(problem: Problem, guide: Guide, prepare: Program) -> CostModel:
    """The coefficients are fitted to the shipped problems. Tests compare the memory to XLA's."""
    (packed,) = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), prepare.outputs)
    context = packed.unpack()
    node = jax.eval_shape(problem.root, context.space)
    moves = jax.eval_shape(problem.moves, context.space, node)
    action_count = moves.feasible.size
    node_size = sum(x.size for x in jax.tree.leaves(node))
    node_copy_count = 24 if problem.filters_children else 8

    child_bytes = 32 if moves.identity is None else 56
    if not search.prefers_shortlist(problem, guide, moves):
        child_bytes += 64  # The whole level goes through a hash table.
        if problem.filters_children:
            child_bytes += 4 * arrays.num_bytes(node)  # And it is materialised.
    child_nanoseconds = 30 + node_size / 4
    child_bytes += guide.child_activation_bytes
    if guide.materializes_children:
        hidden_size = getattr(getattr(guide, "network", None), "hidden_size", 0)
        child_bytes += 400 + 16 * node_size + 16 * hidden_size
        child_nanoseconds += 30 + node_size / 2
    instance_bytes = arrays.num_bytes(prepare.shapes()[0])
    node_bytes = node_copy_count * (arrays.num_bytes(node) + node_size / 2)
    if not devices.is_cpu():  # An accelerator stores what a CPU folds in registers.
        node_bytes += 4 * _measure_intermediate_bytes(problem, context.space, node)
    return CostModel(
        # Building the tables needs several temporary arrays of the size of the instance.
        table_bytes=1.25 * arrays.num_bytes(packed) + 24 * instance_bytes + 2**18,
        node_bytes=node_bytes + action_count * child_bytes,
        node_seconds=1e-9 * (3 * node_size + action_count * child_nanoseconds),
        action_count=action_count,
        max_depth=int(problem.depth_limit(context.space)),
    )


def _measure_intermediate_bytes(problem: Problem, space: Space, node: Node) -> int:
    """Returns the size of the largest array that `Problem.moves` computes for each node."""

    def list_array_bytes(node_count: int) -> list[int]:
        nodes = jax.eval_shape(functools.partial(arrays.zeros, node_count), node)
        traced = jax.make_jaxpr(jax.vmap(problem.moves, (None, 0)))(space, nodes)
        return [arrays.num_bytes([x.aval for x in equation.outvars]) for equation in traced.eqns]

    # The difference excludes the arrays that all nodes share.
    return max(map(operator.sub, list_array_bytes(3), list_array_bytes(2), strict=True), default=0)
