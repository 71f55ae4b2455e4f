"""The laws about steps and rows. Each gives two ways to call the code that must agree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from rnnbench.errors import one_line
from rnnbench.judge.answers.reference import OtherShapesError, Reference
from rnnbench.judge.comparing.compare import Compared, compare, same_function
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import Results, differing
from rnnbench.judge.evidence import Broken, Held, NotTried, Outcome, WithinBudget
from rnnbench.judge.laws.parts import ALL, Parts
from rnnbench.judge.laws.pieces import in_pieces
from rnnbench.judge.subjects.caller import Run, Way
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, NoStateError
from rnnbench.judge.verdict import is_wrong, passes
from rnnbench.verdicts import Cause

HANDOFF: Cause = "state-handoff"


class _NotTriedError(Exception):
    """The law can't be tried on this code. The message says why."""


@dataclass(frozen=True)
class Pair:
    size: Size
    plain: Way
    changed: Way
    said: str  # what is so if the two differ
    row: int | None = None
    reference: Reference | None = None  # where `plain` calls that, and not the code itself
    unlisted: bool = False  # it takes a length that the code may not, so only agreement counts
    spliced: bool = False  # both calls have the same shapes, and so the same noise


def _way(
    run: Way, view: Callable[[Results], Results], change: Callable[[Inputs], Inputs] | None = None
) -> Way:
    def way(inputs: Inputs, how: How) -> Run:
        found = run(change(inputs) if change else inputs, how)
        return Run(view(found.outputs), seen=found.seen)

    return way


def _spliced(
    run: Way,
    parts: Parts,
    size: Size,
    view: Callable[[Results], Results],
    *places: tuple[slice, slice],
) -> tuple[Way, Way]:
    """As it is, and with these steps and rows from another draw."""
    other = parts.draws.draw(size._replace(seed=7))

    def change(inputs: Inputs) -> Inputs:
        for steps, rows in places:
            inputs = parts.spliced(inputs, other, steps, rows)
        return inputs

    return _way(run, view), _way(run, view, change)


def future(judged: Judged, parts: Parts, size: Size) -> Iterator[Pair]:
    """An output doesn't depend on later steps."""
    if not parts.draws.causal:
        raise _NotTriedError("causal=False")
    if not any(map(parts.has_time, parts.outputs)):
        raise _NotTriedError("no output has a time axis")
    for step in sorted({1, size.seq_len // 2 + 1, size.seq_len - 1} & set(range(1, size.seq_len))):

        def before(outputs: Results, step: int = step) -> Results:
            return parts.in_time(outputs, slice(step))

        ways = _spliced(judged.run, parts, size, before, (slice(step, None), ALL))
        yield Pair(
            size,
            *ways,
            f"Outputs before step {step} change with the inputs from there on.",
            spliced=True,
        )


def rows(judged: Judged, parts: Parts, size: Size) -> Iterator[Pair]:
    """A row doesn't depend on the other rows, or on its place among them."""
    if parts.draws.padding == "packed":
        raise _NotTriedError("packed documents share one row")
    if not any(axes.batch is not None for axes in parts.outputs.values()):
        raise _NotTriedError("no output has a batch axis")
    if why := parts.undivided(size, along_time=False):
        raise _NotTriedError(why)
    if size.batch == 1:
        return
    run, row, last = judged.run, size.batch - 1, slice(size.batch - 1, None)
    ways = _spliced(
        run, parts, size, lambda out: parts.in_rows(out, slice(1)), (ALL, slice(1, None))
    )
    yield Pair(size, *ways, "Row 0 changes with the other rows.", row=0, spliced=True)
    blank = parts.draws.draw(size._replace(batch=1))
    among = _way(run, lambda outputs: parts.in_rows(outputs, last))
    alone = _way(run, parts.in_rows, lambda given: parts.part(given, blank, ALL, last, anew=False))
    yield Pair(size, among, alone, f"Row {row} differs from itself run alone.", row=row)


def padding(judged: Judged, parts: Parts, size: Size) -> Iterator[Pair]:
    """A padded row, or a packed document, equals itself run alone, whatever lies around it."""
    size, side = size._replace(ragged=True), parts.draws.padding
    if not side:
        raise _NotTriedError("padding is not given")
    if why := parts.undivided(size, along_time=False):
        raise _NotTriedError(why)
    lengths = parts.draws.draw(size).lengths
    for row, (length, end) in enumerate(zip(lengths, accumulate(lengths))):
        start = {"right": 0, "left": size.seq_len - length, "packed": end - length}[side]
        if length < size.seq_len:
            yield from _padded(judged.run, parts, size, row, slice(start, start + length))


def _padded(run: Way, parts: Parts, size: Size, row: int, steps: slice) -> Iterator[Pair]:
    one_row, length = slice(row, row + 1), steps.stop - steps.start
    what = f"{'Document' if parts.draws.padding == 'packed' else 'Row'} {row}, of length {length},"

    def inside(outputs: Results) -> Results:
        return {**parts.in_rows(outputs, one_row), **parts.in_time(outputs, steps, one_row)}

    def whole(outputs: Results) -> Results:
        return {**parts.in_rows(outputs), **parts.in_time(outputs)}

    if parts.draws.seq_lens:  # it may refuse the row's own length
        around = (slice(steps.start), one_row), (slice(steps.stop, None), one_row)
        ways = _spliced(run, parts, size, inside, *around)
        yield Pair(size, *ways, f"{what} changes with the steps around it.", row, spliced=True)
    blank = parts.draws.draw(Size(length, 1))
    alone = _way(run, whole, lambda given: parts.part(given, blank, steps, one_row, anew=True))
    yield Pair(size, _way(run, inside), alone, f"{what} differs from itself run alone.", row)


def handoff(judged: Judged, parts: Parts, size: Size) -> Iterator[Pair]:
    """Pieces of any sizes, with the state carried, equal the whole."""
    draws = parts.draws
    if not draws.state or not draws.causal:
        raise _NotTriedError("state is not given" if draws.causal else "causal=False")
    if why := parts.undivided(size, along_time=True):
        raise _NotTriedError(why)

    def pair(pieces: Sequence[int], other: Sequence[int], run: Way = judged.run) -> Pair:
        whole = size._replace(seq_len=sum(pieces))
        listed = ", ".join(map(str, pieces[:6])) + (", …" if len(pieces) > 6 else "")
        what = "the whole" if len(other) == 1 else f"those of {other[0]}, {other[1]}"
        said = f"Pieces of {listed} steps, with the state carried, differ from {what}."
        ways = in_pieces(run, parts, whole, other), in_pieces(judged.run, parts, whole, pieces)
        return Pair(whole, *ways, said)

    yield from (pair(pieces, [size.seq_len]) for pieces in _splits(size.seq_len, draws.seq_lens))
    allowed = draws.seq_lens or ()
    if not allowed or size.seq_len != allowed[-1] or any(_splits(n, allowed) for n in allowed):
        return
    short, long = allowed[0], allowed[-1]  # no length is made of the others
    if short < long:
        yield pair([short, long], [long, short])
    elif answer := judged.reference:
        found = pair([long, long], [long, long], answer.run)
        said = "Two pieces, with the state carried, differ from the reference's."
        yield replace(found, said=said, reference=replace(answer.anew(), run=found.plain))
    else:
        yield replace(pair([long, long], [2 * long]), unlisted=True)


def _splits(steps: int, allowed: Sequence[int] | None) -> list[tuple[int, ...]]:
    """Uneven ones too: some faults show only in a later piece that is longer than one step."""
    if allowed:
        even = [(n,) * (steps // n) for n in allowed if n < steps and not steps % n]
        uneven = [(n, steps - n) for n in allowed if steps - n in allowed]
        return list(dict.fromkeys([*even[-1:], *uneven[:1]]))
    third = steps // 3
    splits = [(third + 1, 1, steps - third - 2), (1, steps - 1)]
    splits = [(1,) * steps, *splits] if steps <= 12 else splits[: 1 + (steps < 100)]
    return list(dict.fromkeys(split for split in splits if len(split) > 1 and min(split) > 0))


LAWS: dict[Cause, Callable[[Judged, Parts, Size], Iterator[Pair]]] = {
    "row-leak": rows,
    "future-leak": future,
    "padding-leak": padding,
    HANDOFF: handoff,
}


def try_law(
    law: Cause, judged: Judged, parts: Parts, size: Size, how: How, own_dtype: bool = False
) -> list[Outcome]:
    """In float64, and with `own_dtype` in that too. Code that raises on its own state raises."""
    outcomes: list[Outcome] = []
    try:
        if law != HANDOFF and parts.draws.is_constant:
            raise _NotTriedError(
                "inputs gives the same numbers each time; draw with torch or numpy"
            )
        for pair in LAWS[law](judged, parts, size):
            outcomes += _tried(law, pair, judged, parts, how, own_dtype)
            if any(map(is_wrong, outcomes)):
                break
    except (_NotTriedError, NoStateError) as why:
        outcomes.append(NotTried(law, str(why)))
    return outcomes


def _tried(
    law: Cause, pair: Pair, judged: Judged, parts: Parts, how: How, own_dtype: bool
) -> list[Outcome]:
    between = Judged.between(judged.caller, pair.changed, pair.plain)
    between = replace(between, answer=pair.reference or between.answer)

    def agreement(how: How) -> Compared:
        inputs = parts.draws.draw(pair.size)
        return (
            compare(between, inputs, how, True)
            if own_dtype
            else same_function(between, inputs, how)
        )

    try:
        outcome = agreement(replace(how, backward=False))
    except NoStateError:
        raise
    except Exception as error:
        if law != HANDOFF or pair.unlisted:  # a row alone may rightly lose an axis, or be refused
            return [NotTried(law if pair.spliced else f"{law}: at other sizes", one_line(error))]
        if not isinstance(error, OtherShapesError):
            raise
        outcome = Broken(law, f"Even the shapes do: {error.shapes}.")
    gaps = []
    if passes(outcome) and law == HANDOFF and how.backward:
        try:
            outcome = agreement(how)
        except RuntimeError as error:  # as when a cache is changed in place
            gaps.append(NotTried(f"{law}: gradients", one_line(error)))
    if passes(outcome):
        excuses = outcome.excuses if isinstance(outcome, Broken) else ()
        spent = [outcome] if any(isinstance(excuse, WithinBudget) for excuse in excuses) else []
        return [Held((law,)), *spent, *gaps]
    if pair.unlisted:
        return [NotTried(law, "it takes one length alone; give two in seq_lens, or a reference")]
    if not pair.spliced and _is_noisy(judged, parts.draws.draw(pair.size), how):
        return [NotTried(law, "it is random, in evaluation mode too")]
    if not isinstance(outcome, Broken) or outcome.cause == "mutated-input":
        return [outcome]
    return [_told(law, pair, outcome)]


def _is_noisy(judged: Judged, inputs: Inputs, how: How) -> bool:
    """Whether its outputs change with the seed. It may draw numbers and not use them."""
    runs = (judged.run(inputs, replace(how, backward=False, seed=seed)) for seed in range(4))
    first = next(runs)
    return bool(first.seen.drawn) and any(differing(r.outputs, first.outputs, 0.0) for r in runs)


def _told(law: Cause, pair: Pair, broken: Broken) -> Broken:
    detail = broken.reason
    if broken.fit and broken.tensor:
        error = broken.fit.figures.tensors[broken.tensor].error
        agree = "The values agree, and " if broken.fit.only_gradients_off else ""
        detail = f"{agree}{broken.tensor} is off by {error:.2g}."
    basis = "answer" if pair.reference else "itself"
    reason = f"{pair.said} {detail}"
    return replace(broken, cause=law, reason=reason, row=pair.row, details={}, basis=basis)  # type: ignore[arg-type]


def follows_its_state(judged: Judged, inputs: Inputs, how: How) -> bool:
    """Whether a zero initial state gives other outputs."""
    values = replace(how, backward=False)
    given, zero = (
        judged.run(given, values).outputs for given in (inputs, inputs.with_zero_state())
    )
    return bool(differing(given, zero, 0.0))
