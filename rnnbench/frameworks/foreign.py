"""What all code in another framework has in common, and how the judge looks inside it."""

import importlib
import inspect
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rnnbench.cases.formats import FORMATS, Format


class MissingFrameworkError(NotImplementedError, ImportError):
    """As a verdict, it is `unsupported`."""


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def imported(module: str, *packages: str) -> Any:
    """`packages` are all that have to be installed for it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        pins = " ".join(f"--with {name}==latest" for name in packages)
        raise MissingFrameworkError(
            f"it needs {error.name}; run `pip install {' '.join(packages)}`. For commits and other "
            f"versions of torch, pass {pins}, or list that in asv.conf.json's matrix"
        ) from None


@dataclass(frozen=True)
class NativeStep:
    """A call as its framework's users make it, on its own arrays. The first one compiles."""

    call: Callable[[], object]
    memory: Callable[[], int]  # the bytes that it adds. It raises if the framework can't tell.
    operators: Callable[[], Mapping[str, int]]  # how often it calls each

    def __call__(self) -> object:
        return self.call()


@dataclass
class Watch:
    """How the calls of one pass are to run, and what they were seen to do."""

    wide: bool = False  # in float64, whatever the code asks for
    rounding: tuple[Format, int] | None = None  # as in this format, on the grid of this seed
    hasty: bool = False  # it is one shape of many, and not worth optimising for
    only_shapes: bool = False  # the results may be zeros
    compiled: dict[Hashable, Any] = field(default_factory=dict)  # kept from pass to pass
    kernel: str = ""
    is_hidden: bool = False  # its arithmetic can't be seen
    casts: Format = FORMATS["float64"]  # the narrowest format that it asks for by itself
    constants: Format = FORMATS["float64"]
    formats: set[Format] = field(default_factory=set)  # in which anything is computed
    largest: int = 0  # the most elements in one array
    closes_over: bool = False  # arrays that look like weights
    calls: list[Callable[[bool], NativeStep]] = field(default_factory=list)  # given "training?"


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watching(watch: Watch) -> Iterator[Watch]:
    token = _watch.set(watch)
    try:
        yield watch
    finally:
        _watch.reset(token)


_elsewhere = [0.0]  # seconds


@contextmanager
def counting_other_threads() -> Iterator[None]:
    start = time.process_time() - time.thread_time()
    try:
        yield
    finally:
        _elsewhere[0] += time.process_time() - time.thread_time() - start


def seconds_computed() -> float:
    """By this thread, and by those that another framework has had compile and compute for it."""
    return time.thread_time() + _elsewhere[0]


class Foreign(nn.Module):
    """It takes and returns torch's tensors. It has no training or evaluation mode."""

    has_gradients = True
    takes_padding = True  # in place of a PackedSequence
    coarse = ""  # the format in which it is known to compute, whatever it is handed

    def __init__(
        self, name: str, signature: inspect.Signature | None, call: Callable[..., Any]
    ) -> None:
        """`call` gets the watch, the parameters, the positional arguments and the keywords."""
        super().__init__()
        self.__name__, self.signature, self._call = name, signature, call
        self._unwatched = Watch()

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        watch = _watch.get() or Watch(compiled=self._unwatched.compiled)
        return self._call(watch, list(self.parameters()), inputs, keywords)

    def __getstate__(self) -> dict[str, object]:
        """What is compiled can't be copied."""
        return vars(self) | {"_unwatched": Watch()}


def to_numpy(tensor: Tensor) -> np.ndarray:
    """numpy has no bfloat16, so that comes as float32."""
    with torch._C.DisableTorchFunction():  # or the judge would take it for a way out of its sight
        plain = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
        return plain.detach().cpu().resolve_conj().numpy()


def from_numpy(array: np.ndarray) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


def as_tensor(value: object) -> object:
    """An array of numpy or JAX as a tensor. Anything else, a random key too, stays as it is."""
    is_array = hasattr(value, "__array__") and not isinstance(value, (Tensor, np.generic))
    kind = str(getattr(value, "dtype", ""))
    is_numbers = kind.startswith(("float", "bfloat", "complex", "int", "uint8", "bool"))
    return from_numpy(np.asarray(value)) if is_array and is_numbers else value
