"""Parallel maps that keep their results in order, and only a few of them in memory."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import TypeVar

import loky

from tpuline.specs.errors import TpulineError

T = TypeVar("T")
R = TypeVar("R")

# With fewer items than this, starting processes costs more than it saves.
_MIN_ITEMS_FOR_PROCESSES = 8
_MAX_THREADS = 32


def ordered_map(
    work: Callable[[T], R], items: Iterable[T], threads: int | None = None, ahead: int | None = None
) -> Iterator[R]:
    """Map on threads, for work that mostly waits or runs outside the GIL.

    At most `ahead` items are held at a time: by default, four for each thread.
    """
    threads = threads or min(_MAX_THREADS, loky.cpu_count())
    pool = ThreadPoolExecutor(threads)
    try:
        yield from _in_order(pool, work, items, ahead or 4 * threads)
    finally:
        pool.shutdown(cancel_futures=True)


def process_map(work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    """Map on processes, for work that holds the GIL. `work` must be importable.

    loky does not fork them, so they are safe beside TensorFlow's threads, and unlike the standard
    library it does not run the user's script again in each.
    """
    workers = min(len(items), loky.cpu_count())
    if len(items) < _MIN_ITEMS_FOR_PROCESSES or workers == 1:
        yield from ordered_map(work, items)
        return
    pool = loky.ProcessPoolExecutor(workers, initializer=_exit_with_parent, initargs=(os.getpid(),))
    try:
        yield from _in_order(pool, work, items, 4 * workers)
    except BrokenExecutor:
        raise TpulineError(
            "A process that was reading images was killed, most likely for lack of memory. Set "
            "LOKY_MAX_CPU_COUNT to use fewer of them, and run again."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _in_order(
    pool: Executor, work: Callable[[T], R], items: Iterable[T], ahead: int
) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) >= ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _exit_with_parent(parent: int) -> None:
    """Make a worker ignore Ctrl-C, and exit when its parent does, however that happens."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
