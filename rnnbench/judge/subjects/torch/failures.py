"""What an exception from an implementation means."""

import re
import sys
import traceback
from pathlib import Path

from rnnbench import versions
from rnnbench.errors import UsageError, one_line, root_cause
from rnnbench.judge.evidence import Raised, Unclear, UnclearError
from rnnbench.judge.subjects.protocol import StrayStoreError, WrongReturnError, WrongShapeError
from rnnbench.judge.subjects.torch.devices import DeviceError
from rnnbench.judge.subjects.triton.switch import INSTALL, is_interpreting

# How torch says that it lacks a dtype or a compiler, where it doesn't raise NotImplementedError.
_ABSENT = re.compile(
    r"not implemented for '\w+'|doesn't support float64|bf16 path needs the cpu"
    r"|not yet supported for torch\.compile|torch\.compile is not supported on Python"
)
_NO_LSTM = re.compile("could not create a primitive descriptor for (the|an) LSTM")
# After these, every later call on that GPU fails too.
_CRASHED = re.compile(
    "illegal memory access|illegal instruction|misaligned address|device-side assert|launch failure"
)
# How Triton, and torch, say that code wants a GPU.
_KERNEL_ON_CPU = re.compile(r"\b0 active drivers|cannot be accessed from Triton")
_NO_GPU = re.compile(r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|Expected a cuda device")
_OF_GPU = re.compile(r"(?<![a-z/])(lib)?(cuda|gpus?)(?![a-z_])|'CPU' backend", re.IGNORECASE)


def needs_gpu(error: BaseException) -> bool:
    """Whether code that raised this on a CPU asks for a GPU, in its message or in its `assert`."""
    error = root_cause(error)
    lines = str(error).strip().splitlines()
    said = " ".join([*lines[:1], *lines[-1:]])  # between them, TorchScript quotes the source
    if isinstance(error, AssertionError):
        said += " " + (traceback.extract_tb(error.__traceback__)[-1].line or "")
    if isinstance(error, (ImportError, OSError)):
        return "libcuda.so" in said
    refuses = isinstance(error, (RuntimeError, AssertionError, ValueError))
    return refuses and any(words.search(said) for words in (_OF_GPU, _KERNEL_ON_CPU, _NO_GPU))


def outcome_of(error: BaseException) -> Raised | Unclear:
    if isinstance(error, UnclearError):
        why = f" {outcome_of(error.__cause__).reason}" if error.__cause__ else ""
        return Unclear(f"{error}{why}", error.cause)
    if isinstance(error, SystemExit):
        return Raised(f"It called sys.exit({error.code!r}){_place(error)}.")
    if isinstance(error, (WrongReturnError, DeviceError, UsageError)):
        return Raised(str(error), silent=isinstance(error, WrongShapeError))
    if isinstance(root_cause(error), StrayStoreError) or _CRASHED.search(str(error)):
        return Raised(one_line(error) + _place(error), silent=True)
    if reason := _without_triton(error) or _without_bfloat16(error):
        return Raised(reason, absent=True)
    if isinstance(error, NotImplementedError) or _ABSENT.search(str(error)):
        return Raised(" ".join(str(error).split())[:300] or one_line(error), absent=True)
    return Raised(one_line(error) + _place(error) + _of_bare_jax(error))


def _without_bfloat16(error: BaseException) -> str:
    """Under autocast, torch hands an LSTM to oneDNN without asking whether the CPU can run it."""
    if not (_NO_LSTM.search(str(error)) and versions.cpu_lacks_bfloat16()):
        return ""
    return "On this CPU, oneDNN has no LSTM in bfloat16, which is what autocast asks of it."


def _of_bare_jax(error: BaseException) -> str:
    files = [Path(frame.filename).parts for frame in traceback.extract_tb(error.__traceback__)]
    # JAX often takes its own frames out of a traceback, and then says so in a note.
    is_hidden = any("JAX" in note for note in getattr(error, "__notes__", ()))
    is_wrapped = any("frameworks" in parts[-2:] for parts in files)
    is_bare = (is_hidden or any("jax" in parts for parts in files)) and not is_wrapped
    return ". JAX code has to go through rnnbench.from_jax" if is_bare else ""


def _without_triton(error: BaseException) -> str:
    """What to do, where a kernel could not even be launched."""
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return f"It needs Triton; {INSTALL}."
    if is_interpreting() and (_KERNEL_ON_CPU.search(str(error)) or _NO_GPU.search(str(error))):
        return f"It asks for a GPU outside its kernels: {one_line(error)}{_place(error)}."
    if _KERNEL_ON_CPU.search(str(error)):
        return (
            "It launches a Triton kernel on the CPU. Pass --interpret-triton, or call "
            "rnnbench.interpret_triton() before importing it, or check it on a GPU."
        )
    return ""


def _place(error: BaseException) -> str:
    """The last line of the user's own code that the exception passed."""
    homes = [Path(__file__).parents[3], *getattr(sys.modules.get("triton"), "__path__", ())]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        ours = any(map(path.is_relative_to, homes))
        if path.is_file() and not ours and "lib" not in path.parts:
            return f" (at {path.name}:{frame.lineno})"
    return ""
