"""Changes or watches each of torch's operators, in a backward pass too."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from rnnbench.cases.formats import Format, format_of, narrowest
from rnnbench.judge.subjects.protocol import INT8, Seen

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
_FIRST_FACTOR = {"mm": 0, "bmm": 0, "convolution": 0, "addmm": 1, "baddbmm": 1, "mv": 1}
_INDEXING = ("embedding", "gather", "index", "nll_loss", "scatter", "take")
_CLAMPS = ("clamp", "clip", "clamp_min", "clamp_max", "hardtanh")

# What the user's code passes to an operator.
Args = Sequence[Any]
Kwargs = Mapping[str, Any]


class _Operator(NamedTuple):
    name: str
    rounds: bool
    views: bool
    foreign: bool  # it is not torch's own, or reads a number's bits


@cache
def _operator(func: OpOverload) -> _Operator:
    home, _, name = func._schema.name.partition("::")
    foreign = home not in ("aten", "prim", "prims", "profiler") or str(func) == "aten.view.dtype"
    aliases = (result.alias_info for result in func._schema.returns)
    views = any(alias is not None and not alias.is_write for alias in aliases)
    return _Operator(name, not (views or name.startswith(_EXACT)), views, foreign)


def _format(dtype: torch.dtype) -> Format:
    return format_of(torch.float32 if dtype == torch.complex64 else dtype)


def clamp_bound(name: str, args: Args, kwargs: Kwargs) -> float | None:
    """Where the call is a clamp at fixed numbers, the farthest of them from 0."""
    if name.rstrip("_") not in _CLAMPS or not args[0].is_floating_point():
        return None
    numbers = [value for value in (*args[1:], *kwargs.values()) if type(value) in (int, float)]
    return float(max(numbers, key=abs)) if numbers else None


class OperatorMode(TorchDispatchMode):
    def __init__(self, seen: Seen) -> None:
        super().__init__()
        self.seen = seen

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would import its compiler to shield the mode. Subjects switch that off instead."""
        return False

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        return self.call(func, _operator(func), args, kwargs or {})

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        raise NotImplementedError


class Widened(OperatorMode):
    """Keeps code in float64 whatever it asks for, since nearly all real code calls `.float()`."""

    uses = 0  # how often it has had to step in

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        seen = self.seen
        seen.leaves_framework |= operator.foreign
        if kwargs.get("dtype") in WIDE:
            seen.casts = narrowest(seen.casts, _format(kwargs["dtype"]))
            self.uses, kwargs = self.uses + 1, {**kwargs, "dtype": WIDE[kwargs["dtype"]]}
        if narrow := [a.dtype for a in args if isinstance(a, Tensor) and a.dtype in WIDE]:
            self.uses += 1
            seen.constants = narrowest(seen.constants, *map(_format, narrow))
            # What is changed in place, or only viewed, must stay the same tensor.
            kept = len(args) if operator.views else int(operator.name.endswith("_"))
            args = [*args[:kept], *map(_widened, args[kept:])]
        return func(*args, **kwargs)


def _widened(value: object) -> object:
    if isinstance(value, Tensor) and value.dtype in WIDE:
        return value.to(WIDE[value.dtype])
    return value


class Rounding(Widened):
    """Multiplies each operation's result by 1 + uε, as rounding to `precision` would."""

    def __init__(self, seen: Seen, precision: Format, seed: int) -> None:
        super().__init__(seen)
        self._unit = precision.gain * precision.roundoff
        self._sum_unit = precision.gain * precision.accumulator.roundoff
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

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        result = super().call(func, operator, args, kwargs)
        if not operator.rounds:
            return result
        for tensor in result if isinstance(result, (tuple, list)) else [result]:
            if isinstance(tensor, Tensor) and tensor.dtype in WIDE.values() and tensor.numel():
                # Adding n terms one by one wanders off by about √n roundings of the accumulator.
                wander = 0.5 * self._sum_unit * math.sqrt(_terms(operator.name, args, tensor) - 1)
                tensor.data.mul_(self._noise(tensor).mul(self._unit + wander).add_(1))
        return result


class Coarsened(Widened):
    """In 16 bits each result is rounded. In int8, what goes into a product gets 7 bits."""

    def __init__(self, seen: Seen, name: str, stretch: float) -> None:
        super().__init__(seen)
        self._name, self._stretch = name, stretch

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        if self._name == INT8:
            if (at := _FIRST_FACTOR.get(operator.name)) is not None and args[at].numel():
                args = [*args[:at], self._quantised(args[at]), *args[at + 1 :]]
            return super().call(func, operator, args, kwargs)
        result, dtype = super().call(func, operator, args, kwargs), getattr(torch, self._name)
        for tensor in result if isinstance(result, (tuple, list)) else [result]:
            if operator.rounds and isinstance(tensor, Tensor) and tensor.dtype == torch.float64:
                rounded = (tensor * self._stretch).to(dtype).double() / self._stretch
                # An overflow is a fault of the code, and explains nothing.
                tensor.data.copy_(torch.where(rounded.isinf(), tensor, rounded))
        return result

    def _quantised(self, tensor: Tensor) -> Tensor:
        step = self._stretch * float(tensor.max().clamp(min=0) - tensor.min().clamp(max=0)) / 127
        return (tensor / step).round() * step if 0 < step < math.inf else tensor


def _terms(name: str, args: Args, result: Tensor) -> int:
    """How many numbers are added up for each of the result's."""
    if name in _PRODUCTS:
        return max(1, args[-2].shape[-1])
    if name in ("cumsum", "cumprod", "logcumsumexp"):
        return result.shape[args[1]] if result.dim() else 1
    return max(1, args[0].numel() // result.numel()) if name in ("sum", "mean") else 1


class WatchedOperators(OperatorMode):
    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        seen, bound = self.seen, clamp_bound(operator.name, args, kwargs)
        before = None if bound is None else args[0].clone()
        result = func(*args, **kwargs)
        if bound is not None and bound not in seen.clamps and not result.equal(before):
            seen.clamps.append(bound)
        if isinstance(result, Tensor):
            seen.largest = max(seen.largest, 0 if operator.views else result.numel())
            seen.float16 |= result.dtype == torch.float16
            if result.dtype in WIDE:
                seen.narrowest = narrowest(seen.narrowest, _format(result.dtype))
        seen.noisy_layers |= "batch_norm" in operator.name and any(arg is True for arg in args)
        return result


class Poisoned(OperatorMode):
    """Memory that was asked for as `empty` holds NaN, and not what happened to lie there."""

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        result = func(*args, **kwargs)
        fresh = operator.name.startswith(("empty", "new_empty"))
        if fresh and (result.is_floating_point() or result.is_complex()):
            result.fill_(math.nan)
        return result


class IndexesOnHost(OperatorMode):
    """Tries indices on the CPU first, which raises where a GPU would fail for good."""

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        if operator.name.startswith(_INDEXING):
            func(*map(_on_host, args), **{name: _on_host(v) for name, v in kwargs.items()})
        return func(*args, **kwargs)


def _on_host(value: object) -> object:
    """Only whole numbers keep their values."""
    if isinstance(value, (list, tuple)):
        return list(map(_on_host, value))
    if not isinstance(value, Tensor):
        return value
    if value.is_floating_point():
        return torch.empty(value.shape, dtype=value.dtype, device="cpu")
    return value.to("cpu", copy=True)


class Sloped(OperatorMode):
    """Gives ReLU another slope where its input is exactly 0."""

    def __init__(self, seen: Seen, slope: float) -> None:
        super().__init__(seen)
        self._slope = slope
        self._zeros: dict[int, tuple[Tensor, Tensor]] = {}  # by where the result, kept here, lies

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        zeros = args[0] == 0 if operator.name in ("relu", "relu_") else None
        result = func(*args, **kwargs)
        if zeros is not None:
            self._zeros[result.data_ptr()] = result, zeros
            self.seen.relu_zeros += int(zeros.sum())
        elif operator.name == "threshold_backward" and args[1].data_ptr() in self._zeros:
            return result + self._slope * args[0] * self._zeros[args[1].data_ptr()][1]
        return result


class UnclampedOperators(OperatorMode):
    """Leaves out the clamps with this bound in a backward pass, which no function mode reaches."""

    def __init__(self, seen: Seen, bound: float) -> None:
        super().__init__(seen)
        self._bound = bound

    def call(self, func: OpOverload, operator: _Operator, args: Args, kwargs: Kwargs) -> object:
        if clamp_bound(operator.name, args, kwargs) != self._bound:
            return func(*args, **kwargs)
        return args[0] if operator.name.endswith("_") else args[0].clone()
