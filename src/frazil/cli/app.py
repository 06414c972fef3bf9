"""The commands. Each is imported only when it is asked for."""

from cyclopts import App, Parameter

import frazil
from frazil.jobs import SYNOPSES


def new_app() -> App:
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
    app.command("frazil.cli.relion:relion", help="Run a command as a RELION External job.", sort_key=len(SYNOPSES))
    return app
