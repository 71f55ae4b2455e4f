"""Tells how long this process spends compiling and autotuning, which is no sign of a hang."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread, get_ident
from traceback import walk_stack
from types import CodeType

_INTERVAL = 0.5  # seconds
# The end of a file's path, and a function in it that runs only until the code is ready.
_COMPILING = (
    ("triton/compiler/compiler.py", "compile"),
    ("triton/runtime/build.py", "_build"),
    ("triton/runtime/autotuner.py", "_bench"),
    ("torch/_dynamo/convert_frame.py", "_compile"),
    ("torch/_inductor/compile_fx.py", "compile_fx_inner"),
    ("triton_heuristics.py", "autotune_to_one_config"),
    ("jax/_src/compiler.py", "compile_or_get_cached"),
    ("torch/utils/cpp_extension.py", "_jit_compile"),
)


def watch(tell: Callable[[float], None]) -> None:
    """From a thread: on a GPU, a backward pass compiles while the main one waits inside torch."""

    def look() -> None:
        with suppress(OSError):  # the runner has gone
            while True:
                start = time.monotonic()
                time.sleep(_INTERVAL)
                if _is_compiling():
                    tell(time.monotonic() - start)

    Thread(target=look, daemon=True).start()


def _is_compiling() -> bool:
    return any(
        code.co_name == name and code.co_filename.endswith(file)
        for code in _running_code()
        for file, name in _COMPILING
    )


def _running_code() -> list[CodeType]:
    """No frame may outlive this call: it would keep another thread's variables alive."""
    return [
        frame.f_code
        for thread, top in sys._current_frames().items()
        if thread != get_ident()
        for frame, _ in walk_stack(top)
    ]
