"""An unmodified tritonclient, and gRPC's own health and reflection clients."""

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from harness import assert_picks, gaussian, head_scores

X = gaussian(1, 4, 72)


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


def test_liveness_and_metadata(server):
    client = server.client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("codes")
    assert client.is_model_ready("codes", "1")
    assert not client.is_model_ready("codes", "2")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata().name == "lanewise"
    metadata = client.get_model_metadata("codes")
    described = [
        (each.name, each.datatype, each.shape) for each in (metadata.inputs[0], *metadata.outputs)
    ]
    assert described == [
        ("x", "FP32", [-1, 72]),
        ("index", "INT32", [-1, 3]),
        ("score", "FP32", [-1, 3]),
    ]
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        client.get_model_metadata("other")


@pytest.mark.parametrize("x", [X, gaussian(2, 5, 3, 72), X[:0], X.astype(np.float16)])
def test_picks(server, weights, x):
    result = server.infer("codes", x=x)
    assert_picks(result, head_scores(weights, x))
    parameters = result.get_response().parameters
    assert parameters["compute_us"].int64_param > 0
    assert parameters["queue_us"].HasField("int64_param")


def test_subset_bans_and_top_k(server, weights):
    scores = head_scores(weights[[2, 0]], X)
    banned = scores.argmax(-1).ravel()
    scores[..., banned] = -np.inf
    result = server.infer("codes", {"top_k": 5}, x=X, heads=np.int32([2, 0]), banned=banned)
    np.testing.assert_array_equal(result.as_numpy("index"), np.argsort(-scores)[..., :5])


def test_id_hints_and_chosen_outputs(server):
    x = triton.InferInput("x", X.shape, "FP32")
    x.set_data_from_numpy(X)
    outputs = [triton.InferRequestedOutput("score")]
    response = server.client.infer(
        "codes", [x], outputs=outputs, request_id="r7", priority=1, timeout=10**9
    ).get_response()
    assert (response.id, [each.name for each in response.outputs]) == ("r7", ["score"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:, :70]}, r"x: got shape \[4, 70\], expected \[B, 72\]"),
        ({"x": X.astype(np.float64)}, "x: got f64, expected f32"),
        ({"x": np.where(X[2, 5] == X, np.nan, X)}, r"x: got NaN at \[2, 5\]"),
        ({"x": np.array([b"text"], dtype=object)}, 'x: got datatype "BYTES"'),
        ({"hidden": X}, 'unknown input "hidden"'),
        ({"x": X, "parameters": {"top_k": "5"}}, "top_k: got a string"),
        ({"x": X, "outputs": [triton.InferRequestedOutput("y")]}, 'unknown output "y"'),
        ({"x": X, "outputs": [triton.InferRequestedOutput("score", 3)]}, "classification"),
    ],
)
def test_a_bad_call_fails_alone(server, weights, arguments, message):
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{message}"):
        server.infer("codes", **arguments)
    assert_picks(server.infer("codes", x=X), head_scores(weights, X))


def test_typed_and_raw_contents(channel, weights):
    def infer(inputs, raw=()):
        request = service_pb2.ModelInferRequest(
            model_name="codes", inputs=inputs, raw_input_contents=raw
        )
        return triton.InferResult(
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
        )

    bare = {"name": "x", "datatype": "FP32", "shape": X.shape}
    typed = {**bare, "contents": {"fp32_contents": X.ravel()}}
    heads = {
        "name": "heads",
        "datatype": "INT64",
        "shape": [1],
        "contents": {"int64_contents": [1]},
    }
    assert_picks(infer([typed, heads]), head_scores(weights[1:2], X))
    half = X.astype(ml_dtypes.bfloat16)
    assert_picks(
        infer([{**bare, "datatype": "BF16"}], [half.tobytes()]), head_scores(weights, half)
    )
    for inputs, raw, message in [
        ([typed], [X.tobytes()], "both contents and raw"),
        ([bare], [b"1234"], "x: got 4 bytes, expected 1152"),
        ([bare], [b"", b""], "got 2 entries"),
        ([typed, typed], [], "x: given 2 times"),
        ([bare] * 65, [], "at most 64"),
        ([{**typed, "datatype": "FP16"}], [], "only in raw"),
        ([{**heads, "datatype": "INT8", "contents": {"int_contents": [128]}}], [], "cannot hold"),
    ]:
        with pytest.raises(grpc.RpcError, match=message):
            infer(inputs, raw)


@pytest.mark.parametrize("service", ["", "lanewise.v1.Lanewise", "inference.GRPCInferenceService"])
def test_standard_health(channel, service):
    reply = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {"lanewise.v1.Lanewise", "inference.GRPCInferenceService"} <= set(
        database.get_services()
    )
    file = database.FindFileContainingSymbol("lanewise.v1.Lanewise")
    assert "HeadArgmax" in [method.name for method in file.service[0].method]
    assert {each.name for each in database.FindFileByName(file.dependency[0]).message_type}
    with pytest.raises(KeyError):
        database.FindFileContainingSymbol("lanewise.v1.Absent")


def test_model_config(server):
    config = server.client.get_model_config("codes", as_json=True)["config"]
    assert (config["name"], config.get("max_batch_size", 0)) == ("codes", 0)
    assert config["input"][:2] == [
        {"name": "x", "data_type": "TYPE_FP32", "dims": ["-1", "72"]},
        {"name": "heads", "data_type": "TYPE_INT32", "dims": ["-1"], "optional": True},
    ]
    assert config["output"] == [
        {"name": "index", "data_type": "TYPE_INT32", "dims": ["-1", "3"]},
        {"name": "score", "data_type": "TYPE_FP32", "dims": ["-1", "3"]},
    ]
    assert config["parameters"]["vocab"] == {"string_value": "131"}
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        server.client.get_model_config("other")


def test_every_field_that_triton_has_too_is_the_same_there(channel):
    file = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol(
        "inference.ModelConfig"
    )
    tritons = service_pb2.DESCRIPTOR.pool
    for message in file.message_type:
        theirs = tritons.FindMessageTypeByName(f"inference.{message.name}").fields_by_name
        for field in message.field:
            if field.name != "properties":  # KServe's specification has it, and Triton lacks it.
                assert (field.number, field.type) == (
                    theirs[field.name].number,
                    theirs[field.name].type,
                )
    [types] = file.enum_type
    assert [(each.name, each.number) for each in types.value] == model_config_pb2.DataType.items()


def test_a_failure_on_a_stream_is_its_requests_final_response(channel):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
    [reply] = stub.ModelStreamInfer(iter([service_pb2.ModelInferRequest(model_name="absent")]))
    assert reply.error_message.startswith("NOT_FOUND")
    assert reply.infer_response.parameters["triton_final_response"].bool_param


def test_a_draw_without_a_seed_gets_a_fresh_one_that_repeats_it(server):
    def draw(**parameters):
        result = server.infer("codes", {"temperature": 1000.0} | parameters, x=X[[0] * 8])
        return result.as_numpy("index").tolist(), result.get_response().parameters[
            "seed"
        ].int64_param

    picks, seed = draw()
    assert len({tuple(row) for row in picks}) > 4
    assert draw()[0] != picks
    assert draw(seed=seed) == (picks, seed)
