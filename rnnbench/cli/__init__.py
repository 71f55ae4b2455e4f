"""The command line: parses arguments, calls the other layers, and prints."""

import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from rnnbench.cli.commands import parser
from rnnbench.errors import UsageError
from rnnbench.git import forget_repository_variables


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    forget_repository_variables()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a kill ends as Ctrl-C does
    try:
        # Imported only now, so that --help waits for neither torch nor pandas.
        module, _, name = arguments.handler.partition(":")
        return int(getattr(import_module(f"rnnbench.cli.{module}"), name)(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UsageError, OSError) as error:
        print(f"rnnbench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("rnnbench: interrupted; what was measured is kept", file=sys.stderr)
        return 130
    except Exception:  # Python would exit with 1, which here means wrong or a regression
        traceback.print_exc()
        return 70
    finally:
        signal.signal(signal.SIGTERM, before)
