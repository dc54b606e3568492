"""Calls that are answered a piece at a time."""

import queue

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from codecs_made import Mimi
from graphs import FLOAT, Graph, sentence, small_voice, tangle
from harness import METRICS, gaussian, serve, wait_for
from open_stream import OpenStream, assert_same_bits, joined, outcome
from routes import from_wire

MIMI, TANGLES = Mimi(), range(12)
LONG = sentence(50, 31, noise=0.3, length_scale=70)
# With so small an HTTP/2 window, the server cannot send far ahead of what has been read.
SLOW_READER = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


def made_graphs():
    yield "voice", small_voice()
    for name in ["two", "whole", "endless"]:
        g = Graph()
        x = g.input("x", FLOAT, 1, 2, "length")
        y = g.Conv(x, gaussian(0, 2, 2, 3), pads=[1, 1])
        if name == "endless":
            y = g.ConvTranspose(y, gaussian(1, 2, 1, 1000), strides=[1000])
        yield name, g.model(y=g.Softmax(y, axis=2) if name == "whole" else y, size=g.Shape(x))
    for seed in TANGLES:
        yield f"tangle{seed}", tangle(seed, 1 + seed % 2, 1500)[0]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for name, model in made_graphs():
        onnx.save(model, folder / f"{name}.onnx")
    files = [*folder.iterdir(), MIMI.save(folder / "mimi")]
    with serve(None, *files, METRICS, "--threads=2") as running:
        yield running


def test_a_voice_starts_with_a_small_piece_and_its_parts_are_the_whole(server):
    with OpenStream(server) as stream:
        replies = stream.parts("voice", LONG)
        assert len({(each.seed, each.fingerprint) for each in replies}) == 1
        assert_same_bits(joined(replies), stream.call("voice", LONG, seed=replies[0].seed))
    lengths = [each.outputs[0].tensor.shape[-1] for each in replies]
    assert len(lengths) > 1
    assert 4096 <= lengths[0] < 5000 < lengths[1]


def test_any_graph_gives_the_bits_of_the_whole(server):
    counts = []
    with OpenStream(server) as stream:
        for seed in TANGLES:
            inputs = tangle(seed, 1 + seed % 2, 1500)[1]
            replies = stream.parts(f"tangle{seed}", inputs)
            assert_same_bits(joined(replies), stream.call(f"tangle{seed}", inputs))
            counts.append(len(replies))
    assert min(counts) == 1 < max(counts)


def test_other_outputs_come_last_and_a_graph_that_cannot_stream_replies_once(server):
    inputs = {"x": gaussian(2, 1, 2, 20000)}
    with OpenStream(server) as stream:
        *earlier, last = stream.parts("two", inputs)
        assert {len(each.outputs) for each in earlier} == {1}
        assert from_wire(last.outputs[1].tensor).tolist() == [1, 2, 20000]
        assert [len(each.outputs) for each in stream.parts("whole", inputs)] == [2]


@pytest.mark.parametrize("batch", [1, 2])
def test_a_codec_gives_parts(server, batch):
    inputs = {"codes": MIMI.codes(400, batch)}
    with OpenStream(server) as stream:
        replies = stream.parts("mimi", inputs)
        assert len(replies) > 2
        assert_same_bits(joined(replies), stream.call("mimi", inputs))


def test_tritonclient_reads_parts_in_the_order_of_its_requests(server):
    x, results = gaussian(2, 1, 2, 20000), queue.Queue()
    tensor = triton.InferInput("x", x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
    wanted = [triton.InferRequestedOutput(name) for name in ["y", "size"]]
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: results.put(result or error))
        for name in "ab":
            client.async_stream_infer(
                "two", [tensor], outputs=wanted, request_id=name, parameters={"parts": True}
            )
        for name in "ab":
            pieces, last = [], False
            while not last:
                result = results.get(timeout=120)
                assert result.get_response().id == name
                last = result.get_response().parameters["triton_final_response"].bool_param
                assert (result.as_numpy("size") is not None) == last
                pieces.append(result.as_numpy("y"))
            assert len(pieces) > 1
            assert_same_bits(np.concatenate(pieces, -1), server.infer("two", x=x).as_numpy("y"))


def test_parts_need_a_stream_and_bad_input_ends_only_its_call(server):
    with pytest.raises(InferenceServerException, match="parts: is only for a call on a stream"):
        server.infer("voice", {"parts": True}, **LONG)
    with OpenStream(server) as stream:
        assert "parts: got an integer, expected a bool" in stream.call("voice", LONG, parts=1)
        assert "INVALID" in stream.call("voice", LONG | {"sid": np.array([9, 9])}, parts=True)
        assert len(stream.parts("voice", LONG)) > 1


def test_a_slow_reader_holds_little_and_delays_nobody_and_hanging_up_frees_it_all(server):
    with OpenStream(server, SLOW_READER) as slow, OpenStream(server) as other:
        # This call's whole output would be 200 MB.
        slow.send("endless", {"x": gaussian(3, 1, 2, 50000)}, parts=True)
        assert outcome(next(slow.replies)).size < 10000
        for _ in range(3):
            assert len(other.parts("voice", LONG)) > 1
        assert 0 < server.metric("call_memory_bytes") < 16 << 20
    wait_for(lambda: server.metric("calls_in_flight") + server.metric("call_memory_bytes") == 0)
    assert server.metric("calls_total", model="endless", status="CANCELLED") == 1
    assert server.metric("calls_total", model="endless") == 1
