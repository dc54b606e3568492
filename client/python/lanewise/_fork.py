"""Decides whether the child of a fork can use gRPC.

gRPC's fork handlers restart its threads in the child. It skips them if another thread is inside
gRPC at that moment, or if GRPC_ENABLE_FORK_SUPPORT turns them off, and some builds, such as
conda-forge's, have none. The child may then crash or hang, so it gets ForkError instead.

This package knows when its own threads are inside gRPC. For the other causes, it looks whether
gRPC's threads came back in the child, which only Linux shows.
"""

import contextlib
import gc
import os
import time
from pathlib import Path
from typing import Any

import grpc

from .errors import ForkError

# One reason for each thread that is inside gRPC now, worded for ForkError. A list's append and
# remove are atomic, so this needs no lock, which a fork could leave held.
inside_grpc: list[str] = []
# The parent's gRPC objects are kept here for ever. Freeing one in the child would act on sockets
# that the parent still uses.
inherited: list[Any] = []
# The number of forks between the first process and this one.
generation = 0

_HANDLERS_ON = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "1").lower() in ("1", "true", "yes")
# The names that gRPC gives to its threads, as the kernel shortens them.
_GRPC_THREADS = {b"event_engine", b"grpc_global_tim", b"lifeguard"}
_damage = ""
_has_opened_channel = False
_grpc_ran_at_fork = False


def before_opening(for_asyncio: bool) -> None:
    """Raises ForkError if gRPC cannot work in this process. Call it before making a channel."""
    global _has_opened_channel
    if _damage:
        raise ForkError(
            f"gRPC cannot work in this process, which was forked {_damage}; "
            "start workers earlier, or with the 'spawn' or 'forkserver' method"
        )
    _has_opened_channel = True
    if for_asyncio:
        # grpc.aio has a polling thread, for as long as any of its objects live.
        _never_fork_safely("after an AsyncClient made a call")
    if not _HANDLERS_ON:
        _never_fork_safely("after a call, with GRPC_ENABLE_FORK_SUPPORT off")


def _never_fork_safely(reason: str) -> None:
    if reason not in inside_grpc:
        inside_grpc.append(reason)


def _thread_names() -> list[bytes]:
    names = []
    with contextlib.suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):  # The thread has just ended.
                names.append((thread / "comm").read_bytes().strip())
    return names


def _grpc_threads_came_back() -> bool:
    # A new thread names itself, which takes it a moment.
    deadline = time.monotonic() + 2
    while _GRPC_THREADS.isdisjoint(names := _thread_names()):
        if len(names) <= 1 or time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _grpcio_is_in_use() -> bool:
    """Whether the grpcio package itself was in use at the fork.

    Thread names do not show that, since Ray and TensorFlow have their own copies of gRPC.
    """
    users = (grpc.Channel, grpc.Server, grpc.aio.Channel, grpc.aio.Server)
    return _has_opened_channel or any(
        user in kind.__mro__ for kind in set(map(type, gc.get_objects())) for user in users
    )


def _before_fork() -> None:
    global _grpc_ran_at_fork
    _grpc_ran_at_fork = not _GRPC_THREADS.isdisjoint(_thread_names())


def _in_child() -> None:
    global _damage, generation
    generation += 1
    if inside_grpc:
        _damage = inside_grpc[0]
    elif _grpc_ran_at_fork and not _grpc_threads_came_back() and _grpcio_is_in_use():
        _damage = f"while gRPC was in use, and grpcio {grpc.__version__} did not restart in it"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
