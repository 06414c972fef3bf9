"""What a particle job may use of the machine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, TypedDict

from cyclopts import Parameter
from threadpoolctl import threadpool_limits


class Resources(TypedDict, total=False):
    """None of these changes the result, so a job may resume with others."""

    threads: Annotated[int | None, Parameter(help="For each process. By default, the cores that it may use.")]
    memory: Annotated[
        str | float | None,
        Parameter(help="For each process, such as 16G or 500M. By default, what the machine or its cgroup has free."),
    ]
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, Parameter(help="By default, a GPU if there is one.")]
    scratch: Annotated[
        str | None, Parameter(help="A folder on a fast disk for what does not fit in memory. By default, the job's.")
    ]


@contextmanager
def using(options: Mapping[str, Any]) -> Iterator[None]:
    """Frazil's own threads each call BLAS, so it gets no threads of its own."""
    with threadpool_limits(1, "blas"):
        yield
