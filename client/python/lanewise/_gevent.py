"""Lets gRPC work in a process that gevent has patched, as Locust's is.

There gRPC's Python threads are greenlets, and one that waits for the network would block all the
others. gRPC can hand such waits to gevent's pool of real threads, but only if it is told to.
"""

import functools
import sys

from grpc.experimental.gevent import init_gevent

# Each blocking call and each client with a stream keeps one of the pool's threads waiting, so its
# usual ten would starve the rest. The pool starts threads only as they are needed.
_POOL_THREADS = 100_000


def before_opening() -> None:
    """To be called before each channel is made."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        _prepare()


@functools.cache
def _prepare() -> None:
    init_gevent()
    pool = sys.modules["gevent"].get_hub().threadpool
    pool.maxsize = max(pool.maxsize, _POOL_THREADS)
