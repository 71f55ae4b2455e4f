"""Small Triton kernels of `linear_scan`, right and faulty. Importing this needs Triton."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def forward(x, g, h0, out, T, D, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row, d = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    h = tl.load(h0 + row * D + d, d < D).to(tl.float32)
    for t in range(T):
        at = (row * T + t.to(tl.int64)) * D + d
        gate = tl.exp(tl.load(g + at, d < D).to(tl.float32))
        if FAULT == "epsilon":
            gate += 1e-4
        if FAULT == "libdevice":
            gate = libdevice.exp(tl.log(gate))
        if FAULT == "assembly":
            gate = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [gate], tl.float32, True, 1)
        if FAULT == "shapes":
            gate += tl.zeros([2 * BLOCK], tl.float32)
        h = gate * h + tl.load(x + at, d < D).to(tl.float32)
        if FAULT == "half":
            h = h.to(tl.float16).to(tl.float32)
        if FAULT == "width store":
            tl.store(out + at, h)
        tl.store(out + at, h, d < D and t < T)


@triton.jit
def backward(g, h0, out, dout, dx, dg, dh0, T, D, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row, d = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    dh = tl.zeros([BLOCK], tl.float32)
    for t in range(T - 1, -1, -1):
        at = (row * T + t) * D + d
        dh += tl.load(dout + at, d < D).to(tl.float32)
        tl.store(dx + at, dh, d < D)
        dh *= tl.exp(tl.load(g + at, d < D).to(tl.float32))
        if FAULT == "backward libdevice":
            dh = libdevice.fast_dividef(dh, 1.0)
        first = tl.load(h0 + row * D + d, d < D)
        before = tl.where(t > 0, tl.load(out + at - D, (d < D) & (t > 0)), first).to(tl.float32)
        if FAULT == "backward":
            before = tl.load(out + at, d < D)
        tl.store(dg + at, dh * before, d < D)
    tl.store(dh0 + row * D + d, dh, d < D)


@triton.jit
def in_chunks(x, g, h0, out, T, D, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    """One row and one unit, a block of steps at a time, by differences of running sums."""
    tl.static_assert(BLOCK >= 16)
    row, d, steps = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK)
    h = tl.load(h0 + row * D + d).to(tl.float32)
    for start in range(0, T, BLOCK):
        at, real = (row * T + start + steps) * D + d, start + steps < T
        sums = tl.cumsum(tl.load(g + at, real, 0.0).to(tl.float32), 0)
        decay = tl.where(steps[:, None] >= steps, tl.exp(sums[:, None] - sums), 0.0)
        own = tl.load(x + at) if FAULT == "tail load" else tl.load(x + at, real, 0.0)
        wide = tl.broadcast_to(own[:, None], (BLOCK, BLOCK))
        product = tl.dot(
            decay.to(own.dtype), wide, input_precision=None if FAULT == "tf32" else "ieee"
        )
        states = product.max(1) + tl.exp(sums) * h
        tl.store(out + at, states, real or FAULT == "tail store")
        h = tl.sum(tl.where(steps == min(T - start, BLOCK) - 1, states, 0.0))


tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (8, 16, 32)], ["T"])(in_chunks)


def _grid(x):
    return len(x), triton.cdiv(x.shape[2], 32)


def _by_steps(x, g, h0, out, fault):
    forward[_grid(x)](x, g, h0, out, *x.shape[1:], 32, fault)


def _by_chunks(x, g, h0, out, fault):
    tuned[len(x), x.shape[2]](x, g, h0, out, *x.shape[1:], FAULT=fault)


def _by_torch(x, g, h0, out, fault):
    for t in range(x.shape[1]):
        out[:, t] = h0 = g[:, t].exp() * h0 + x[:, t]


FORWARD = {"steps": _by_steps, "chunks": _by_chunks, "torch": _by_torch}


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, g, h0, form, fault):
        out, ctx.fault = torch.empty_like(x), fault
        FORWARD[form](x, g, h0, out, fault)
        ctx.save_for_backward(g, h0, out)
        return out

    @staticmethod
    def backward(ctx, dout):
        g, h0, out = ctx.saved_tensors
        grads = [torch.empty_like(tensor) for tensor in (g, g, h0)]
        backward[_grid(g)](g, h0, out, dout.contiguous(), *grads, *g.shape[1:], 32, ctx.fault)
        if ctx.fault == "float64" and g.dtype == torch.float64:
            grads[0] += 2e3
        return *grads, None, None


def scan(x, g, initial_state=None, form="steps", fault=""):
    h0 = torch.zeros_like(x[:, 0]) if initial_state is None else initial_state
    out = Scan.apply(x.contiguous(), g.contiguous(), h0.contiguous(), form, fault)
    return out, out[:, -1]
