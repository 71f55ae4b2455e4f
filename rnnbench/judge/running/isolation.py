"""Keeps a check from leaving traces in the caller's random state and in torch's flags."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from rnnbench.variants import versions

_SEED = 20240229


def _generators() -> list[torch.Generator]:
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *gpus]


def replay(device: torch.device, seed: int = 0) -> None:
    """Put every random source in the same state as before the last call with this seed."""
    random.seed(_SEED + seed)
    np.random.seed(_SEED + seed)
    for generator in _generators():  # seeding, unlike set_state, also resets cuDNN's dropout
        generator.manual_seed(_SEED + seed)
    if device.type in ("mps", "xpu"):
        getattr(torch, device.type).manual_seed(_SEED + seed)


def random_state() -> list[bytes]:
    return [generator.get_state().numpy().tobytes() for generator in _generators()]


def _flags() -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    backends = torch.backends
    attributes = [(backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")]
    attributes += [(backends.mkldnn, "enabled")]
    # The old TF32 flags come first: setting one overwrites the newer ones.
    attributes += [(backends.cudnn, "allow_tf32")]
    attributes += [(owner, name) for owner, name, _ in versions.tf32_settings(True)]
    return [
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.get_num_threads, torch.set_num_threads),
        (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        *((partial(getattr, *pair), partial(setattr, *pair)) for pair in attributes),
    ]


def _read(flag: Callable[[], Any]) -> Any:
    try:
        return flag()
    except RuntimeError:  # an old TF32 flag can't be read once a new one was set
        return None


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Gradients are on inside. Afterwards the random state and torch's flags are as before."""
    flags = [(read, write, _read(read)) for read, write in _flags()]
    states: list[tuple[Any, Any]] = [(g.set_state, g.get_state()) for g in _generators()]
    states += [(random.setstate, random.getstate()), (np.random.set_state, np.random.get_state())]
    if device.type in ("mps", "xpu"):
        backend = getattr(torch, device.type)
        states.append((backend.set_rng_state, backend.get_rng_state()))
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for read, write, value in flags:
            if value is not None and _read(read) != value:
                write(value)
        for restore, state in states:
            restore(state)
