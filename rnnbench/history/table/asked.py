"""The `asked` column: what a result file's runs were asked to measure."""

from collections.abc import Mapping

_SEPARATOR, _UNFINISHED = "; ", " (unfinished)"


def asked_text(asked: Mapping[str, bool]) -> str:
    return _SEPARATOR.join(
        what if done else what + _UNFINISHED for what, done in sorted(asked.items())
    )


def covers(later: str, earlier: str) -> bool:
    """Whether runs that were asked for `later` tried all that `earlier` selects.

    "" stands for runs that did not record it, which can only be compared with each other.
    """
    wanted = {what.removesuffix(_UNFINISHED) for what in earlier.split(_SEPARATOR)}
    return wanted <= set(later.split(_SEPARATOR))
