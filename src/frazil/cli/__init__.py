"""The `frazil` command: arguments in, a result or one message out."""

import atexit
import gc
import sys
from collections.abc import Sequence

from frazil.cli.app import new_app
from frazil.cli.display import showing_progress
from frazil.compute.errors import InputError
from frazil.compute.launch import led_by_first_rank

_RESUME = "The same command will go on from where it was."


def main(arguments: Sequence[str] | None = None) -> int:
    """Under mpirun only the first rank speaks, and all end with its status."""
    atexit.register(gc.freeze)  # Python would spend 0.2 s looking for cycles among the libraries' objects as it ends.
    try:
        return led_by_first_rank(lambda: _run(arguments), sys.argv[1:] if arguments is None else list(arguments))
    except InputError as error:
        print(f"frazil: {error}", file=sys.stderr)
        return 1


def _run(arguments: Sequence[str] | None) -> int:
    try:
        with showing_progress():
            result = new_app()(arguments)
    except InputError as error:
        print(f"frazil: {error}", file=sys.stderr)
        return 1
    except (OSError, MemoryError) as error:
        print(f"frazil: the job could not go on: {error}. {_RESUME}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"frazil: stopped. {_RESUME}", file=sys.stderr)
        return 130
    if result is not None:
        print(result)
    return 0
