"""A batched function that is compiled in the background, or loaded from the cache."""

import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec
from jax.stages import Compiled, Lowered

from plbs_jax import parallel
from plbs_jax.backend import batches, cache


@dataclasses.dataclass(eq=False)
class Program:
    """A function that is mapped over a batch. It is traced only if the cache has no trace record.

    Once compiled, it takes and returns each pytree as the list of its leaves.

    Attributes:
      function: Takes one item of each batched input, then the shared arguments. Returns a tuple.
      shapes: Returns the batched inputs and the shared arguments, as two tuples of shapes.
      cache_key: Everything that `function` and `shapes` depend on.
      batch_size: The length of the batched inputs.
      all_cores: As for `parallel.jit`.
      donated: The indices of the arguments whose buffers the outputs may reuse.
    """

    function: Callable[..., tuple]
    shapes: Callable[[], tuple[tuple, tuple]]
    cache_key: tuple
    batch_size: int
    all_cores: bool = False
    donated: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self._mesh = batches.make_mesh(math.gcd(self.batch_size, jax.local_device_count()))

    @property
    def outputs(self) -> tuple:
        """The shapes of the outputs."""
        lowered, structure = self._traced
        sharding = self._mesh and NamedSharding(self._mesh, PartitionSpec(*self._mesh.axis_names))
        leaves = jax.tree.leaves(lowered.out_info)
        return structure.unflatten(
            jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in leaves
        )

    @functools.cached_property
    def compiling(self) -> Future:
        """The compiled program. Another thread compiles it, while this one traces the next."""
        if cached := self._load_without_tracing():
            future = Future[Compiled]()
            future.set_result(cached)
            return future
        lowered, _ = self._traced
        key = cache.compute_program_key(lowered, self._mesh, self.all_cores)
        input_leaf_counts = list(map(len, lowered.args_info[0]))
        output_leaf_counts = list(map(len, lowered.out_info))
        cache.write_trace_record(self._record_key, [key, input_leaf_counts, output_leaf_counts])
        return cache.compile_async(lowered, self._mesh, key)

    @property
    def _record_key(self) -> tuple:
        return self.cache_key, self.batch_size, self.all_cores, self.donated

    def _load_without_tracing(self) -> Compiled | None:
        if not (record := cache.read_trace_record(self._record_key)):
            return None
        key, input_leaf_counts, output_leaf_counts = record
        inputs = tuple([0] * count for count in input_leaf_counts)
        outputs = tuple([0] * count for count in output_leaf_counts)
        in_tree = jax.tree.structure((inputs, {}))
        return cache.load_program(key, in_tree, jax.tree.structure(outputs), self._mesh)

    @functools.cached_property
    def _traced(self) -> tuple[Lowered, Any]:
        """The lowered program, and the tree structure of its outputs."""
        inputs, shared = self.shapes()
        output_structures = []

        @functools.wraps(self.function)
        def run_batch(*leaves: list) -> tuple:
            args = jax.tree.unflatten(jax.tree.structure(inputs + shared), jax.tree.leaves(leaves))
            batched_args, shared_args = args[: len(inputs)], args[len(inputs) :]
            outputs = batches.map_batch(
                lambda item: self.function(*item, *shared_args),
                batched_args,
                self._mesh,
                gather=False,
            )
            output_structures.append(jax.tree.structure(outputs))
            return tuple(map(jax.tree.leaves, outputs))

        jitted = parallel.jit(run_batch, all_cores=self.all_cores, donate_argnums=self.donated)
        return jitted.lower(*map(jax.tree.leaves, (*inputs, *shared))), output_structures[0]
