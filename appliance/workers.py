"""Plain threads for work that releases the GIL.

Numba's own thread pool is left alone: its default layer aborts the process when two threads launch at once, and it
would be one more pool outside the caller's thread budget.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
AHEAD = 8
"""Items queued for each thread. The queue bounds memory, and is dropped after an error or Ctrl-C."""


def in_order(job: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """As `map`, on at most `threads` threads."""
    if threads <= 1:
        yield from map(job, items)
        return
    pool = ThreadPoolExecutor(threads, "worker")
    queued: deque[Future[R]] = deque()
    try:
        for item in items:
            queued.append(pool.submit(job, item))
            if len(queued) >= AHEAD * threads:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def share(job: Callable[[T], object], items: Iterable[T], threads: int) -> None:
    """Run `job` on every item, for its effects."""
    deque(in_order(job, items, threads), maxlen=0)


def pieces(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
