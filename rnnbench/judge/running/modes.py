"""Changes what torch's operations do while code runs: wider, noisier, or without a clamp."""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rnnbench.cases.formats import FORMATS, Format, format_of, narrowest

WIDE = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
WIDE[torch.complex64] = torch.complex128

# Operations that round nothing: they move, choose or make numbers.
_EXACT = (
    *("_to_copy", "_unsafe_view", "abs", "amax", "amin", "arange", "cat", "ceil", "clamp", "clone"),
    *("constant_pad", "copy", "detach", "embedding", "empty", "eye", "fill", "flip", "floor"),
    *("full", "gather", "index", "lift", "masked_fill", "max", "min", "neg", "new_", "ones"),
    *("relu", "repeat", "roll", "round", "scalar_tensor", "select", "sign", "slice", "stack"),
    *("tril", "triu", "trunc", "unsafe_", "where", "zero", "bernoulli", "set", "resize"),
)
_SHIFTS = 32749  # a prime, so that no tensor's rows line up with it
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "dot")
_LEAVING_TORCH = ("numpy", "data_ptr", "__array__", "__dlpack__", "untyped_storage")
_CLAMPS = ("clamp", "clip", "clamp_min", "clamp_max", "hardtanh")


def _widened(value: Any) -> Any:
    narrow = isinstance(value, Tensor) and value.dtype in WIDE
    return value.to(WIDE[value.dtype]) if narrow else value


def _real(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype == torch.complex64 else dtype


class _Operator(NamedTuple):
    name: str
    rounds: bool
    views: bool
    foreign: bool
    unusual: bool


@cache
def _operator(func: Any) -> _Operator:
    home, _, name = func._schema.name.partition("::")
    foreign = home not in ("aten", "prim", "prims", "profiler")
    aliases = (result.alias_info for result in func._schema.returns)
    views = any(alias is not None and not alias.is_write for alias in aliases)
    rounds = not (views or name.startswith(_EXACT))
    return _Operator(name, rounds, views, foreign, foreign or "batch_norm" in name)


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would import its compiler to shield the mode. Programs switch that off instead."""
        return False


class Formats(_Mode):
    """Notes the narrowest format in which anything is computed."""

    narrowest = FORMATS["float64"]

    def note(self, dtype: torch.dtype) -> None:
        own = format_of(_real(dtype))
        self.narrowest = narrowest(self.narrowest, own)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.dtype in WIDE:
            self.note(result.dtype)
        return result


class Widened(Formats):
    """Keeps code in float64 whatever it asks for, since nearly all real code calls `.float()`.

    `narrowest` is then the narrowest format that it asked for.
    """

    forward_only = False  # it costs time, and most backward passes cast nothing
    uses = 0  # how often it has had to step in
    constants = FORMATS["float64"]  # the narrowest format of a tensor that the code had ready
    foreign = False  # it calls an operator that is not torch's own
    batch_statistics = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, _operator(func)
        if kwargs.get("dtype") in WIDE:
            self.note(kwargs["dtype"])
            self.uses, kwargs = self.uses + 1, {**kwargs, "dtype": WIDE[kwargs["dtype"]]}
        if operator.unusual:
            self.foreign |= operator.foreign
            self.batch_statistics |= "batch_norm" in operator.name and any(a is True for a in args)
        if narrow := [a.dtype for a in args if isinstance(a, Tensor) and a.dtype in WIDE]:
            self.uses += 1
            self.constants = narrowest(self.constants, *(format_of(_real(n)) for n in narrow))
            # What is changed in place, or only viewed, must stay the same tensor.
            kept = len(args) if operator.views else int(operator.name.endswith("_"))
            args = [*args[:kept], *map(_widened, args[kept:])]
        return func(*args, **kwargs)


class Rounding(Widened):
    """Multiplies each operation's result by 1 + uε, as rounding to `precision` would."""

    def __init__(self, precision: Format, seed: int) -> None:
        super().__init__()
        self.gain = 1024.0 if precision.name == "float64" else 1.0  # as in exact/arithmetic.py
        self._unit = self.gain * precision.roundoff
        self._sum_unit = self.gain * precision.accumulator.roundoff
        self._random = torch.Generator().manual_seed(seed)
        self._pool, self._taken = torch.empty(0), 0

    def _noise(self, like: Tensor) -> Tensor:
        """From -1 to 1. Drawing each anew would cost more than most operations."""
        size = like.numel()
        if len(self._pool) < _SHIFTS + size:
            pool = torch.empty(2 * (_SHIFTS + size), dtype=torch.float64)
            self._pool = pool.uniform_(-1, 1, generator=self._random)
        start = self._taken = (self._taken + size + 7919) % _SHIFTS
        return self._pool[start : start + size].view(like.shape).to(like.device)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        name, rounds, *_ = _operator(func)
        if not rounds:
            return result
        for tensor in result if isinstance(result, (tuple, list)) else [result]:
            if isinstance(tensor, Tensor) and tensor.dtype in WIDE.values() and tensor.numel():
                # Adding n terms one by one wanders off by about √n roundings of the accumulator.
                wander = 0.5 * self._sum_unit * math.sqrt(_terms(name, args, tensor) - 1)
                tensor.data.mul_(self._noise(tensor).mul(self._unit + wander).add_(1))
        return result


def _terms(name: str, args: Any, result: Tensor) -> int:
    """How many numbers are added up for each of the result's."""
    if name in _PRODUCTS:
        return max(1, args[-2].shape[-1])
    if name in ("cumsum", "cumprod", "logcumsumexp"):
        return result.shape[args[1]] if result.dim() else 1
    return max(1, args[0].numel() // result.numel()) if name in ("sum", "mean") else 1


class Watched(TorchFunctionMode):
    """Notes whether code hands its tensors to something other than torch."""

    leaves_torch = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _LEAVING_TORCH:
            self.leaves_torch |= args[0].is_floating_point()
        return func(*args, **kwargs or {})


class SameNoise(TorchFunctionMode):
    """torch draws other numbers for each dtype. This draws them in float64, and then casts."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("normal_", "uniform_"):
            return args[0].copy_(func(args[0].detach().double().clone(), *args[1:], **kwargs))
        if name not in ("randn", "rand", "randn_like", "rand_like"):
            return func(*args, **kwargs)
        own = args[0].dtype if name.endswith("like") else torch.get_default_dtype()
        dtype = kwargs.get("dtype") or own
        if dtype.is_complex:
            return func(*args, **kwargs | {"dtype": torch.complex128}).to(dtype)
        return func(*args, **kwargs | {"dtype": torch.float64}).to(dtype)


class Unclamped:
    """Notes the bounds of the clamps that bite, and leaves out those with the bound `lifted`."""

    def __init__(self, lifted: float | None = None) -> None:
        self.bounds: dict[float, None] = {}
        outer = self

        def call(name: str, func: Any, args: Any, kwargs: Any) -> Any:
            numbers = [v for v in (*args[1:], *kwargs.values()) if type(v) in (int, float)]
            if name.rstrip("_") not in _CLAMPS or not numbers or not args[0].is_floating_point():
                return func(*args, **kwargs)
            if (bound := float(max(numbers, key=abs))) == lifted:
                return args[0] if name.endswith("_") else args[0].clone()
            before, result = args[0].detach().clone(), func(*args, **kwargs)
            if not torch.equal(before, result):
                outer.bounds[bound] = None
            return result

        # A forward pass must lose its clamp before autograd sees it. Only the second mode reaches
        # into a backward pass.
        class Forward(TorchFunctionMode):
            def __torch_function__(self, func: Any, _: Any, args: Any = (), kw: Any = None) -> Any:
                return call(getattr(func, "__name__", ""), func, args, kw or {})

        class Backward(_Mode):
            def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kw: Any = None) -> Any:
                return call(_operator(func).name, func, args, kw or {})

        self.modes = Forward(), Backward()
