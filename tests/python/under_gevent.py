"""Run by test_workers.py, since gevent changes its whole process."""

import importlib
import sys

import gevent
import numpy as np
from gevent import monkey

address, order = sys.argv[1:]
if order == "imported first":
    importlib.import_module("lanewise")
monkey.patch_all()
if order == "prepared by the caller":
    importlib.import_module("grpc.experimental.gevent").init_gevent()
lanewise = importlib.import_module("lanewise")

X = np.ones((1, 16), np.float32)
USERS = 30  # This is more users than gevent's pool has threads.
everyone_is_connected = importlib.import_module("threading").Barrier(USERS)


def user(number: int) -> int:
    with lanewise.Client(address, timeout=20) as client, client.stream() as stream:
        first = stream.dense("same", X).result()
        everyone_is_connected.wait()
        name = f"gevent {number}"
        if number < 2:
            client.upload(name, {"w": np.eye(16)}, dense={"weight": "w"})
            first = client.dense(name, X)
            client.unload(name)
        return int((first.y + stream.dense("same", X * number).result().y)[0, 0])


print([each.get() for each in [gevent.spawn(user, number) for number in range(USERS)]])
