"""Whether this process is one of several MPI ranks. If it is not, nothing more is imported."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any


def launched_count() -> int:
    """What the launcher says: Open MPI's, MPICH's or Intel's, or Slurm's with PMIx."""
    names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", *["SLURM_STEP_NUM_TASKS"] * ("PMIX_RANK" in os.environ)]
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


def led_by_first_rank[Result](job: Callable[[], Result], request: object) -> Result:
    """Every rank calls this with the same `request`. The first runs the job, and all get its result or its error."""
    if launched_count() == 1:
        return job()
    from frazil.compute.ranks import lead_or_follow

    return lead_or_follow(job, request)


def for_all_ranks[Result](job: Callable[..., Result]) -> Callable[..., Result]:
    """A job's function, as a script under mpirun calls it: on every rank, with the same arguments."""

    @wraps(job)
    def led(*inputs: Any, **options: Any) -> Result:
        given = [*enumerate(inputs), *sorted(options.items())]
        plain = [(name, str(value)) for name, value in given if isinstance(value, str | int | float | os.PathLike)]
        return led_by_first_rank(lambda: job(*inputs, **options), (job.__name__, plain))

    return job if launched_count() == 1 else led
