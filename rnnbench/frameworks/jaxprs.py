"""Reads a traced JAX program, and runs one in float64 whatever dtypes it asks for."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from rnnbench.cases.formats import FORMATS, Format

Rounding = tuple[Format, int] | None

_CALLS = ("jit", "pjit", "closed_call", "core_call", "checkpoint", "remat", "custom_")
_WITH_BODIES = ("scan", "while", "cond", "scatter", "reduce", "select_and_scatter")
_OPAQUE = ("pure_callback", "io_callback", "ffi_call", "bitcast_convert_type", "reduce_precision")
# Operations that round nothing: they move, choose or make numbers.
_EXACT = (
    *("abs", "broadcast", "ceil", "clamp", "concatenate", "cond", "convert", "copy", "dynamic_"),
    *("empty", "floor", "gather", "iota", "max", "min", "neg", "pad", "reduce_m", "reshape", "rev"),
    *("round", "scan", "select", "sign", "slice", "split", "squeeze", "stack", "stop_gradient"),
    *("tile", "transpose", "unstack", "while"),
)


def format_of(dtype: Any) -> Format | None:
    """None for whole numbers and random keys. Any format of 8 bits counts as the coarsest."""
    if not jnp.issubdtype(dtype, jnp.inexact):
        return None
    return FORMATS.get(jnp.finfo(dtype).dtype.name, FORMATS["bfloat16"])


def _bodies(equation: JaxprEqn) -> list[Any]:
    inside = jax.tree.leaves(equation.params)
    return [part for part in inside if isinstance(part, (Jaxpr, ClosedJaxpr))]


def equations(program: Any, times: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """At any depth, each with how often it runs. A `while` counts as one round."""
    for equation in program.eqns:
        yield equation, times
        rounds = equation.params["length"] if equation.primitive.name == "scan" else 1
        for body in _bodies(equation):
            yield from equations(body, times * rounds)


def operator_counts(program: ClosedJaxpr) -> Counter[str]:
    counts = Counter[str]()
    for equation, times in equations(program):
        if not _is_call(equation):
            counts[f"jax::{equation.primitive.name}"] += times
    return +counts


def computed(program: ClosedJaxpr) -> list[Any]:
    """The types of the floating-point arrays that it makes."""
    every = (variable.aval for equation, _ in equations(program) for variable in equation.outvars)
    return [kind for kind in every if hasattr(kind, "dtype") and format_of(kind.dtype)]


def constants(program: ClosedJaxpr) -> list[np.ndarray]:
    """Those that rounding may have changed, each in its own dtype."""
    given = (variable for equation, _ in equations(program) for variable in equation.invars)
    found = [
        (variable.val, variable.aval.dtype) for variable in given if isinstance(variable, Literal)
    ]
    found += [(constant, constant.dtype) for constant in program.consts]
    arrays = (np.asarray(value, dtype) for value, dtype in found if format_of(dtype))
    with np.errstate(all="ignore"):
        return [array for array in arrays if (abs(array).astype(float) * 16 % 1 > 0).any()]


def is_random(program: ClosedJaxpr) -> bool:
    return any(equation.primitive.name == "random_bits" for equation, _ in equations(program))


def hidden_operation(program: ClosedJaxpr) -> str:
    """The first that can't be made to compute in float64, or ""."""
    for equation, _ in equations(program):
        if _is_opaque(equation) and any(
            format_of(variable.aval.dtype) for variable in equation.invars
        ):
            return str(equation.primitive.name)
    return ""


def _is_call(equation: JaxprEqn) -> bool:
    return equation.primitive.name.startswith(_CALLS) and len(_bodies(equation)) == 1


def _is_opaque(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    is_known = _is_call(equation) or name.startswith(_WITH_BODIES)
    return name in _OPAQUE or (bool(_bodies(equation)) and not is_known)


def wide_dtype(dtype: Any) -> Any:
    if not format_of(dtype):
        return dtype
    return np.dtype("complex128" if jnp.issubdtype(dtype, jnp.complexfloating) else "float64")


def widened(program: Any, rounding: Rounding, *arguments: Any) -> list[Any]:
    """Its results in float64. It has to be called with x64 on."""
    inner, values = getattr(program, "jaxpr", program), dict[Any, Any]()

    def read(variable: Any) -> Any:
        value = variable.val if isinstance(variable, Literal) else values[variable]
        kind = variable.aval.dtype
        return jnp.asarray(value, wide_dtype(kind)) if isinstance(kind, np.dtype) else value

    values.update(zip(inner.constvars, getattr(program, "consts", ())))
    values.update(zip(inner.invars, arguments))
    for equation in inner.eqns:
        results = _results(equation, list(map(read, equation.invars)), rounding)
        values.update(zip(equation.outvars, results))
    return list(map(read, inner.outvars))


def _results(equation: JaxprEqn, arguments: Sequence[Any], rounding: Rounding) -> Sequence[Any]:
    primitive, options = equation.primitive, equation.params
    if _is_call(equation):
        return widened(_bodies(equation)[0], rounding, *arguments)
    if not _is_opaque(equation):  # which only makes floats of random bits here
        options = {name: _widened_option(option, rounding) for name, option in options.items()}
    found = primitive.bind(*arguments, **options)
    results = found if primitive.multiple_results else [found]
    if not rounding or primitive.name.startswith(_EXACT):
        return results
    terms = _terms(equation)
    return [
        _rounded(result, *rounding, terms) if result.dtype == "float64" else result
        for result in results
    ]


def _widened_option(value: Any, rounding: Rounding) -> Any:
    if isinstance(value, np.dtype):
        return wide_dtype(value)
    if type(value) is tuple:
        return tuple(_widened_option(part, rounding) for part in value)
    if not isinstance(value, (Jaxpr, ClosedJaxpr)):
        return value
    kinds = (variable.aval for variable in getattr(value, "jaxpr", value).invars)
    given = [jax.ShapeDtypeStruct(kind.shape, wide_dtype(kind.dtype)) for kind in kinds]
    traced = jax.make_jaxpr(partial(widened, value, rounding))(*given)
    return traced if isinstance(value, ClosedJaxpr) else traced.jaxpr


def _terms(equation: JaxprEqn) -> int:
    """How many numbers are added up for each of the result's."""
    name, options = equation.primitive.name, equation.params
    if name == "dot_general":
        axes = options["dimension_numbers"][0][0]
    elif name == "reduce_sum":
        axes = options["axes"]
    else:
        axes = [options["axis"]] if name.startswith("cum") else []
    return max(1, math.prod(equation.invars[0].aval.shape[axis] for axis in axes))


def _rounded(values: Any, precision: Format, seed: int, terms: int) -> Any:
    """Each seed stretches the grid. A sum of n terms wanders off by about √n roundings."""
    stretch, digits = 1 + seed / 7.3, precision.digits - int(math.log2(precision.gain))
    error = jax.lax.reduce_precision(values * stretch, 11, digits - 1) / stretch - values
    wander = 0.5 * math.sqrt(terms - 1) * precision.accumulator.roundoff / precision.roundoff
    return jnp.where(jnp.isfinite(error), values + (1 + wander) * error, values)
