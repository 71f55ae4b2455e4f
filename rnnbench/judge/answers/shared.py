"""What several processes would each compute alike, such as one model's exact answer."""

import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

from rnnbench.judge.subjects.caller import Run, Way
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How

Value = TypeVar("Value")


@dataclass(frozen=True)
class Shared:
    """The folder must be private to one run. Without one, nothing is shared."""

    folder: str = ""
    key: str = ""  # all that the values depend on

    def of(self, key: object) -> "Shared":
        return replace(self, key=f"{self.key}-{zlib.crc32(repr(key).encode()):08x}")

    def value(self, compute: Callable[[], Value]) -> Value:
        if not self.folder:
            return compute()
        if (path := Path(self.folder, f"shared{self.key}")).exists():
            return cast(Value, pickle.loads(path.read_bytes()))
        found, partial = compute(), path.with_suffix(".part")
        partial.write_bytes(pickle.dumps(found))
        partial.replace(path)
        return found

    def runs(self, run: Way, given: Inputs) -> Way:
        """Those on the `given` inputs. They lose their `nest`, which can't be saved."""

        @cache
        def on_given(how: How) -> Run:
            def compute() -> Run:
                found = run(given, how)
                return replace(found, seen=replace(found.seen, nest=None))

            # A set's order differs between processes.
            return self.of((replace(how, frozen=frozenset()), sorted(how.frozen))).value(compute)

        return lambda inputs, how: on_given(how) if inputs is given else run(inputs, how)
