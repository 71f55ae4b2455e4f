"""What to try, in which order: the cheapest first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from rnnbench import checks
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.evidence import Demand, NotTried
from rnnbench.judge.laws.sequences import HANDOFF, LAWS
from rnnbench.judge.subjects.draws import Draws, Size
from rnnbench.judge.sweep import tests
from rnnbench.judge.sweep.paths import Paths
from rnnbench.judge.sweep.sweep import GIVEN, Sweep, Trial

# Faults sit at 1 and 2, and at and just past the powers of two at which chunks end.
LENGTHS = tuple(sorted({2**power + offset for power in range(1, 10) for offset in (-1, 0, 1)}))
USUAL_LENGTH, LONG_LENGTH = 9, 4099
WIDTHS = (13, 131, 256)
CALLS = 3  # compilers change the graph after the first calls, and repeats expose kept state
# Beyond `COSTLY`, a benchmark's paths, laws and causes are sought at `SHORT`.
SHORT, COSTLY = 128, 513
TOO_SLOW = "left out to save time"

_CHUNKED = 65  # past one chunk of any usual size
_ALWAYS = (1, 2, USUAL_LENGTH, 33, 64, _CHUNKED, 129)  # the other lengths are repeats
_LAW_LENGTHS = (2, USUAL_LENGTH, _CHUNKED, 257)
_REGIME_LENGTH = 257
_WHOLE_SWEEP = 45.0  # seconds by which the long sequence should be done
_MOST_ELEMENTS = 2**26  # in one tensor: half a gigabyte in float64
_ASK = "seq_lens or --seq-len tries any length"


def nearest(lengths: Sequence[int] | None, wanted: int) -> int:
    return min(lengths or [wanted], key=lambda length: abs(length - wanted))


def size_at(length: int, ragged: bool) -> Size:
    return Size(length, 3 if length < 40 else 2, ragged)


def trials(sweep: Sweep) -> Iterator[Trial | NotTried]:
    """Each is asked for once those before it have run."""
    if sweep.sizes == "any":
        assert sweep.parts
        yield from _over_sizes(sweep, sweep.parts.draws)
        return
    size = short_size(sweep)
    if size != sweep.usual:
        yield replace(_plain(sweep, size), demand="optional", measures=False)
    yield main_trial(sweep)
    if sweep.spared:
        return
    yield from Paths(sweep, size).all()
    yield from _of_usual_size(sweep, size)
    if sweep.sizes == "timed":
        assert sweep.parts
        yield from _without_state(sweep, sweep.parts.draws, size)
        length = max(size.seq_len, 5) if sweep.differences else min(max(size.seq_len, 5), _CHUNKED)
        yield from _laws(
            sweep, Size(nearest(sweep.parts.draws.seq_lens, length), max(size.batch, 2))
        )


def short_size(sweep: Sweep) -> Size:
    if not sweep.benchmark or sweep.usual.seq_len <= COSTLY or not sweep.parts or sweep.spared:
        return sweep.usual
    length = nearest(sweep.parts.draws.seq_lens, SHORT)
    return sweep.usual._replace(seq_len=length) if length <= COSTLY else sweep.usual


def main_trial(sweep: Sweep) -> Trial:
    calls = 1 if checks.CALLS in sweep.scope.skip else CALLS
    how = replace(sweep.how, path=replace(sweep.how.path, calls=calls))
    return replace(_plain(sweep, sweep.usual), how=how, demand="required")


def _plain(sweep: Sweep, size: Size, label: str = "") -> Trial:
    label = label or ("the given inputs" if size == GIVEN else f"length {size.seq_len}")
    return Trial("", label, tests.exactly, size, sweep.how, "usual", measures=True)


def _of_usual_size(sweep: Sweep, size: Size) -> Iterator[Trial]:
    yield from _in_own_mode(sweep, size)
    unseen = sweep.parts and sweep.judged.is_alone and not sweep.parts.draws.causal
    if unseen and sweep.inputs(size).state_names and HANDOFF not in sweep.scope.skip:
        yield Trial("", "a zero state", tests.starts_from_state, size, sweep.how)
    yield from _step_by_step(sweep, size)
    yield from Paths(sweep, size).on_request()


def _step_by_step(sweep: Sweep, size: Size) -> Iterator[Trial]:
    """One step alone would never show what it does to its state."""
    if sweep.stepped and size.seq_len > 1 and checks.STEP not in sweep.scope.skip:
        how, label = replace(sweep.how, backward=False, inference=True), f"length {size.seq_len}"
        demand: Demand = "regime" if size.regime else "usual"
        size = size._replace(ragged=False)
        yield Trial(size.regime or checks.STEP, label, tests.step_by_step, size, how, demand)


def _in_own_mode(sweep: Sweep, size: Size) -> Iterator[Trial]:
    if not (mode := sweep.own_mode):
        return
    label = f"its own mode at length {size.seq_len}" if size != GIVEN else "its own mode"
    yield Trial(checks.DROPOUT, label, tests.in_own_mode, size, mode.how, "usual", mode.numbers)
    paths = Paths(sweep, size)
    for turn in (0, 1) if not mode.numbers and checks.DROPOUT not in sweep.scope.skip else ():
        trial = paths.laid_out(paths.in_turn(turn))
        yield replace(trial, how=replace(mode.how, path=trial.how.path), singly=())


def _without_state(sweep: Sweep, draws: Draws, size: Size) -> Iterator[Trial]:
    if sweep.inputs(size).state_names:
        demand: Demand = "required" if draws.needs_no_state else "optional"
        trial = _plain(
            sweep, size._replace(stateless=True), f"a state of None at length {size.seq_len}"
        )
        yield replace(trial, kind=checks.NO_STATE, demand=demand, measures=False)
        if size.seq_len > 2 and checks.NO_STATE not in sweep.scope.skip:
            yield from _without_graph(sweep, trial.size, trial.label)


def _without_graph(sweep: Sweep, size: Size, label: str) -> Iterator[Trial]:
    if not sweep.how.inference:
        how = replace(sweep.how, backward=False, path=replace(sweep.how.path, no_grad=True))
        yield Trial(
            checks.MODES, f"no_grad with {label}", tests.in_any_mode, size, how, repeat=True
        )


def _laws(sweep: Sweep, size: Size, repeat: bool = False) -> Iterator[Trial]:
    for law in LAWS:
        test, label = partial(tests.by_law, law), f"length {size.seq_len}"
        demand: Demand = "optional" if sweep.inputs(sweep.usual).case else "usual"
        yield Trial(law, label, test, size._replace(ragged=False), sweep.how, demand, repeat=repeat)


def _over_sizes(sweep: Sweep, draws: Draws) -> Iterator[Trial | NotTried]:
    listed, usual = draws.seq_lens, sweep.usual
    for length in sorted({*(listed or LENGTHS), usual.seq_len}):
        size = usual if length == usual.seq_len else size_at(length, sweep.ragged)
        repeat = not listed and length not in _ALWAYS
        yield main_trial(sweep) if size == usual else replace(_plain(sweep, size), repeat=repeat)
        if length <= 2 or length in (usual.seq_len, 33, 129):
            yield from (
                replace(t, repeat=size != usual) for t in _without_state(sweep, draws, size)
            )
        if size == usual:
            yield from Paths(sweep, size).all()
            yield from _other_shapes(sweep, draws)
            yield from _of_usual_size(sweep, size)
            if (shortest := nearest(listed, 1)) < length:
                yield from _decoding(Paths(sweep, size_at(shortest, sweep.ragged), repeat=True))
        elif length == nearest(listed, _CHUNKED) > usual.seq_len:
            yield from _odd_in_every_way(sweep, draws, size)
            yield from _in_own_mode(sweep, size)
            yield from _step_by_step(sweep, size)
        if listed or length in _LAW_LENGTHS or (length == COSTLY and sweep.judged.is_alone):
            if length < usual.seq_len:  # first, or its fault would pass for a leak between rows
                yield _plain(sweep, size._replace(batch=1), f"one row of length {length}")
            yield from _laws(sweep, size, repeat=not listed and length > USUAL_LENGTH)
    if not listed and checks.LONG not in sweep.scope.skip:
        yield from _long(sweep)
    for regime in draws.regimes:
        slow = sweep.clock.predicted(_REGIME_LENGTH) > 1
        longer = nearest(
            listed,
            usual.seq_len if sweep.inputs(usual).case else _CHUNKED if slow else _REGIME_LENGTH,
        )
        for length in sorted({nearest(listed, 1), longer}):
            trial = _plain(sweep, size_at(length, sweep.ragged)._replace(regime=regime))
            yield replace(trial, kind=regime, demand="regime")
        yield from _step_by_step(sweep, trial.size)


def _other_shapes(sweep: Sweep, draws: Draws) -> Iterator[Trial]:
    usual = sweep.usual
    yield _plain(sweep, usual._replace(batch=1), "one row")
    yield _plain(sweep, usual._replace(batch=11, seed=1), "11 rows")
    many = _plain(sweep, usual._replace(seq_len=nearest(draws.seq_lens, 3), batch=70), "70 rows")
    yield replace(many, demand="optional", repeat=True)
    if draws.padding and not sweep.ragged:
        yield replace(_plain(sweep, usual._replace(ragged=True), "packed rows"), demand="optional")
    how = sweep.how
    if checks.FRESH_MEMORY not in sweep.scope.skip:
        how = replace(how, path=replace(how.path, poisoned=True))
    for width in WIDTHS if draws.width and checks.WIDTHS not in sweep.scope.skip else ():
        trial = _plain(sweep, usual._replace(batch=2, width=width), f"width {width}")
        yield replace(
            trial, kind=checks.WIDTHS, how=how, demand="optional", repeat=width == WIDTHS[-1]
        )
        yield from _without_graph(sweep, trial.size, trial.label)


def _decoding(paths: Paths) -> Iterator[Trial]:
    """One step often has code of its own, and gets slices of a sequence."""
    yield from (replace(trial, repeat=False) for trial in paths.modes())
    yield from paths.strides()
    yield from paths.serving()
    yield from paths.fresh_memory()
    yield from paths.frozen()


def _odd_in_every_way(sweep: Sweep, draws: Draws, size: Size) -> Iterator[Trial]:
    paths, skip = Paths(sweep, size, repeat=True), sweep.scope.skip
    layouts = () if checks.STRIDES in skip else tuple(paths.in_turn(0).items())
    path = replace(sweep.how.path, layouts=layouts, poisoned=checks.FRESH_MEMORY not in skip)
    widths = WIDTHS[:2] if draws.width and checks.WIDTHS not in skip else [None]
    for width in widths:
        label = f"length {size.seq_len}" + (f" at width {width}" if width else "")
        odd = _plain(sweep, size._replace(width=width), f"{label}, strided")
        odd = replace(
            odd, how=replace(sweep.how, path=path), demand="optional", repeat=width != widths[0]
        )
        dense = replace(odd, label=label, how=replace(odd.how, path=replace(path, layouts=())))
        yield replace(odd, singly=[dense])
    for trial in paths.all():
        # Serving a prompt of several chunks takes one forward pass, so even slow code gets that.
        yield replace(trial, repeat=False) if trial.kind == checks.MODES else trial


def _long(sweep: Sweep) -> Iterator[Trial | NotTried]:
    size = Size(LONG_LENGTH, 1)
    trial = replace(_plain(sweep, size), kind=checks.LONG, demand="optional")
    # A forward pass with no graph takes a quarter of the time at most, and far less memory.
    seconds = sweep.clock.predicted(LONG_LENGTH) / 2  # of one row in place of two
    left = max(_WHOLE_SWEEP - sweep.clock.spent, _WHOLE_SWEEP / 4)
    if seconds > 4 * left:
        yield NotTried(checks.LONG, f"{LONG_LENGTH:,} steps would take too long; {_ASK}")
    elif (largest := _largest_tensor(sweep)) > _MOST_ELEMENTS:
        yield NotTried(checks.LONG, f"{LONG_LENGTH:,} steps would take too much memory; {_ASK}")
    elif sweep.how.backward and (seconds > left or largest > _MOST_ELEMENTS / 8):
        values = replace(sweep.how, backward=False, inference=True)
        yield replace(trial, test=tests.in_brief, how=values, measures=False)
        yield NotTried(f"{checks.LONG}: gradients and rounding", f"{TOO_SLOW}; {_ASK}")
    else:
        yield trial


def _largest_tensor(sweep: Sweep) -> float:
    """Its elements at the long length, from how it grows. A parallel form's grow as the square."""
    answer, sizes = sweep.judged.answer, []
    callers = {
        sweep.judged.caller,
        answer.caller if isinstance(answer, Reference) else sweep.judged.caller,
    }
    watching = replace(sweep.how, backward=False, watched=True)
    for caller in callers:
        try:
            short, long = (
                caller.run(sweep.inputs(Size(n, 1)), watching).seen.largest for n in (64, 128)
            )
        except Exception:  # the trial itself will say what it refuses
            continue
        sizes.append(long * (LONG_LENGTH / 128) ** (2 if long > 3 * short else 1))
    return max(sizes, default=0.0)
