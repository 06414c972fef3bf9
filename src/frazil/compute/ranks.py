"""MPI. The first rank runs the job, and alone touches its folder. The others join it for each pass over the images.

So no two ranks can disagree about what to do next, even on processors that round differently.
"""

import pickle
import signal
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frazil.compute import device
from frazil.compute.errors import InputError
from frazil.compute.launch import launched_count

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


def _sendable(error: BaseException | None) -> BaseException | None:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _agree(session: _Session, failure: BaseException | None = None) -> None:
    """Every exchange begins here, and so does a rank that has failed. Then all raise its error, and none hangs."""
    _meet(session)
    for number, error in enumerate(session.world.allgather(_sendable(failure))):
        if error is not None:
            session.agreed_error = failure if number == rank() else error
            assert session.agreed_error is not None
            session.agreed_error.add_note(f"on rank {number}")
            raise session.agreed_error


def gathered[Result](value: Result) -> list[Result]:
    """Within `on_every_rank`: all ranks' values on the first, and nothing on the others."""
    if not _session:
        return [value]
    _agree(_session)
    return _session.world.gather(value) or []


def exchanged[Result](value: Result) -> list[Result]:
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


def _send_order(session: _Session, last: bool, content: Any, shares: list[Any]) -> None:
    """Pickling comes first, so that if it fails the others are still waiting."""
    message, parts = pickle.dumps(content), [b"", *map(pickle.dumps, shares[1:])]
    forgotten, _forgotten[:] = _forgotten[:], []
    _meet(session)
    session.world.bcast((last, forgotten, message))
    session.world.scatter(parts)
    session.sent_bytes += len(message) + len(parts[-1])


def _call[Result](function: Callable[..., Result], arguments: tuple[Any, ...], share: dict[int, Any]) -> Result:
    return function(*(share.get(place, value) for place, value in enumerate(arguments)))


def _call_as_sent(message: bytes, share: bytes) -> None:
    order, arguments = pickle.loads(message)
    _call(order.__wrapped__, arguments, pickle.loads(share))


def _obey[Result](session: _Session, work: Callable[[], Result]) -> Result:
    session.orders += 1
    try:
        result = work()
        _agree(session)
    except BaseException as error:
        if error is not session.agreed_error:
            _agree(session, error)
        raise
    return result


def on_every_rank[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The first rank calls it, with positional arguments. All run it, and the first one's result is returned."""

    @wraps(function)
    def order(*arguments: Any) -> Result:
        divided = {place: value for place, value in enumerate(arguments) if isinstance(value, PerRank)}
        shares = [{place: value[number] for place, value in divided.items()} for number in range(rank_count())]
        common = tuple(None if place in divided else value for place, value in enumerate(arguments))
        if not _session:
            return _call(function, common, shares[0])
        with _one_order_at_a_time:
            _send_order(_session, False, (order, common), shares)
            return _obey(_session, partial(_call, function, common, shares[0]))

    return order  # type: ignore[return-value]


def _follow(session: _Session) -> tuple[Any, BaseException | None]:
    while True:
        _meet(session)
        (last, forgotten, message), share = session.world.bcast(None), session.world.scatter(None)
        for number in forgotten:
            _residents.pop(number, None)
        if last:
            return pickle.loads(message)
        try:
            _obey(session, partial(_call_as_sent, message, share))
        except BaseException as error:
            # The first rank has it too, and will say when to stop.
            if error is not session.agreed_error:
                raise


def _lead(session: _Session, job: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    result = failure = None
    try:
        result = job()
    except BaseException as error:
        failure = error
    _send_order(session, True, (result, _sendable(failure)), [None] * rank_count())
    return result, failure


@contextmanager
def _dying_on_interrupt() -> Iterator[None]:
    """An exception in the middle of an exchange would leave the others waiting. A killed job resumes just as well."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def lead_or_follow[Result](job: Callable[[], Result], request: object) -> Result:
    global _session
    if _session:
        return job()
    if any(other != request for other in _world().allgather(request)):
        raise InputError("The ranks were given different jobs. Under mpirun they all work on one.")
    with _dying_on_interrupt():
        _session = _Session(_world())
        try:
            result, failure = _follow(_session) if rank() else _lead(_session, job)
        except BaseException:  # The exchanges themselves have failed.
            traceback.print_exc()
            _world().Abort(1)
        _session = None
        _residents.clear()
    if failure:
        raise failure
    return result
