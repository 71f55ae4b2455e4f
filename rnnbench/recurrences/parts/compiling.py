"""A stepwise form through torch.compile, a few steps to a graph, so that any length compiles."""

import functools
import os
import shutil
import sys
from typing import Any

import torch
from torch import Tensor

from rnnbench import versions
from rnnbench.recurrences.recurrence import Form

BLOCK = 4  # more steps save calls, and take longer to compile


def in_compiled_blocks(
    reference: Form, sequences: dict[str, Tensor], state: Any, **fixed: Tensor
) -> tuple[Tensor, Any]:
    """What is left after the last whole block takes a graph of one step."""
    first = next(iter(sequences.values()))
    require_compiler(first.device)
    blocks, left = divmod(first.shape[1], BLOCK)
    sizes, outputs = [BLOCK] * blocks + [1] * left, []
    for pieces in zip(*(sequence.split(sizes, 1) for sequence in sequences.values())):
        # A view has the strides of its whole sequence, which would be compiled in.
        block = [piece.clone(memory_format=torch.contiguous_format) for piece in pieces]
        graphs = _compiled(
            reference, block[0].shape, first.dtype, first.device, block[0].requires_grad
        )
        output, state = graphs(**dict(zip(sequences, block)), **fixed, initial_state=state)
        outputs.append(output)
    return torch.cat(outputs, 1), state


@functools.cache
def _compiled(reference: Form, *_kind_of_inputs: object) -> Form:
    def block(**inputs: Any) -> Any:
        return reference(**inputs)

    # Dynamo caches by code object, and stops compiling one that it has seen too often.
    block.__code__ = block.__code__.replace()
    # With it, torch 2.13 returns g's gradient for the state's, in one step of `linear_scan`.
    options: dict[str, Any] = {"inplace_buffers": False}
    graphs: Form = torch.compile(block, dynamic=False, fullgraph=True, options=options)
    return graphs


def require_compiler(device: torch.device) -> None:
    """For a GPU, inductor writes Triton."""
    versions.require("torch", "compile")
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if device.type == "cpu" and not shutil.which(compiler):
        raise NotImplementedError(f"inductor needs a C++ compiler, and {compiler} is not on PATH")
