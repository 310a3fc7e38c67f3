"""Work that is repeated in a thread while the main thread waits for the workers."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Leaving the block waits for the call in progress, and raises what any call raised."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            action()

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
    outcome.result()
