"""`frazil relion`: what RELION passes to an External job, and what it looks for afterwards."""

import inspect
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Annotated

from cyclopts import CycloptsError, Parameter

import frazil
from frazil.cli.app import new_app
from frazil.compute.progress import Progress, listening
from frazil.data import InputError
from frazil.formats.relion_nodes import NODES, write_nodes
from frazil.jobs import SYNOPSES
from frazil.jobs.results import Result, Run

_SUCCESS, _FAILURE, _ABORTED = (f"RELION_JOB_EXIT_{outcome}" for outcome in ("SUCCESS", "FAILURE", "ABORTED"))
_ABORT_NOW = "RELION_JOB_ABORT_NOW"
_FIELDS = {"particles": "Input particles", "reference": "Input 3D reference", "mask": "Input 3D mask"}


def relion(
    command: str,
    /,
    *options: Annotated[str, Parameter(allow_leading_hyphen=True)],
    o: Annotated[Path, Parameter(name="--o")],
    in_parts: Annotated[Path | None, Parameter(name="--in_parts")] = None,
    in_3dref: Annotated[Path | None, Parameter(name="--in_3dref")] = None,
    in_mask: Annotated[Path | None, Parameter(name="--in_mask")] = None,
    j: Annotated[int | None, Parameter(name="--j")] = None,
    pipeline_control: Annotated[Path | None, Parameter(name="--pipeline_control", show=False)] = None,
) -> Result:
    """Run a command as a RELION External job. Give `frazil relion COMMAND` as the executable, and RELION adds the rest.

    Parameters
    ----------
    command
        Such as run, refine or postprocess.
    options
        The command's own options, from the Params tab.
    o
        The job's folder.
    in_parts
        The particles. For select and flip, those of the frazil job that is meant.
    in_3dref
        The reference, or the map to work on. For postprocess, the first half map.
    in_mask
        The mask.
    j
        The number of threads.
    """
    o.mkdir(parents=True, exist_ok=True)
    for name in (_SUCCESS, _FAILURE, _ABORTED):
        (o / name).unlink(missing_ok=True)

    def stop_if_asked(_: Progress) -> None:
        if (o / _ABORT_NOW).exists():
            raise KeyboardInterrupt

    outcome = _FAILURE
    try:
        inputs = _inputs(command, {"particles": in_parts, "reference": in_3dref, "mask": in_mask}, j)
        # RELION owns the folder, and runs a job in it again only when it is told to.
        arguments = [command, *inputs, *map(_respelled, options), "-o", str(o), "--overwrite"]
        # RELION shows standard error in red, so progress goes with the output.
        with listening(stop_if_asked), redirect_stderr(sys.stdout):
            result = new_app()(arguments, exit_on_error=False, print_error=False)
        jobs = [result, *(result.steps.values() if isinstance(result, Run) else ())]
        write_nodes(o / NODES, (job / name for job in jobs for name in job.summary["files"]))
        outcome = _SUCCESS
    except CycloptsError as error:
        raise InputError(f"{error} See frazil {command} --help.") from error
    except KeyboardInterrupt:
        outcome = _ABORTED
        raise
    finally:
        (o / outcome).touch()
    return result


def _respelled(word: str) -> str:
    """RELION puts two hyphens before every label, and its users write labels with underscores."""
    return word if not word.startswith("--") else word[1:].lower() if len(word) == 3 else word.replace("_", "-")


def _inputs(command: str, given: dict[str, Path | None], threads: int | None) -> list[str]:
    """RELION's input fields as the command's arguments."""
    name, unused = command.replace("-", "_"), {field: path for field, path in given.items() if path}
    if name not in SYNOPSES or name == "info":
        raise InputError(f"{command} is not one of frazil's jobs. Give an executable such as: frazil relion refine")
    parameters = inspect.signature(getattr(frazil, name)).parameters

    def needed(field: str) -> Path:
        if field not in unused:
            raise InputError(f"{command} needs the field {_FIELDS[field]!r}. Fill it in on the job's Input tab.")
        return unused.pop(field)

    words: list[object] = []
    if "particles" in parameters:
        words += [needed("particles"), *(["--threads", threads] if threads else [])]
    elif "job" in parameters:
        words.append(needed("reference" if set(unused) == {"reference"} else "particles").parent)
    elif "half1" in parameters:
        half = needed("reference")
        if "half1" not in half.name:
            raise InputError(f"{half} has no half1 in its name, so its other half is unknown. Give the first half map.")
        words += [half, half.with_name(half.name.replace("half1", "half2"))]
    elif "map" in parameters or "structures" in parameters:
        words.append(needed("reference"))
    for option, field in (("ref", "reference"), ("mask", "mask")):
        if option in parameters and field in unused:
            words += [f"--{option}", needed(field)]
    if unused:
        raise InputError(f"{command} has no use for the field {_FIELDS[next(iter(unused))]!r}. Leave it empty.")
    return list(map(str, words))
