"""A `Stream` that stays open, for calls in parts and for sequences."""

import itertools
import queue

import numpy as np

from routes import CODES, RUN, Call, from_wire
from rpcs import Connection


class OpenStream:
    def __init__(self, server, options=()):
        self.connection = Connection(server.address, options=options)
        self.requests, self.numbers = queue.Queue(), itertools.count()
        self.replies = self.connection.rpc("Lanewise.Stream")(
            iter(self.requests.get, None), timeout=300
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.requests.put(None)
        self.replies.cancel()
        self.connection.channel.close()

    def send(self, model, inputs, **parameters):
        """Sends a call without waiting for its reply, and returns the request's id."""
        number, call = next(self.numbers), Call("", model, inputs, parameters)
        self.requests.put(RUN.stream_request(call, number).SerializeToString())
        return number

    def parts(self, model, inputs, **parameters):
        """Makes a call in parts, and returns all its replies as RunResponses."""
        self.send(model, inputs, parts=True, **parameters)
        replies = []
        while not replies or replies[-1].more:
            reply = next(self.replies)
            assert not reply.HasField("error"), reply.error
            replies.append(reply.run)
        return replies

    def call(self, model, inputs, **parameters):
        self.send(model, inputs, **parameters)
        return outcome(next(self.replies))


def outcome(reply):
    """Returns a reply's first output, or for an error, a string with its code and message."""
    if reply.HasField("error"):
        return f"{CODES[reply.error.code]}: {reply.error.message}"
    return from_wire(reply.run.outputs[0].tensor)


def joined(replies):
    return np.concatenate([from_wire(each.outputs[0].tensor) for each in replies], -1)


def assert_same_bits(found, expected):
    assert not isinstance(found, str), found
    assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())
