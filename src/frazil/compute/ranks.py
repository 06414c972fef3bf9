"""MPI. The first rank runs the job, and alone touches its folder. The others join it for each pass over the images.

So no two ranks can disagree about what to do next, even on processors that round differently.
"""

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from frazil.compute import device
from frazil.compute.errors import InputError
from frazil.compute.launch import launched_count

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BYTES_PER_MESSAGE = 2**25
_POLL_SECONDS = 2e-4


@dataclass
class _Session:
    """The ranks while they work on one job. `sent_bytes` counts what the first has broadcast and summed."""

    world: Any
    orders: int = 0
    sent_bytes: int = 0
    agreed_error: BaseException | None = None


_session: _Session | None = None
_one_order_at_a_time = threading.Lock()
_residents: dict[int, Any] = {}
_forgotten: list[int] = []


@cache
def _world() -> Any:
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:
        raise InputError(f"MPI cannot be used ({error}). Install frazil's mpi extra, or leave out mpirun.") from error
    if MPI.COMM_WORLD.size != launched_count():
        raise InputError(
            f"{launched_count()} ranks were started, but they cannot see each other. "
            f"Use the mpirun of the library that mpi4py has loaded, which is {MPI.get_vendor()[0]}."
        )
    return pkl5.Intracomm(MPI.COMM_WORLD.Dup())


def rank() -> int:
    return _session.world.rank if _session else 0


def rank_count() -> int:
    return _session.world.size if _session else 1


def sent_bytes() -> int:
    return _session.sent_bytes if _session else 0


def owners(rows: NDArray, count: int) -> NDArray:
    """Each rank reads one run of the `count` particles, so mostly whole stacks."""
    return rows * rank_count() // count


def own_rows(count: int) -> NDArray:
    return np.flatnonzero(owners(np.arange(count), count) == rank())


def _meet(session: _Session) -> None:
    """A barrier that sleeps. MPI's own waiting would keep a core busy."""
    arrival = session.world.Ibarrier()
    while not arrival.Test():
        time.sleep(_POLL_SECONDS)


def _agree(session: _Session, failure: BaseException | None = None) -> None:
    """Every exchange begins here, and so does a rank that has failed. Then all raise its error, and none hangs."""
    _meet(session)
    for number, error in enumerate(session.world.allgather(failure)):
        if error is not None:
            session.agreed_error = failure if number == rank() else error
            assert session.agreed_error is not None
            session.agreed_error.add_note(f"on rank {number}")
            raise session.agreed_error


def gathered(value: Result) -> list[Result]:
    """Within `on_every_rank`: all ranks' values on the first, and nothing on the others."""
    if not _session:
        return [value]
    _agree(_session)
    return _session.world.gather(value) or []


def exchanged(value: Result) -> list[Result]:
    """Within `on_every_rank`: all ranks' values on every rank."""
    if not _session:
        return [value]
    _agree(_session)
    return _session.world.allgather(value)


def add_up(*arrays: NDArray) -> None:
    """Within `on_every_rank`: the first rank's arrays become the sums over all ranks."""
    if not _session:
        return
    from mpi4py import MPI

    _agree(_session)
    for array in arrays:
        assert array.flags.c_contiguous
        flat, length = array.reshape(-1), _BYTES_PER_MESSAGE // array.itemsize
        for part in (flat[start : start + length] for start in range(0, len(flat), length)):
            here = device.to_host(part)
            _session.world.Reduce(*((here, None) if rank() else (MPI.IN_PLACE, here)))
            if here is not part:
                part[:] = device.put(here)
        _session.sent_bytes += array.nbytes


class PerRank(list[Any]):
    """An argument of an `on_every_rank` function, of which each rank gets only its own item."""


class Resident:
    """Made within `on_every_rank`, at most one a call. As a later argument it stands for each rank's own."""

    def __post_init__(self) -> None:
        if _session:
            object.__setattr__(self, "_number", _session.orders)
            if rank():
                _residents[_session.orders] = self
            else:
                weakref.finalize(self, _forgotten.append, _session.orders)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resident, (vars(self)["_number"],)


def _resident(number: int) -> Any:
    return _residents[number]


def _send_order(session: _Session, order: tuple[Any, ...], shares: list[Any]) -> None:
    from mpi4py import MPI

    forgotten, _forgotten[:] = _forgotten[:], []
    message = MPI.pickle.dumps((forgotten, *order))
    _meet(session)
    session.world.bcast(message)
    session.world.scatter([None, *shares[1:]])
    session.sent_bytes += len(message) + len(MPI.pickle.dumps(shares[-1]))


def _call(function: Callable[..., Result], arguments: tuple[Any, ...], share: dict[int, Any]) -> Result:
    return function(*(share.get(place, value) for place, value in enumerate(arguments)))


def _obey(
    session: _Session, function: Callable[..., Result], arguments: tuple[Any, ...], share: dict[int, Any]
) -> Result:
    session.orders += 1
    try:
        result = _call(function, arguments, share)
        _agree(session)
    except BaseException as error:
        if error is not session.agreed_error:
            _agree(session, error)
        raise
    return result


def on_every_rank(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The first rank calls it, with positional arguments. All run it, and the first one's result is returned."""

    @wraps(function)
    def order(*arguments: Any) -> Result:
        divided = {place: value for place, value in enumerate(arguments) if isinstance(value, PerRank)}
        shares = [{place: value[number] for place, value in divided.items()} for number in range(rank_count())]
        common = tuple(None if place in divided else value for place, value in enumerate(arguments))
        if not _session:
            return _call(function, common, shares[0])
        with _one_order_at_a_time:
            _send_order(_session, (order, common), shares)
            return _obey(_session, function, common, shares[0])

    return order  # type: ignore[return-value]


def _follow(session: _Session) -> Any:
    from mpi4py import MPI

    while True:
        _meet(session)
        forgotten, order, content = MPI.pickle.loads(session.world.bcast(None))
        share = session.world.scatter(None)
        for number in forgotten:
            _residents.pop(number, None)
        if order is None:
            return content
        try:
            _obey(session, order.__wrapped__, content, share)
        except Exception as error:
            # The first rank has it too, and will say when to stop.
            if error is not session.agreed_error:
                raise


def lead_or_follow(job: Callable[[], Result], request: object) -> Result:
    global _session
    if _session:
        return job()
    if any(other != request for other in _world().allgather(request)):
        raise InputError("The ranks were given different jobs. Under mpirun they all work on one.")
    _session = session = _Session(_world())
    result: Any = None
    failure: BaseException | None = None
    try:
        if rank():
            result, failure = _follow(session)
        else:
            try:
                result = job()
            except BaseException as error:
                failure = error
            _send_order(session, (None, (result, failure)), [None] * rank_count())
    finally:
        _session = None
        _residents.clear()
    if failure:
        raise failure
    return result
