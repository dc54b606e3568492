"""The signals that stop the program, and what they do in each of its phases."""

import asyncio
import contextlib
import signal
from collections.abc import Callable


def _signals() -> list[signal.Signals]:
    """Lists the signals that stop the program. One that is ignored, as under nohup, stays so."""
    stops = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    return [each for each in stops if signal.getsignal(each) != signal.SIG_IGN]


def interrupt_on_signal() -> None:
    """Makes a signal raise KeyboardInterrupt, for while the program starts.

    The start blocks on text, downloads and the server, and with Python's own handler asyncio would
    put Ctrl-C off until the next `await`.
    """

    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt

    for each in _signals():
        signal.signal(each, interrupt)


def call_on_signal(stop: Callable[[], object]) -> None:
    """Makes a signal call `stop`, since an exception could land in any running task."""
    with contextlib.suppress(NotImplementedError):  # On Windows.
        for each in _signals():
            asyncio.get_running_loop().add_signal_handler(each, stop)
