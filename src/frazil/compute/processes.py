"""Work in other processes, for when this one needs Python's lock to keep a GPU busy."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor  # Python's own would run the user's script again.

from frazil.compute.threads import using_threads

_ITEMS_AHEAD_PER_PROCESS = 8
_MOST_IDLE_SECONDS = 300
"""So that the workers end even if this process is killed."""
_function: Callable[[Any], Any]


def _adopt(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function


def _work_on(item: Any) -> Any:
    with using_threads(1):
        return _function(item)


def streamed[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], processes: int
) -> Generator[Result]:
    """The results in order, made a little before they are asked for. Each process is sent `function` only once."""
    if not processes:
        yield from map(function, items)
        return
    executor = ProcessPoolExecutor(processes, timeout=_MOST_IDLE_SECONDS, initializer=_adopt, initargs=(function,))
    coming: deque[Future[Result]] = deque()
    try:
        for item in items:
            coming.append(executor.submit(_work_on, item))
            if len(coming) > _ITEMS_AHEAD_PER_PROCESS * processes:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        executor.shutdown(kill_workers=True)
