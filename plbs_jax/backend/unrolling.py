"""Keeping the short vectors of a function as separate numbers, so that XLA can fuse it whole.

A function of one node often stacks a few numbers into a vector, and then sums or indexes it. Under
`vmap`, XLA would write that vector to memory for every node, and compute its entries one by one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from plbs_jax.backend import devices

LONGEST = 64  # A longer vector would make the program slow to compile.
_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "abs", "max", "min", "square", "integer_pow", "sqrt"),
    *("exp", "log", "log1p", "tanh", "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"),
    *("select_n", "convert_element_type"),
}
_REDUCTIONS = {"reduce_sum": lax.add, "reduce_max": lax.max, "reduce_min": lax.min}


class Entries(list):
    """A vector, as the list of its entries."""


jax.tree_util.register_pytree_node(Entries, lambda x: (list(x), None), lambda _, x: Entries(x))


def unrolled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function`, but with each vector that it stacks as `Entries`, in its result too."""

    def run_unrolled(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        return jax.tree.unflatten(
            jax.tree.structure(shapes), _evaluate(traced, jax.tree.leaves(args))
        )

    return run_unrolled


def whole(value: Any) -> jax.Array:
    """Returns a value as an array, whether or not it is `Entries`."""
    return jnp.stack(value) if isinstance(value, Entries) else value


def _evaluate(traced: Any, args: Sequence) -> list:
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *args], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for equation in jaxpr.eqns:
        outputs = _apply(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, inputs: list) -> list:
    """Returns the outputs of one operation: entry by entry if supported, else as arrays."""
    primitive, params, name = equation.primitive, equation.params, equation.primitive.name
    if name == "jit":
        return _evaluate(params["jaxpr"], inputs)
    shape = equation.outvars[0].aval.shape if len(equation.outvars) == 1 else None
    if name in ("stack", "concatenate") and shape and len(shape) == 1 and 0 < shape[0] <= LONGEST:
        return [Entries(inputs if name == "stack" else (x for v in inputs for x in split(v)))]
    if name == "broadcast_in_dim" and shape == (1,) and not equation.invars[0].aval.shape:
        return [Entries(inputs)]
    if any(isinstance(value, Entries) for value in inputs):
        first = inputs[0]
        if name in _ELEMENTWISE and shape:
            columns = zip(*(split(value, shape[0]) for value in inputs), strict=True)
            return [Entries(primitive.bind(*column, **params) for column in columns)]
        if name in _REDUCTIONS and shape == ():
            return [functools.reduce(_REDUCTIONS[name], first)]
        if name == "slice" and shape != (0,):
            (start,), (stop,) = params["start_indices"], params["limit_indices"]
            return [Entries(first[start : stop : (params["strides"] or [1])[0]])]
        if name == "squeeze":
            return [first[0]]
    outputs = primitive.bind(*map(whole, inputs), **primitive.get_bind_params(params))
    if name == "squeeze":
        outputs = _copy_column(outputs)
    return outputs if primitive.multiple_results else [outputs]


def _copy_column(entry: jax.Array) -> jax.Array:
    """Copies a column of a table once, so that no node reads it with a stride."""
    return devices.stop_fusion(entry)


def split(value: Any, size: int | None = None) -> list:
    """Returns the entries of a vector, or of a value that broadcasts to `size` of them."""
    if isinstance(value, Entries):
        return value * (size or 1) if len(value) == 1 else value
    if jnp.ndim(value) == 0:
        return [value] * (size or 1)
    return split(Entries(_copy_column(value[i]) for i in range(len(value))), size)
