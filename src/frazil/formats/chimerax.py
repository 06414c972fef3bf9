"""ChimeraX command scripts."""

from collections.abc import Sequence
from pathlib import Path

from frazil.data import Real

_FIRST_MODEL = 1001  # Well clear of the models that the user has open.


def write_colouring_script(path: Path, map_names: Sequence[str], colours: Real, level: float) -> None:
    """The names are frazil's own, of files beside the script, which is where ChimeraX looks for them."""
    lines = ["# Open this file in ChimeraX to see each subunit in its own colour."]
    for model, (name, colour) in enumerate(zip(map_names, colours, strict=True), _FIRST_MODEL):
        code = bytes(round(255 * part) for part in colour).hex()
        lines += [f"open {name} id #{model}", f"volume #{model} style surface step 1 level {level:.7g} color #{code}"]
    path.write_text("\n".join([*lines, "view", ""]), "utf-8")
