"""Switches the interpreter on, and watches launches with it or without."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

from rnnbench.errors import UsageError
from rnnbench.judge.subjects.protocol import COMPILED
from rnnbench.judge.subjects.triton.launches import FORMAT_NAMES, Launches, around, watchers

INSTALL = "install it with `pip install triton`, which needs Linux and no GPU"
_OLDEST = (3, 4)
_interpreting = False


def is_interpreting() -> bool:
    return _interpreting


def interpret_triton() -> None:
    """From now on, Triton kernels run on CPU tensors in this process: slowly, and with no GPU.

    Call it before importing the kernels. Calling it again does nothing.
    """
    global _interpreting
    if _interpreting:
        return
    try:
        import triton
    except ImportError as error:
        raise UsageError(f"interpreting kernels needs Triton ({error}); {INSTALL}") from None
    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST:
        raise UsageError(f"Triton {triton.__version__} is too old to interpret; use 3.4 or newer")
    from rnnbench.judge.subjects.triton import calls, haste, memory, numbers, syntax

    os.environ["TRITON_INTERPRET"] = "1"
    _interpreting = True
    for part in (calls, syntax, numbers, memory, haste):
        part.install()
    if not hasattr(torch.cpu, "device"):  # libraries enter it as they do torch.cuda.device
        vars(torch.cpu)["device"] = nullcontext


@contextmanager
def watching(launches: Launches) -> Iterator[Launches]:
    """Notes the kernels that are launched inside, in backward passes too."""
    if jit_function := getattr(sys.modules.get("triton"), "JITFunction", None):
        _watch_compiled(jit_function)
        if os.environ.get("TRITON_INTERPRET") == "1":  # unmended, it would accuse right kernels
            interpret_triton()
    watchers.append(launches)
    try:
        yield launches
    finally:
        watchers.remove(launches)


@cache
def _watch_compiled(jit_function: type) -> None:
    around(jit_function, "run", _run_compiled)


def _run_compiled(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    for launches in watchers:
        launches.kernel = launches.kernel or COMPILED
    compiled = original(*args, **kwargs)
    for launches in watchers:
        launches.formats |= _formats_in(getattr(compiled, "asm", {}).get("ttir", ""))
    return compiled


@cache
def _formats_in(code: str) -> set[str]:
    found = re.findall(r"(?:\b|x)(bf16|f16|f32|tf32)\b", code.replace("tt.ptr<", "tt.ptr_"))
    return {FORMAT_NAMES[name] for name in found}
