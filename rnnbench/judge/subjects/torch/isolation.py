"""Keeps a check from leaving traces in the caller's random state and in torch's flags."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from rnnbench import versions

_SEED = 20240229
_OWN_GENERATORS = ("mps", "xpu")  # the devices that keep them behind functions of their own

Value = TypeVar("Value")


def _generators() -> list[torch.Generator]:
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *gpus]


def replay(device: torch.device, seed: int = 0) -> None:
    """Put every random source in the same state as before the last call with this seed."""
    random.seed(_SEED + seed)
    np.random.seed(_SEED + seed)
    for generator in _generators():  # seeding, unlike set_state, also resets cuDNN's dropout
        generator.manual_seed(_SEED + seed)
    if device.type in _OWN_GENERATORS:
        getattr(torch, device.type).manual_seed(_SEED + seed)


def random_mark(device: torch.device) -> int:
    """A number that tells how far each random source has come. It moves them on."""
    states = [generator.get_state() for generator in _generators()]
    if device.type in _OWN_GENERATORS:
        states.append(getattr(torch, device.type).get_rng_state())
    return hash((random.random(), np.random.random(), *(s.numpy().tobytes() for s in states)))


def _keep(stack: ExitStack, read: Callable[[], Value], write: Callable[[Value], object]) -> None:
    before = read()
    stack.callback(lambda: read() == before or write(before))


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Gradients are on inside. Afterwards the random state and torch's flags are as before."""
    backends = torch.backends
    flags = [(backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")]
    with ExitStack() as stack:
        for flag in [*flags, (backends.mkldnn, "enabled")]:
            _keep(stack, partial(getattr, *flag), partial(setattr, *flag))
        _keep(stack, torch.get_default_dtype, torch.set_default_dtype)
        _keep(stack, torch.get_num_threads, torch.set_num_threads)
        _keep(stack, torch.is_anomaly_enabled, torch.set_anomaly_enabled)
        _keep(stack, torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode)
        stack.enter_context(versions.precision_kept())
        for generator in _generators():
            stack.callback(generator.set_state, generator.get_state())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if device.type in _OWN_GENERATORS:
            backend = getattr(torch, device.type)
            stack.callback(backend.set_rng_state, backend.get_rng_state())
        with torch.inference_mode(False), torch.enable_grad():
            yield
