"""Sends every launch to the interpreter, and tells its own failures from the kernel's."""

import inspect
import traceback
from collections.abc import Callable
from functools import cache, partial, partialmethod
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton import JITFunction
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import GridExecutor, InterpreterError

from rnnbench.judge.subjects.protocol import INTERPRETED
from rnnbench.judge.subjects.triton.launches import around, lacking, under_way, watchers


def install() -> None:
    around(GridExecutor, "__call__", _launch)
    around(Autotuner, "run", _first_configuration)
    # Once, and not anew for every call inside a kernel.
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda _: SimpleNamespace(restore=lambda: None)
    tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())

    # What was defined before the switch, Triton's own `tl.sum` among it, is interpreted as well.
    twin = cache(interpreter.InterpretedFunction)
    JITFunction.__call__ = lambda jit, *args, **kwargs: twin(jit.fn)(*args, **kwargs)
    JITFunction.run = lambda jit, *args, grid, warmup, **kwargs: (
        None if warmup else twin(jit.fn)[grid](*args, **kwargs)
    )
    for name, member in list(vars(tl.tensor).items()):
        if isinstance(member, JITFunction):
            setattr(tl.tensor, name, partialmethod(member))
    for name, _ in inspect.getmembers(libdevice, inspect.isfunction):  # stubs that return None
        setattr(libdevice, name, partial(_refuse, name))


def _refuse(name: str, *_: object, **__: object) -> None:
    raise lacking(f"it calls libdevice.{name}")


def _launch(
    original: Callable[..., None], executor: GridExecutor, *args: object, **kwargs: object
) -> None:
    under_way.kernel_name, under_way.spans = executor.fn.__name__, []
    for launches in watchers:
        launches.kernel = INTERPRETED
    if not callable(executor.grid):
        executor.grid = tuple(executor.grid)
    try:
        with np.errstate(all="ignore"):
            return original(executor, *args, **kwargs)
    except InterpreterError as wrapped:
        error: BaseException = wrapped
    while isinstance(error, InterpreterError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, AssertionError) or "Triton's interpreter" in str(error):
        raise error
    if "_semantic` argument" in str(error):
        raise lacking("it calls libdevice or another GPU library") from error
    # What the language itself refuses, the compiler refuses too: that is the kernel's fault.
    if _raised_at(error).filename == interpreter.__file__ or "InterpreterBuilder" in str(error):
        raise lacking(str(error)) from error
    raise error


def _first_configuration(
    original: Callable[..., None], tuner: Autotuner, *args: object, **kwargs: object
) -> None:
    """There is nothing to time on, so take the first that the kernel's static asserts allow."""
    every, tuner.nargs = tuner.configs, dict(zip(tuner.arg_names, args))
    allowed = tuner.prune_configs(kwargs) if len(every) > 1 else every
    for launches in watchers if len(allowed) > 1 else ():
        launches.untuned = True
    try:
        for config in allowed:
            tuner.configs = [config]
            try:
                return original(tuner, *args, **kwargs)
            except AssertionError as error:
                if config is allowed[-1] or "static_assert" not in _raised_at(error).name:
                    raise
    finally:
        tuner.configs = every


def _raised_at(error: BaseException) -> traceback.FrameSummary:
    return traceback.extract_tb(error.__traceback__)[-1]
