"""Variants that go through one of torch's compilers."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rnnbench import versions
from rnnbench.cases.case import Case
from rnnbench.recurrences.parts.compiling import require_compiler
from rnnbench.variants import scriptable
from rnnbench.variants.equations import plain_step
from rnnbench.variants.modules import torch_layer
from rnnbench.variants.stack import stack_each
from rnnbench.variants.variant import Forward, State, Unrolled, Weights


def scripted(case: Case, weights: Weights) -> Forward:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecated before it is removed
        compiled = versions.require("torch.jit", "script")(scriptable.DIRECTIONS[case.cell])
    if not hasattr(compiled, "graph"):
        raise NotImplementedError("torch.jit.script compiled nothing: TorchScript is switched off")

    def direction(w: Weights) -> Unrolled:
        def run(x: Tensor, state: State) -> tuple[Tensor, State]:
            output, *final = compiled(x, state[0], state[-1], w)
            return output, tuple(final[: len(state)])

        return run

    return stack_each(case, weights, direction)


@contextmanager
def tracing_rnns(device: torch.device) -> Iterator[None]:
    """By default dynamo leaves torch's recurrent layers alone and runs them eagerly."""
    dynamo = versions.dynamo()
    if not hasattr(dynamo.config, "allow_rnn"):
        raise NotImplementedError(f"torch {torch.__version__} can't compile recurrent layers")
    with dynamo.config.patch(allow_rnn=True):
        yield


def counting_inductor(device: torch.device) -> tuple[Callable[[Any, Any], Any], list[Any]]:
    """torch.compile's default back end, and the list of the graphs that it goes on to build."""
    require_compiler(device)
    graphs = []

    def inductor(graph: Any, inputs: Any) -> Any:
        built = versions.require("torch._inductor.compile_fx", "compile_fx")(graph, inputs)
        graphs.append(built)
        return built

    return inductor, graphs


def compiled(case: Case, weights: Weights) -> Forward:
    _require_dense(case)
    (inductor, graphs), layer = (
        counting_inductor(weights["weight_ih_l0"].device),
        torch_layer(case, weights),
    )

    def call(x: Tensor, state: Any) -> Any:
        return layer(x, state)

    # Dynamo caches by code object, and stops compiling one that it has seen too often.
    call.__code__ = call.__code__.replace()
    run = torch.compile(call, backend=inductor, dynamic=False)

    def forward(x: Tensor, state: Any) -> Any:
        result = run(x, state)
        if not graphs:
            raise NotImplementedError("torch.compile compiled no graph and ran the layer eagerly")
        return result

    return forward


def exported(case: Case, weights: Weights) -> Forward:
    _require_dense(case)
    versions.require("torch.export", "export")
    versions.require("torch.export", "ExportedProgram.run_decompositions")
    x, *state = (weights["weight_ih_l0"].new_zeros(s) for s in case.input_shapes().values())
    example = (x, tuple(state) if len(state) > 1 else state[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the layer's own list of weights
        module = versions.export(torch_layer(case, weights), example).run_decompositions().module()
    for name, _ in list(module.named_parameters()):
        setattr(module, name, weights[name])
    return module


def scan(case: Case, weights: Weights) -> Forward:
    operator = versions.require("torch._higher_order_ops.scan", "scan")

    def direction(w: Weights) -> Unrolled:
        step = plain_step(case.cell, w)

        def body(state: State, x_t: Tensor) -> tuple[State, Tensor]:
            state = step(x_t, state)
            return state, state[0].clone()  # scan forbids outputs that alias each other

        def run(x: Tensor, state: State) -> tuple[Tensor, State]:
            final, output = operator(body, tuple(s.contiguous().clone() for s in state), x)
            return output, tuple(final)

        return run

    return stack_each(case, weights, direction)


def _require_dense(case: Case) -> None:
    if case.lengths is not None:
        raise NotImplementedError("torch can't trace a layer over a PackedSequence")
