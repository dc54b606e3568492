"""A stand-in for a server, which cuts its parts and breaks its streams just where a test says."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from lanewise._arrays import CODE_OF_DTYPE
from lanewise._schema import message_class

Request, Response = message_class("StreamRequest"), message_class("StreamResponse")
SIGNAL = np.arange(40, dtype=np.float32).reshape(2, 20)
FINGERPRINT = "0123456789abcdef"


def named(name, array):
    tensor = {"dtype": CODE_OF_DTYPE[array.dtype], "shape": array.shape, "data": array.tobytes()}
    return {"name": name, "tensor": tensor}


@contextlib.contextmanager
def scripted_replica(*attempts):
    """Runs the stand-in, and yields its address and a list of the requests that it has read.

    Each of `attempts` is the list of steps for one stream. A number sends SIGNAL up to that sample,
    and the last part if it is the end. A status breaks the stream, and a status with a message
    fails only the call.
    """
    scripts, seen = iter(attempts), []

    def stream(requests, context):
        seen.append(request := next(requests))
        start = 0
        for step in next(scripts):
            if isinstance(step, grpc.StatusCode):
                context.abort(step, "as scripted")
            if isinstance(step, tuple):
                yield Response(id=request.id, error={"code": step[0].value[0], "message": step[1]})
                return
            more = step < SIGNAL.shape[1]
            outputs = [named("y", SIGNAL[:, start:step]), *[named("other", SIGNAL[0])] * (not more)]
            reply = {"outputs": outputs, "more": more, "fingerprint": FINGERPRINT}
            yield Response(id=request.id, run=reply)
            start = step

    method = grpc.stream_stream_rpc_method_handler(
        stream, Request.FromString, Response.SerializeToString
    )
    service = grpc.method_handlers_generic_handler("lanewise.v1.Lanewise", {"Stream": method})
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, [service])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}", seen
        finally:
            server.stop(None).wait()
