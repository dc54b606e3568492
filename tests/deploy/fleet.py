"""Replicas that share a port, each on a loopback address of its own."""

import socket

from harness import METRICS, serve, wait_for

HOSTS = ["127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5"]


class Fleet:
    def __init__(self, manifest, flags, stack):
        self.manifest, self.flags, self.stack = manifest, flags, stack
        with socket.create_server((HOSTS[0], 0)) as free:
            self.port = free.getsockname()[1]
        self.addresses = [f"{host}:{self.port}" for host in HOSTS]
        self.replicas = {}

    def start(self, number):
        flags = [METRICS, "--threads=1", f"--listen={self.addresses[number]}", *self.flags]
        self.replicas[number] = self.stack.enter_context(serve(self.manifest, *flags))

    def calls(self):
        return [each.metric("calls_total", model="dense") for each in self.replicas.values()]

    def shares_of_the_next(self, count):
        before = self.calls()
        wait_for(lambda: sum(self.calls()) >= sum(before) + count)
        gains = [now - then for now, then in zip(self.calls(), before, strict=True)]
        return [gain / sum(gains) for gain in gains]
