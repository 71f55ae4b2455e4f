"""Modern recurrences in their plain and their fast forms, and the faults that people make in them.

`scripts/recurrences.py` uses them too.
"""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from rnnbench import Recurrence
from tests.corpus import regrad


def steps(*sequences):
    return zip(*(sequence.unbind(1) for sequence in sequences))


def start(state, like):
    return torch.zeros_like(like) if state is None else state.to(like.dtype)


# A gated linear scan, as in HGRN and RG-LRU.


def scan_inputs(seq_len, batch):
    x, g = torch.randn(2, batch, seq_len, 6)
    return {"x": x, "g": F.logsigmoid(g + 2), "state": torch.randn(batch, 6)}


def scan_loop(x, g, state=None, carry=lambda t, h: h):
    h, outputs = start(state, x[:, 0].float()), []
    for t, (x_t, g_t) in enumerate(steps(x.float(), g.float())):
        outputs.append(h := g_t.exp() * carry(t, h) + x_t)
    return torch.stack(outputs, 1).to(x.dtype), h


def scan_parallel(x, g, state=None, reach=None, gate=torch.exp):
    a, b = gate(g.float()), x.float()
    b = torch.cat([b[:, :1] + a[:, :1] * start(state, b[:, 0])[:, None], b[:, 1:]], 1)
    gap = 1
    while gap < (reach or (lambda n: n))(x.shape[1]):
        b = torch.cat([b[:, :gap], b[:, gap:] + a[:, gap:] * b[:, :-gap]], 1)
        a = torch.cat([a[:, :gap], a[:, gap:] * a[:, :-gap]], 1)
        gap *= 2
    return b.to(x.dtype), b[:, -1]


class HandScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, g, state, fault):
        y, h = scan_loop(x.float(), g, state)
        ctx.save_for_backward(g, y, state)
        ctx.fault = fault
        return y.to(x.dtype), h

    @staticmethod
    def backward(ctx, dy, dh):
        g, y, state = ctx.saved_tensors
        before, a, dx = torch.cat([state.to(y)[:, None], y[:, :-1]], 1), g.float().exp(), []
        dh = 0 * dh if ctx.fault == "final" else dh
        for t in reversed(range(y.shape[1])):
            dx.append(dh := dh + dy[:, t])
            dh = dh * a[:, t]
        dx = torch.stack(dx[::-1], 1)
        dg = dx * a * (y if ctx.fault == "shift" else before)
        return dx, dg, None if ctx.fault == "initial" else dh, None


def scan_by_hand(x, g, state=None, fault=None):
    return HandScan.apply(x, g, start(state, x[:, 0]), fault)


SCAN = Recurrence(scan_inputs, reference=scan_loop, state="state")

# minGRU, and its scan in log space.


def min_gru_inputs(seq_len, batch):
    z, c = torch.randn(2, batch, seq_len, 6)
    return {"z": z, "c": c, "state": torch.rand(batch, 6) + 0.1}


def min_gru_loop(z, c, state=None):
    h, outputs = start(state, z[:, 0].float()), []
    for z_t, c_t in steps(z.float(), c.float()):
        outputs.append(h := torch.lerp(h, F.softplus(c_t), z_t.sigmoid()))
    return torch.stack(outputs, 1).to(z.dtype), h


def min_gru_log(z, c, state=None, log=torch.log, epsilon=0.0):
    decay = F.logsigmoid(-z.float()).cumsum(1)
    terms = F.logsigmoid(z.float()) + (F.softplus(c.float()) + epsilon).log() - decay
    if state is not None:
        terms = torch.cat([log(state.float())[:, None], terms], 1)
    h = (decay + terms.logcumsumexp(1)[:, -z.shape[1] :]).exp()
    return h.to(z.dtype), h[:, -1]


MIN_GRU = Recurrence(min_gru_inputs, reference=min_gru_loop, state="state")

# Linear attention with a gate per head, and the delta rule.


def attention_inputs(seq_len, batch, reset=False):
    q, k, v = torch.randn(3, batch, seq_len, 2, 4)
    g = F.logsigmoid(torch.randn(batch, seq_len, 2)) / 8
    if reset:
        g[:, 2::5] = -1e30
    return {"q": q, "k": k, "v": v, "g": g, "state": torch.randn(batch, 2, 4, 4)}


def attention_loop(q, k, v, g, state=None):
    s, outputs = start(state, (k[:, 0, ..., None] * v[:, 0, :, None]).float()), []
    for q_t, k_t, v_t, g_t in steps(q.float(), k.float(), v.float(), g.float()):
        s = g_t.exp()[..., None, None] * s + k_t[..., None] * v_t[..., None, :]
        outputs.append((q_t[..., None] * s).sum(-2) / 2)
    return torch.stack(outputs, 1).to(q.dtype), s


def attention_chunked(q, k, v, g, state=None, size=16, diagonal=0, between=lambda s: s, tail=True):
    s, outputs = start(state, (k[:, 0, ..., None] * v[:, 0, :, None]).float()), []
    chunks = zip(*(t.float().transpose(1, 2).split(size, 2) for t in (q, k, v, g)))
    for number, (q_c, k_c, v_c, g_c) in enumerate(chunks):
        s, total = between(s) if number else s, g_c.cumsum(-1)
        seen = g.new_ones(g_c.shape[-1], g_c.shape[-1], dtype=torch.bool).tril(diagonal)
        decay = (total[..., None] - total[..., None, :]).masked_fill(~seen, -torch.inf).exp()
        outputs.append(((q_c @ k_c.mT * decay) @ v_c + total.exp()[..., None] * (q_c @ s)) / 2)
        if tail or g_c.shape[-1] == size:
            left = (total[..., -1:] - total).exp()[..., None]
            s = total[..., -1, None, None].exp() * s + (k_c * left).mT @ v_c
    return torch.cat(outputs, 2).transpose(1, 2).to(q.dtype), s


ATTENTION = Recurrence(attention_inputs, reference=attention_loop, state="state")
RESETS = Recurrence(partial(attention_inputs, reset=True), reference=attention_loop, state="state")


def delta_inputs(seq_len, batch):
    q, k, v = torch.randn(3, batch, seq_len, 4)
    beta, state = torch.rand(batch, seq_len, 1), torch.randn(batch, 4, 4)
    return {"q": q, "k": F.normalize(k, dim=-1), "v": v, "beta": beta, "state": state}


def delta_loop(q, k, v, beta, state=None):
    s, outputs = start(state, (k[:, 0, :, None] * v[:, 0, None]).float()), []
    for q_t, k_t, v_t, b_t in steps(q.float(), k.float(), v.float(), beta.float()):
        s = s + k_t[..., None] * (b_t * (v_t - (k_t[..., None] * s).sum(1)))[:, None]
        outputs.append((q_t[..., None] * s).sum(1))
    return torch.stack(outputs, 1).to(q.dtype), s


def delta_chunked(q, k, v, beta, state=None, sign=1):
    s, outputs = start(state, (k[:, 0, :, None] * v[:, 0, None]).float()), []
    for q_c, k_c, v_c, b_c in zip(*(t.float().split(32, 1) for t in (q, k, v, beta))):
        mixing = sign * (b_c * k_c @ k_c.mT).tril(-1)
        u = torch.linalg.solve_triangular(
            mixing, b_c * (v_c - k_c @ s), upper=False, unitriangular=True
        )
        outputs.append(q_c @ s + (q_c @ k_c.mT).tril() @ u)
        s = s + k_c.mT @ u
    return torch.cat(outputs, 1).to(q.dtype), s


DELTA = Recurrence(delta_inputs, reference=delta_loop, state="state")

# A diagonal complex recurrence, as in S4D and the LRU, and its convolution. Time comes first.


def lru_inputs(seq_len, batch):
    return torch.randn(seq_len, batch, 5), torch.complex(-torch.rand(5) / 4 - 0.02, torch.randn(5))


def lru_loop(x, pole):
    h, factor = 0, pole.exp()
    return torch.stack([(h := factor * h + x_t.float()).real for x_t in x]).to(x.dtype)


def lru_fft(x, pole, padded=2, change=lambda pole: pole):
    size = padded * len(x)
    kernel = (torch.arange(len(x), device=x.device)[:, None, None] * change(pole)).exp().real
    spectrum = torch.fft.rfft(x.float(), size, 0) * torch.fft.rfft(kernel, size, 0)
    return torch.fft.irfft(spectrum, size, 0)[: len(x)].to(x.dtype)


LRU = Recurrence(lru_inputs, reference=lru_loop)

# A Mamba-like block on tokens, with a cache that is changed in place. It has no reference.


class Cache:
    window = state = None


class Block(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.conv = nn.Embedding(11, 6), nn.Conv1d(6, 6, 3, groups=6)
        self.step, self.drop, self.fault = nn.Linear(6, 6), nn.Dropout(0.1), fault
        self.rate = nn.Parameter(torch.randn(6))

    def forward(self, tokens, cache=None):
        x, cache = self.embed(tokens).mT, cache or Cache()
        filled = cache.window is not None
        past = cache.window if filled and self.fault != "window" else x.new_zeros(*x.shape[:2], 2)
        joined = torch.cat([past, x], 2)
        if self.fault == "centred":
            joined = F.pad(joined[..., 1:], (0, 1))
        u = F.silu(self.conv(joined)).mT
        dt = F.softplus(self.step(u).float())
        rate = self.rate.detach() if self.fault == "rate" else self.rate
        g = -dt * rate.float().exp()
        if filled and self.fault == "one token":
            h = g.exp() * cache.state[:, None] + dt * u
        else:
            h = scan_parallel(dt * u, g, cache.state)[0]
        cache.window, cache.state = joined[..., -2:], h[:, -1]
        return {"hidden": self.drop(h.to(x.dtype)), "cache": cache}


BLOCK = Recurrence(lambda seq_len, batch: torch.randint(11, (batch, seq_len)), state="cache")

# An encoder of padded rows, in both directions.


class Encoder(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        torch.manual_seed(0)
        self.rnn, self.fault = nn.GRU(3, 4, bidirectional=True), fault

    def forward(self, x, lengths):
        if self.fault == "unpacked":
            return torch.cat(tuple(self.rnn(x)[1]), 1)
        packed, h = self.rnn(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        if self.fault == "last":
            return nn.utils.rnn.pad_packed_sequence(packed, total_length=len(x))[0][-1]
        return (h if self.fault == "reshape" else h.transpose(0, 1)).reshape(x.shape[1], -1)


def encoder_inputs(seq_len, batch, lengths):
    return torch.randn(seq_len, batch, 3), lengths


ENCODER = Recurrence(encoder_inputs, causal=False, padding="right")

# Scans over left-padded rows, and over documents that are packed into one row.


def masked_inputs(seq_len, batch, lengths):
    mask = torch.arange(seq_len) >= seq_len - torch.tensor(lengths)[:, None]
    return scan_inputs(seq_len, batch) | {"mask": mask[..., None]}


def masked_scan(x, g, mask, state=None, gates_too=True):
    return scan_parallel(x * mask, g * mask if gates_too else g, state)


def packed_inputs(seq_len, batch, lengths):
    own = scan_inputs(seq_len, batch)
    return own["x"], own["g"], torch.tensor([0, *lengths]).cumsum(0)


def packed_scan(x, g, offsets, shift=0):
    starts = offsets[:-1].to(x.device) + shift
    kept = torch.ones(x.shape[1] + 1, 1, device=x.device).index_fill(0, starts, 0)[:-1]
    return scan_parallel(x, g, gate=lambda g: g.exp() * kept)[0]


MASKED = Recurrence(masked_inputs, state="state", padding="left")
PACKED = Recurrence(packed_inputs, padding="packed")

# The mLSTM of xLSTM, with its stabiliser.


def mlstm_inputs(seq_len, batch):
    i, f = torch.randn(2, batch, seq_len)
    return (*torch.randn(3, batch, seq_len, 4), i, f + 3)


def mlstm_loop(q, k, v, i, f):
    c, n, m, outputs = 0, 0, torch.full_like(i[:, 0].float(), -torch.inf), []
    for q_t, k_t, v_t, i_t, f_t in steps(
        *(t.float() for t in (q, k, v, i, F.logsigmoid(f.float())))
    ):
        new = torch.maximum(f_t + m, i_t)
        keep, k_t, m = (f_t + m - new).exp()[:, None], (i_t - new).exp()[:, None] * k_t, new
        c, n = keep[..., None] * c + k_t[..., None] * v_t[:, None], keep * n + k_t
        size = torch.maximum((q_t * n).sum(1).abs(), (-m).exp())
        outputs.append((q_t[..., None] * c).sum(1) / size[:, None])
    return torch.stack(outputs, 1).to(q.dtype)


def mlstm_parallel(q, k, v, i, f, least=lambda m: (-m).exp()):
    total = F.logsigmoid(f.float()).cumsum(1)
    seen = q.new_ones(q.shape[1], q.shape[1], dtype=torch.bool).tril()
    logs = (total[..., None] - total[:, None] + i.float()[:, None]).masked_fill(~seen, -torch.inf)
    m = logs.amax(2, keepdim=True)
    weights = q.float() @ k.float().mT * (logs - m).exp()
    size = torch.maximum(weights.sum(2, keepdim=True).abs(), least(m))
    return (weights @ v.float() / size).to(q.dtype)


MLSTM = Recurrence(mlstm_inputs, reference=mlstm_loop)

CORRECT = {
    "parallel scan": (scan_parallel, SCAN),
    "scan with its own backward": (scan_by_hand, SCAN),
    "minGRU in log space": (min_gru_log, MIN_GRU),
    "chunked linear attention": (attention_chunked, ATTENTION),
    "chunked delta rule": (delta_chunked, DELTA),
    "LRU by FFT": (lru_fft, LRU),
    "Mamba-like block": (Block(), BLOCK),
    "bidirectional encoder": (Encoder(), ENCODER),
    "left-padded scan": (masked_scan, MASKED),
    "packed scan": (packed_scan, PACKED),
    "parallel mLSTM": (mlstm_parallel, MLSTM),
}


def scan_with(before=lambda x, g, s: (x, g, s), after=lambda y, h: (y, h)):
    return lambda x, g, state=None: after(*scan_parallel(*before(x, g, state)))


def carrying(change):
    return partial(scan_loop, carry=change)


def remembering():
    kept = {}

    def impl(x, g, state=None):
        y, kept[len(x)] = scan_parallel(x, g, kept.get(len(x)) if state is None else state)
        kept[len(x)] = kept[len(x)].detach()
        return y, y[:, -1]

    return impl


def in_place(x, g, state=None):
    return scan_parallel(x, g.exp_(), state, gate=lambda a: a)


def dividing(x, g, state=None):
    decay = (4 * g.float()).cumsum(1).exp() ** 0.25
    y = decay * ((x / decay).cumsum(1) + start(state, decay[:, 0])[:, None])
    return y.to(x.dtype), y[:, -1]


def without_last_of_many(x):
    return torch.cat([x[:8], x[8:].detach()])


# name: (implementation, recurrence, cause)
FAULTS = {
    "initial state dropped": (scan_with(lambda x, g, s: (x, g, None)), SCAN, "ignored-state"),
    "state detached": (carrying(lambda t, h: h.detach() if t else h), SCAN, "detached-state"),
    "cut every 8": (
        carrying(lambda t, h: h.detach() if t and t % 8 == 0 else h),
        SCAN,
        "truncated-bptt",
    ),
    "state clamped": (carrying(lambda t, h: h.clamp(-5, 5)), SCAN, "clipped"),
    "gate clamped": (scan_with(lambda x, g, s: (x, g.clamp(min=-1), s)), SCAN, "clipped"),
    "gradient clipped": (
        scan_with(lambda x, g, s: (regrad(x, lambda d: d.clamp(-100, 100)), g, s)),
        SCAN,
        "clipped",
    ),
    "gradient doubled": (
        scan_with(lambda x, g, s: (regrad(x, lambda d: 2 * d), g, s)),
        SCAN,
        "scaled-gradient",
    ),
    "gate detached": (scan_with(lambda x, g, s: (x, g.detach(), s)), SCAN, "missing-gradient"),
    "final state detached": (
        scan_with(after=lambda y, h: (y, h.detach())),
        SCAN,
        "ignored-cotangent",
    ),
    "final cotangent dropped": (partial(scan_by_hand, fault="final"), SCAN, "ignored-cotangent"),
    "no gradient for the state": (partial(scan_by_hand, fault="initial"), SCAN, "missing-gradient"),
    "gate's gradient shifted": (partial(scan_by_hand, fault="shift"), SCAN, "backward-mismatch"),
    "first step as final state": (
        scan_with(after=lambda y, h: (y, y[:, 0])),
        SCAN,
        "state-handoff",
    ),
    "one level too few": (
        partial(scan_parallel, reach=lambda n: min(n, 16)),
        SCAN,
        "forward-mismatch",
    ),
    "epsilon in the gate": (
        partial(scan_parallel, gate=lambda g: g.exp() + 1e-4),
        SCAN,
        "forward-mismatch",
    ),
    "first row's state for all": (
        scan_with(lambda x, g, s: (x, g, s if s is None else s[:1].expand_as(s))),
        SCAN,
        "row-leak",
    ),
    "rows past 8 detached": (
        scan_with(lambda x, g, s: (without_last_of_many(x), g, s)),
        SCAN,
        "backward-mismatch",
    ),
    "state kept between calls": (remembering(), SCAN, "nondeterministic"),
    "other values under no_grad": (
        scan_with(lambda x, g, s: (x, g if torch.is_grad_enabled() else g / 2, s)),
        SCAN,
        "mode-mismatch",
    ),
    "gate changed in place": (in_place, SCAN, "mutated-input"),
    "division by the decay": (dividing, SCAN, "non-finite"),
    "inputs cast to bfloat16": (
        scan_with(lambda x, g, s: (x.bfloat16().to(x.dtype), g, s)),
        SCAN,
        "reduced-precision",
    ),
    "state without its logarithm": (
        partial(min_gru_log, log=lambda h: h),
        MIN_GRU,
        "state-handoff",
    ),
    "epsilon in the logarithm": (partial(min_gru_log, epsilon=1e-3), MIN_GRU, "forward-mismatch"),
    "mask one too wide": (partial(attention_chunked, diagonal=1), ATTENTION, "future-leak"),
    "mask one too narrow": (partial(attention_chunked, diagonal=-1), ATTENTION, "forward-mismatch"),
    "chunks detached": (
        partial(attention_chunked, size=64, between=torch.detach),
        ATTENTION,
        "truncated-bptt",
    ),
    "state lost between chunks": (
        partial(attention_chunked, size=128, between=torch.zeros_like),
        ATTENTION,
        "forward-mismatch",
    ),
    "last chunk not in the state": (
        partial(attention_chunked, tail=False),
        ATTENTION,
        "state-handoff",
    ),
    "running sums over a reset": (attention_chunked, RESETS, "forward-mismatch"),
    "wrong sign in the solve": (partial(delta_chunked, sign=-1), DELTA, "forward-mismatch"),
    "circular convolution": (partial(lru_fft, padded=1), LRU, "future-leak"),
    "phase detached": (
        partial(lru_fft, change=lambda p: torch.complex(p.real, p.imag.detach())),
        LRU,
        "backward-mismatch",
    ),
    "one-token branch for several": (Block("one token"), BLOCK, "state-handoff"),
    "window not carried": (Block("window"), BLOCK, "state-handoff"),
    "centred convolution": (Block("centred"), BLOCK, "future-leak"),
    "rate detached": (Block("rate"), BLOCK, "missing-gradient"),
    "reshape for a transpose": (Encoder("reshape"), ENCODER, "row-leak"),
    "last output as last state": (Encoder("last"), ENCODER, "padding-leak"),
    "lengths ignored": (Encoder("unpacked"), ENCODER, "padding-leak"),
    "state decays over padding": (partial(masked_scan, gates_too=False), MASKED, "padding-leak"),
    "reset one step late": (partial(packed_scan, shift=1), PACKED, "padding-leak"),
    "stabiliser left out": (
        partial(mlstm_parallel, least=torch.ones_like),
        MLSTM,
        "forward-mismatch",
    ),
}
# The sweep takes a while to get to these. A law about pieces needs lengths that add up.
LATE = {
    "chunks detached": [3, 129],
    "state lost between chunks": [2, 128, 129, 257],
    "division by the decay": [2, 399],
}
