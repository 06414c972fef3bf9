"""The `frazil` command: arguments in, a result or one message out."""

import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

import frazil
from frazil.cli.display import showing_progress
from frazil.jobs import SYNOPSES

_RESUME = "The same command will go on from where it was."


def _app() -> App:
    app = App(
        name="frazil",
        help="Single-particle cryo-EM. Lengths are in Å.",
        version=frazil.__version__,
        default_parameter=Parameter(negative=()),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, synopsis) in enumerate(SYNOPSES.items()):
        app.command(f"frazil.jobs.{name}:{name}", help=synopsis, sort_key=place)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with showing_progress():
            result = _app()(arguments)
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
