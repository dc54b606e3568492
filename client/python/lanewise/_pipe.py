"""One Stream RPC with many calls in flight, reopened when it breaks. Streams are built on it."""

import copy
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import grpc

from . import _envelope, _fork
from ._connection import Connection
from ._method import Call
from ._settings import LOST, backoff
from .errors import (
    CancelledError,
    DeadlineExceededError,
    ForkError,
    LanewiseError,
    UnavailableError,
)

_CLOSED = "the stream is closed"
_STREAM_OPEN = "while a stream was open"
# Further calls wait here rather than at the server, which would refuse a long backlog of them.
_MOST_SENT, _MOST_SENT_BYTES = 64, 16 << 20

# An error, or what Call.decode takes.
Outcome = LanewiseError | tuple[Any, bytes]


@dataclass(slots=True)
class _Pending:
    call: Call[Any]
    deliver: Callable[[Outcome], None]
    deadline: float
    attempts: int = 1


class Pipe:
    """Sends calls on one RPC, and matches each reply to its call. Thread-safe.

    Whoever takes a call out of `_pending` delivers its outcome, without holding the lock.

    One thread opens the RPC and reads it, for as long as it holds or any call waits. Deadlines are
    kept here as well as by the server, which may be stalled or out of reach.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._settings = connection.settings
        self._generation = _fork.generation
        self._ids = itertools.count(1)
        self._ended = threading.Event()
        self._lock = threading.Lock()
        self._pending: dict[int, _Pending] = {}
        # The ids that the open RPC has yet to send. None ends it.
        self._outbox: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._sent: dict[int, int] = {}  # The size of each pending call that the open RPC has sent.
        self._room = threading.Condition(self._lock)
        # The error for new calls, once the pipe accepts no more.
        self._refusal: LanewiseError | None = None
        self._abandoned = False
        self._reader: threading.Thread | None = None
        self._rpc: Any = None
        self._alarm: threading.Timer | None = None
        self._alarm_at = math.inf

    @property
    def is_inherited(self) -> bool:
        return self._generation != _fork.generation

    def send(self, call: Call[Any], deliver: Callable[[Outcome], None]) -> None:
        """Queues a call. `deliver` is called once with its outcome, on any thread."""
        if self.is_inherited:
            raise ForkError("a stream cannot cross a fork; open another in this process")
        seconds = self._settings.seconds(call.timeout)
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        with self._lock:
            if self._refusal:
                raise copy.copy(self._refusal)
            number = next(self._ids)
            self._pending[number] = _Pending(call, deliver, deadline)
            self._outbox.put(number)
            self._wake_by(deadline)
            if self._reader is None:
                self._reader = threading.Thread(target=self._run, name="lanewise", daemon=True)
                self._reader.start()

    def stop_accepting(self) -> None:
        with self._lock:
            self._refusal = self._refusal or CancelledError(_CLOSED)

    def end(self, error: LanewiseError | None = None) -> None:
        """Fails the calls that have no answer yet, by default as cancelled."""
        error = error or CancelledError(_CLOSED)
        with self._lock:
            self._refusal = self._refusal or error
            self._ended.set()
            rpc, alarm = self._rpc, self._alarm
        self._fail(lambda _: True, error)
        for running in filter(None, [rpc, alarm]):
            running.cancel()

    def abandon(self) -> None:
        """Asks the thread that sends requests to call `end`. A finalizer uses it on an idle pipe.

        The garbage collector may run this on a thread that holds any lock, so it takes none.
        """
        self._abandoned = True
        self._outbox.put(None)

    def join(self) -> None:
        """After `end`, waits until no thread is left in gRPC, so that a fork is safe."""
        if (reader := self._reader) and reader is not threading.current_thread():
            reader.join()

    def _take(self, number: int) -> _Pending | None:
        """Removes and returns a pending call, unless it has already ended. Needs the lock."""
        if self._sent.pop(number, None) is not None:
            self._room.notify_all()
        return self._pending.pop(number, None)

    def _fail(self, chosen: Callable[[_Pending], bool], error: LanewiseError) -> None:
        with self._lock:
            numbers = [number for number, each in self._pending.items() if chosen(each)]
            failed = list(filter(None, map(self._take, numbers)))
        for each in failed:
            # A raise adds to its exception's traceback, so each call gets its own.
            each.deliver(copy.copy(error))

    def _wake_by(self, deadline: float) -> None:
        """Makes sure that the timer fires by `deadline`. Needs the lock.

        A timer that is set for sooner stays, so calls with the same timeout share one.
        """
        if deadline < self._alarm_at and not self._ended.is_set():
            self._clear_alarm()
            self._alarm_at = deadline
            self._alarm = threading.Timer(deadline - time.monotonic(), self._expire)
            self._alarm.daemon = True
            self._alarm.start()

    def _clear_alarm(self) -> None:
        """Cancels the timer. Needs the lock."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, math.inf

    def _expire(self) -> None:
        with self._lock:
            now, self._alarm_at = time.monotonic(), math.inf
            later = (each.deadline for each in self._pending.values() if each.deadline > now)
            self._wake_by(min(later, default=math.inf))
        error = DeadlineExceededError(f"{self._settings.target}: no reply within the timeout")
        self._fail_late(now, error)

    def _fail_late(self, now: float, error: LanewiseError) -> None:
        self._fail(lambda each: each.deadline <= now, error)

    def _run(self) -> None:
        while True:
            with self._lock:
                outbox = self._outbox = queue.SimpleQueue[int | None]()
                self._sent.clear()
                self._room.notify_all()
                if not self._pending or self._ended.is_set():
                    self._reader = None
                    self._clear_alarm()
                    return
                for number in self._pending:
                    outbox.put(number)
            _fork.inside_grpc.append(_STREAM_OPEN)
            try:
                error = self._exchange(outbox)
            finally:
                self._rpc = None
                outbox.put(None)
                _fork.inside_grpc.remove(_STREAM_OPEN)
            self._ended.wait(self._count_failure(error))

    def _exchange(self, outbox: queue.SimpleQueue[int | None]) -> LanewiseError:
        """Runs one RPC, and gives the reason that it ended."""
        try:
            stub = self._connection.stubs()[_envelope.STREAM]
            self._rpc = rpc = stub(self._requests(outbox), metadata=self._settings.metadata)
            if self._ended.is_set():
                rpc.cancel()
            for data in rpc:
                self._answer(data)
        except grpc.RpcError as error:
            return self._settings.translate(error)
        except LanewiseError as error:
            return error
        except Exception as error:  # No call may be left waiting, whatever went wrong.
            if self._rpc:
                self._rpc.cancel()
            return LanewiseError(f"the stream failed: {error!r}")
        return UnavailableError(f"{self._settings.target}: the server ended the stream")

    def _requests(self, outbox: queue.SimpleQueue[int | None]) -> Iterator[bytes]:
        yield from filter(None, (self._encode(number, outbox) for number in iter(outbox.get, None)))
        if self._abandoned:
            self.end()

    def _count_failure(self, error: LanewiseError) -> float:
        """Fails the calls that get no further attempt, and gives the time to wait for the rest."""
        retried = error.code in LOST and not self._connection.closed
        most = self._settings.max_attempts if retried else 1
        with self._lock:
            for each in self._pending.values():
                each.attempts += 1
            kept = [each.attempts for each in self._pending.values() if each.attempts <= most]
        self._fail(lambda each: each.attempts > most, error)
        return backoff(max(kept) - 1) if kept else 0

    def _may_send(self) -> bool:
        """Whether few enough calls are unanswered to send another. Needs the lock."""
        sent = self._sent
        return len(sent) < 2 or (len(sent) < _MOST_SENT and sum(sent.values()) < _MOST_SENT_BYTES)

    def _encode(self, number: int, outbox: queue.SimpleQueue[int | None]) -> bytes | None:
        """Waits until the call may be sent. Gives None if it, or the RPC, has ended by then."""
        with self._room:
            self._room.wait_for(lambda: outbox is not self._outbox or self._may_send())
            if outbox is not self._outbox or (pending := self._pending.get(number)) is None:
                return None
            call, left = pending.call, self._time_to_answer(pending)
            if left <= 0:
                return None
            assert isinstance(call.request, bytes)
            self._sent[number] = len(call.request)
        return _envelope.wrap(number, call.method, call.request, left)

    def _time_to_answer(self, pending: _Pending) -> float:
        """The seconds after which the server may drop a call."""
        return pending.deadline - time.monotonic()

    def _answer(self, data: bytes) -> None:
        number, reply = _envelope.unwrap(data)
        with self._lock:
            pending = self._take(number)
        if pending is not None:
            pending.deliver(reply if isinstance(reply, LanewiseError) else (reply, data))


class SequencePipe(Pipe):
    """A pipe for calls that build up state on the server, and so may not be skipped or repeated.

    It has one RPC. When that breaks, or a call is late, every call fails from then on.
    """

    def _lose(self, cause: LanewiseError) -> None:
        error = copy.copy(cause)
        error.args = (f"{cause}; the sequence is lost, so start another",)
        self.end(error)

    def _count_failure(self, error: LanewiseError) -> float:
        self._lose(error)
        return 0

    def _fail_late(self, now: float, error: LanewiseError) -> None:
        # A late call loses the sequence, since there is no telling whether the server has run it.
        with self._lock:
            is_late = any(each.deadline <= now for each in self._pending.values())
        if is_late:
            self._lose(error)

    def _time_to_answer(self, pending: _Pending) -> float:
        """Sets no limit, or the server would drop one chunk and go on with the next."""
        return math.inf
