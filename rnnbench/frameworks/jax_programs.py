"""A JAX function of flat arrays: run on torch's tensors, as it is written or in float64."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax.extend.core import ClosedJaxpr
from torch import Tensor

from rnnbench.cases.formats import FORMATS, Format, narrowest
from rnnbench.cases.variant_names import XLA
from rnnbench.errors import UsageError, one_line
from rnnbench.frameworks import jaxprs
from rnnbench.frameworks.foreign import (
    NativeStep,
    Watch,
    counting_other_threads,
    from_numpy,
    to_numpy,
)

Flat = Callable[..., Sequence[Any]]

_FLOAT64 = FORMATS["float64"]
_UNROLLED = 1000  # equations. Beyond that, compiling takes longer than running them one by one.
# A cast to 16 bits and back is to lose its digits here, as it may on any other device.
_AS_WRITTEN = {"xla_allow_excess_precision": False}
# These compile about ten times as fast.
_IN_HASTE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_OF_TRACERS = jax.errors.UnexpectedTracerError, jax.errors.TracerArrayConversionError
_KEEPS_STATE = (
    "met an array of another call. If its state survives calls, as a stateful Keras layer's does, "
    "pass that state in and out, with stateless_call."
)
_UNTRACEABLE = "it reads its arrays' values in Python, so JAX can't trace it"


def _precision(tensors: Sequence[Tensor], wide: bool = False) -> AbstractContextManager[object]:
    """Without x64, JAX makes float32 of float64 without a word."""
    is_wide = wide or any(tensor.dtype in (torch.float64, torch.complex128) for tensor in tensors)
    return jax.enable_x64(True) if is_wide else nullcontext()


@cache
def _in_haste() -> dict[str, object]:
    """Those of the options that this XLA has."""
    known: dict[str, object] = {}
    for name, value in _IN_HASTE.items():
        with suppress(RuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value})()
            known[name] = value
    return known


def _cpu() -> Any:
    return jax.devices("cpu")[0]


def _dtype_of(tensor: Tensor) -> Any:
    return jax.dtypes.canonicalize_dtype(jnp.dtype(str(tensor.dtype).removeprefix("torch.")))


def _to_jax(tensor: Tensor) -> jax.Array:
    if tensor.device.type != "cpu":
        raise NotImplementedError("JAX code is run only on the CPU")
    return jax.device_put(to_numpy(tensor).astype(_dtype_of(tensor)), _cpu())


def _floats(arrays: Sequence[Any]) -> list[Any]:
    return [array for array in arrays if jaxprs.format_of(array.dtype)]


@dataclass(frozen=True)
class _Ready:
    run: Flat
    formats: frozenset[Format] = frozenset()
    casts: Format = _FLOAT64
    constants: Format = _FLOAT64
    largest: int = 0
    closes_over: bool = False


class Program:
    """It is always given arrays of the same shapes and dtypes."""

    def __init__(self, function: Flat, name: str, is_traceable: bool = True) -> None:
        self._function, self._name, self._is_traceable = function, name, is_traceable
        self._is_optimised = False  # once it has been, that serves hasty calls too
        self._known: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _derived(self, key: Hashable, function: Flat) -> "Program":
        found: Program = self._once(key, lambda: Program(function, self._name, self._is_traceable))
        return found

    def _along(self, moving: Sequence[bool], arrays: Sequence[Any]) -> tuple[Flat, list[Any]]:
        """As a function of the arguments that move, and those."""

        def function(*moved: Any) -> Sequence[Any]:
            left = iter(moved)
            return self._function(*(next(left) if m else a for m, a in zip(moving, arrays)))

        return function, [array for moves, array in zip(moving, arrays) if moves]

    def with_gradients(self, learning: tuple[bool, ...]) -> "Program":
        """From the arguments and the cotangents to the results and the gradients."""

        def function(*arrays: Any) -> list[Any]:
            along, moving = self._along(learning, arrays)
            try:
                floats, pull_back, results = jax.vjp(
                    lambda *moved: (_floats(found := along(*moved)), found), *moving, has_aux=True
                )
                cotangents = zip(arrays[len(learning) :], floats)
                return [
                    *results,
                    *pull_back([cotangent.astype(to.dtype) for cotangent, to in cotangents]),
                ]
            except Exception as error:
                along(*moving)  # which raises where the trouble is not with derivatives
                raise UsageError(
                    f"JAX can't differentiate {self._name} ({one_line(error)}). Use lax.scan for a "
                    'loop and jax.custom_vjp for a callback, or give skip=["gradients"]'
                ) from None

        return self._derived(("gradients", learning), function)

    def with_tangents(self, moves: tuple[bool, ...]) -> "Program":
        """From the arguments, and the tangents of those that move, to the results' tangents."""

        def function(*arrays: Any) -> list[Any]:
            along, moving = self._along(moves, arrays)
            tangents = list(arrays[len(moves) :])
            return list(jax.jvp(lambda *moved: _floats(along(*moved)), moving, tangents)[1])

        return self._derived(("tangents", moves), function)

    def mapped(self, axes: tuple[int | None, ...], size: int) -> "Program":
        return self._derived(("mapped", axes, size), jax.vmap(self._function, axes))

    def traces(self, watch: Watch, tensors: Sequence[Tensor]) -> bool:
        with suppress(Exception):
            return bool(self._traced(watch.wide, tensors))
        return False

    def blank_results(self, watch: Watch, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Zeros of their shapes and dtypes."""
        if not self._is_traceable:
            return list(map(torch.zeros_like, self.run(watch, tensors)))
        blanks = []
        for kind in self._traced(watch.wide, tensors).out_avals:
            dtype = jaxprs.wide_dtype(kind.dtype) if watch.wide else kind.dtype
            blanks.append(torch.zeros(kind.shape, dtype=getattr(torch, dtype.name)))
        return blanks

    def run(self, watch: Watch, tensors: Sequence[Tensor]) -> list[Tensor]:
        rounding = watch.rounding if watch.wide else None
        self._is_optimised |= not (watch.hasty or watch.wide)
        make = partial(self._widened, rounding) if watch.wide else self._as_written
        key = ("wide", rounding) if watch.wide else ("as written", self._is_optimised)
        with _precision(tensors, watch.wide), jax.default_device(_cpu()), counting_other_threads():
            try:
                ready: _Ready = self._once(key, lambda: make(tensors))
                results = jax.device_get(ready.run(*map(_to_jax, tensors)))
            except _OF_TRACERS as error:
                raise UsageError(f"{self._name} {_KEEPS_STATE} {one_line(error)}") from None
        watch.kernel, watch.largest = XLA, max(watch.largest, ready.largest)
        watch.casts = narrowest(watch.casts, ready.casts)
        watch.constants = narrowest(watch.constants, ready.constants)
        watch.formats |= ready.formats
        watch.closes_over |= ready.closes_over
        return list(map(from_numpy, results))

    def _traced(self, wide: bool, tensors: Sequence[Tensor]) -> ClosedJaxpr:
        """Code that insists on float32 is traced in that. So is noise, which x64 would change."""

        def traced() -> ClosedJaxpr:
            kinds = [
                jax.ShapeDtypeStruct(tuple(tensor.shape), _dtype_of(tensor)) for tensor in tensors
            ]
            return jax.make_jaxpr(lambda *given: self._function(*given))(*kinds)

        def in_some_format() -> ClosedJaxpr:
            with _precision(tensors, wide), suppress(Exception) if wide else nullcontext():
                if not (jaxprs.is_random(program := traced()) and wide):
                    return program
            with jax.enable_x64(False):
                return traced()

        found: ClosedJaxpr = self._once(("traced", wide), in_some_format)
        return found

    def _as_written(self, tensors: Sequence[Tensor]) -> _Ready:
        if not self._is_traceable:
            return _Ready(self._function)
        program = self._traced(False, tensors)
        if len(program.eqns) > _UNROLLED:
            return _described(self._function, program)
        options = _AS_WRITTEN | ({} if self._is_optimised else _in_haste())
        run = jax.jit(jax.extend.core.jaxpr_as_fun(program), compiler_options=options)
        return _described(run, program)

    def _widened(self, rounding: jaxprs.Rounding, tensors: Sequence[Tensor]) -> _Ready:
        if not self._is_traceable:
            raise RuntimeError(_UNTRACEABLE)
        program = self._traced(True, tensors)
        if hidden := jaxprs.hidden_operation(program):
            raise RuntimeError(f"there is no telling in what its {hidden} computes")
        run = jax.jit(partial(jaxprs.widened, program, rounding), compiler_options=_in_haste())
        ready = _described(run, program)
        if len(program.eqns) > _UNROLLED and ready.formats == {_FLOAT64}:
            return _described(self._function, program)
        return ready

    def native_step(self, tensors: Sequence[Tensor]) -> NativeStep:
        if not self._is_traceable:
            raise NotImplementedError(f"{_UNTRACEABLE}, or jit it")
        with _precision(tensors):
            arrays = list(map(_to_jax, tensors))

        def compile_it() -> Any:
            with _precision(tensors):
                return jax.jit(lambda *given: self._function(*given)).lower(*arrays).compile()

        compiled = cache(partial(self._once, "native", compile_it))

        def call() -> object:
            return jax.block_until_ready(compiled()(*arrays))

        def memory() -> int:
            sizes = compiled().memory_analysis()
            return int(sizes.temp_size_in_bytes + sizes.output_size_in_bytes)

        is_wide = any(array.dtype in ("float64", "complex128") for array in arrays)
        return NativeStep(
            jax.enable_x64(True)(call) if is_wide else call,
            memory,
            lambda: jaxprs.operator_counts(self._traced(False, tensors)),
        )


def _described(run: Flat, program: ClosedJaxpr) -> _Ready:
    computed, constants = jaxprs.computed(program), jaxprs.constants(program)
    formats = frozenset(filter(None, (jaxprs.format_of(array.dtype) for array in computed)))
    rounded = filter(None, (jaxprs.format_of(array.dtype) for array in constants))
    return _Ready(
        run,
        formats,
        narrowest(_FLOAT64, *formats),
        narrowest(_FLOAT64, *rounded),
        max((array.size for array in computed), default=0),
        any(array.size > 1 for array in constants),
    )
