"""The signals that stop the program, and what they do in each of its phases."""

import asyncio
import contextlib
import signal
from collections.abc import Callable


def _signals() -> list[signal.Signals]:
    """One that is ignored, as under nohup, stays so."""
    stops = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    return [each for each in stops if signal.getsignal(each) != signal.SIG_IGN]


def interrupt_on_signal() -> None:
    """For the start, which blocks on text, downloads and the server.

    With Python's own handler in place, asyncio would put Ctrl-C off until the next `await`.
    """

    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt

    for each in _signals():
        signal.signal(each, interrupt)


def call_on_signal(stop: Callable[[], object]) -> None:
    """For when tasks are running, any of which an exception could land in."""
    with contextlib.suppress(NotImplementedError):  # On Windows.
        for each in _signals():
            asyncio.get_running_loop().add_signal_handler(each, stop)
