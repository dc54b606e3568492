"""The two bidirectional streams."""

import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton

from harness import gaussian, head_scores, serve, write_manifest
from rpcs import Connection, array, tensor

W, X = gaussian(40, 9, 8), gaussian(41, 300, 8)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    np.save(folder / "w.npy", W)
    np.save(folder / "dw.npy", W[:, None])
    models = [{"name": op, "file": "w.npy", op: {}} for op in ["heads", "dense", "sparse"]]
    models.append({"name": "depthwise", "file": "dw.npy", "depthwise": {}})
    with serve(write_manifest(folder, *models)) as running:
        yield running


def test_the_stream_carries_every_op_and_survives_errors(server):
    x = tensor(X[:9])
    calls = [
        ("head_argmax", "HeadArgmax", {"model": "heads", "x": x}),
        ("dense", "Dense", {"model": "dense", "x": x}),
        ("depthwise_conv", "DepthwiseConv", {"model": "depthwise", "x": tensor(X[None, :9])}),
        ("sparse_matmul", "SparseMatmul", {"model": "sparse", "x": x, "x_scale": 0.1}),
        ("run", "Run", {"model": "dense", "inputs": [{"name": "x", "tensor": x}]}),
    ]
    bad = {
        100: ({"id": 100, "dense": {"model": "absent"}}, grpc.StatusCode.NOT_FOUND),
        101: ({"id": 101}, grpc.StatusCode.INVALID_ARGUMENT),
        102: (b"\x08\x66\x2a\x7f cut off", grpc.StatusCode.INVALID_ARGUMENT),
    }
    requests = [request for request, _ in bad.values()]
    requests += [{"id": i, field: request} for i, (field, _, request) in enumerate(calls)]
    with Connection(server.address) as connection:
        replies = {each.id: each for each in connection.rpc("Lanewise.Stream")(iter(requests))}
        assert len(replies) == len(requests)
        for number, (_, code) in bad.items():
            assert replies[number].error.code == code.value[0]
        for number, (field, name, request) in enumerate(calls):
            both = [getattr(replies[number], field), connection.rpc(f"Lanewise.{name}")(request)]
            for reply in both:
                reply.queue_us = reply.compute_us = 0
            assert both[0] == both[1]
            assert len(both[0].fingerprint) == 16


def test_a_pipelined_stream_gives_each_row_its_own_bits(server):
    requests = [{"id": i, "dense": {"model": "dense", "x": tensor(row)}} for i, row in enumerate(X)]
    with Connection(server.address) as connection:
        replies = sorted(connection.rpc("Lanewise.Stream")(iter(requests)), key=lambda r: r.id)
        whole = connection.dense("dense", X)
    np.testing.assert_array_equal([array(reply.dense.y) for reply in replies], whole, strict=True)


def test_tritons_stream_answers_in_order(server):
    replies = queue.Queue()
    batches = [np.tile(X, (100, 1)), X[:1], X[:1, :3].copy(), X[1:2]] * 5
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for number, batch in enumerate(batches):
            x = triton.InferInput("x", batch.shape, "FP32").set_data_from_numpy(batch)
            client.async_stream_infer("heads", [x], request_id=str(number))
        for number, batch in enumerate(batches):
            reply = replies.get(timeout=120)
            if batch.shape[1] == 3:
                assert "INVALID_ARGUMENT: x: got shape [1, 3]" in str(reply)
                continue
            assert reply.get_response().id == str(number)
            assert reply.get_response().parameters["triton_final_response"].bool_param
            expected = head_scores(W[None], batch).argmax(-1)
            np.testing.assert_array_equal(reply.as_numpy("index"), expected)
