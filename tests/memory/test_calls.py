"""What callers can make the server hold, and what it gives back."""

import queue
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from half_sent import HalfSent
from harness import METRICS, NATIVE_SERVER, gaussian, serve, wait_for
from rpcs import Connection, failure, message_of, tensor

MIB = 2**20
CAP = 512 * MIB
ROW = gaussian(3, 8)


def signal_of(mebibytes):
    fields = {"model": "dw", "x": tensor(np.ones((1, 256, mebibytes * 1024), np.float32))}
    return message_of("DepthwiseConvRequest", **fields).SerializeToString()


def await_rest(server, resident):
    """Waits until the server's memory is back within 100 MB of `resident`.

    That should take under ten seconds, and the wait is twice that to allow for a busy machine.
    """
    deadline = time.monotonic() + 20
    while server.status("RssAnon") > resident + 100_000:
        assert time.monotonic() < deadline, server.status("RssAnon")
        time.sleep(0.1)


def test_a_burst_stays_under_a_real_cap_spares_small_calls_and_is_given_back(manifest, capped):
    requests = [signal_of(size) for size in (8, 30, 40, 120)]

    def flood(number):
        with Connection(server.address) as own:
            call = own.rpc("Lanewise.DepthwiseConv")
            calls = [call.future(requests[(number + i) % 4]) for i in range(5)]
            return [failure(each.result).split(":")[0] for each in calls]

    with (
        serve(manifest, "--threads=2", command=capped(CAP)) as server,
        Connection(server.address) as connection,
        ThreadPoolExecutor(8) as pool,
    ):
        assert "268 MB for models, 107 MB for calls" in server.log
        resident = server.status("RssAnon")
        floods = [pool.submit(flood, number) for number in range(16)]
        while not all(each.done() for each in floods):
            assert connection.dense("small", ROW).shape == (8,)
        outcomes = Counter(outcome for each in floods for outcome in each.result())
        assert set(outcomes) == {"OK", "RESOURCE_EXHAUSTED"}
        assert server.status("VmHWM") > resident + 150_000
        await_rest(server, resident)
        assert failure(connection.rpc("Lanewise.DepthwiseConv"), requests[2]) == "OK"


@pytest.mark.parametrize("rpc", ["Stream", "Run", "ListModels"])
def test_requests_that_never_end_stay_under_a_real_cap(manifest, capped, rpc):
    with (
        serve(manifest, command=capped(CAP // 2)) as server,
        Connection(server.address) as connection,
        HalfSent(server.address) as caller,
    ):
        for _ in range(20):
            caller.begin(rpc, claimed=200 * MIB, sent=30 * MIB)
            assert connection.dense("small", ROW).shape == (8,)
        assert len(caller.ended) > 5
        assert b"--call-memory" in next(iter(caller.ended.values()))


def test_a_stream_may_be_idle_but_not_stall_within_a_request(manifest):
    requests = queue.Queue()
    with (
        serve(manifest, METRICS, "--transfer-timeout=0.5", command=NATIVE_SERVER) as server,
        Connection(server.address) as connection,
        HalfSent(server.address) as caller,
    ):
        idle = connection.rpc("Lanewise.Stream")(iter(requests.get, None))
        requests.put({"dense": {"model": "small", "x": tensor(np.ones((10**5, 8)))}})
        assert next(idle).HasField("dense")
        assert b"stopped part-way" in caller.await_end(caller.begin("Stream", 8 * MIB, MIB))
        wait_for(lambda: server.metric("streams") == 1)
        time.sleep(1)
        requests.put({"dense": {"model": "small", "x": tensor(ROW)}})
        requests.put(None)
        assert [reply.HasField("dense") for reply in idle] == [True]


def test_one_connection_leaves_threads_for_the_probes_of_others(manifest):
    with serve(manifest, command=NATIVE_SERVER) as server, HalfSent(server.address) as caller:
        for _ in range(1200):
            caller.begin("ListModels", claimed=100, sent=1)
        while not caller.ended:
            caller.read_frame()
        assert b"for other calls" in next(iter(caller.ended.values()))
        assert server.client.is_server_live()


def test_reflection_and_uploads_are_refused_before_they_swell(manifest):
    unknown_fields = b"\x78\x00" * 10**7
    # An ONNX graph with one initializer, whose one-byte integers would each take eight once parsed.
    swelling_onnx = b"\x3a\x8a\xad\xe2\x04\x2a\x85\xad\xe2\x04\x3a\x80\xad\xe2\x04" + bytes(10**7)
    with (
        serve(manifest, "--admin", "--model-memory=64MB", command=NATIVE_SERVER) as server,
        Connection(server.address) as connection,
    ):
        before = server.status("VmHWM")
        path = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        reflect = connection.channel.stream_stream(path)
        assert "the limit for this RPC" in failure(list, reflect(iter([unknown_fields])))
        upload = connection.rpc("Admin.UploadModel")
        assert "--model-memory" in failure(upload, iter([unknown_fields]))
        first = {"model": {"name": "m", "dense": {}}, "size": 100}
        assert "--model-memory" in failure(upload, iter([first, unknown_fields]))
        entry = {"name": "m", "graph": {}}
        assert "--model-memory" in failure(connection.upload_file, entry, swelling_onnx)
        assert server.status("VmHWM") - before < 70_000


def test_a_warm_call_takes_no_page_faults(manifest):
    def faults():
        return int(Path(f"/proc/{server.process.pid}/stat").read_text().split()[9])

    with serve(manifest, command=NATIVE_SERVER) as server, Connection(server.address) as connection:
        call = connection.rpc("Lanewise.DepthwiseConv")
        for request in [signal_of(1), signal_of(4)]:
            counts = []
            for _ in range(60):
                before = faults()
                call(request)
                counts.append(faults() - before)
            assert np.median(counts) == 0
