"""The `frazil` command: arguments in, a result or one message out."""

import sys
from collections.abc import Sequence

import frazil
from frazil.cli.app import new_app
from frazil.cli.display import showing_progress

_RESUME = "The same command will go on from where it was."


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with showing_progress():
            result = new_app()(arguments)
    except frazil.InputError as error:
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
