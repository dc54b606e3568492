"""Sends a call by any route: a typed RPC, Run or Open Inference, alone or on a stream.

Every route's outcome has the same form, so that they can be compared.
"""

import dataclasses
import functools
from typing import NamedTuple

import grpc
import ml_dtypes
import numpy as np
from google.protobuf import message_factory
from tritonclient.grpc import service_pb2 as triton
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from rpcs import schema

DTYPES = {f"DATA_TYPE_F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)} | {
    f"DATA_TYPE_{name.upper()}": np.dtype(name)
    for name in [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)] + ["bool"]
}
DTYPES["DATA_TYPE_BF16"] = np.dtype(ml_dtypes.bfloat16)
WIRE_DTYPES = {dtype: name for name, dtype in DTYPES.items()}
# An op's field in a StreamRequest, where that is not its own name.
FIELDS = {
    "heads": "head_argmax",
    "depthwise": "depthwise_conv",
    "sparse": "sparse_matmul",
    "predictor": "predict_frame",
    # These ops have no typed RPC, so they use Run.
    "graph": "run",
    "codec": "run",
}
CODES = {code.value[0]: code.name for code in grpc.StatusCode}
INFERENCE = "/inference.GRPCInferenceService"


@dataclasses.dataclass(frozen=True)
class Call:
    op: str
    model: str
    inputs: dict
    parameters: dict
    fingerprint: str = ""

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


class Answer(NamedTuple):
    """The outcome of a call that succeeded.

    That of a failed call is the name of its status code.
    """

    fingerprint: str
    outputs: frozenset

    @classmethod
    def of(cls, fingerprint, arrays):
        """Builds an Answer from a reply's fingerprint and outputs.

        It leaves out what only some routes send: an empty state, and a built-in op's fingerprint.
        """
        outputs = {
            (name, array.dtype, array.shape, array.tobytes())
            for name, array in arrays.items()
            if name != "state" or array.size
        }
        return cls(fingerprint if fingerprint.strip("0") else "", frozenset(outputs))

    def arrays(self):
        return {n: np.frombuffer(data, t).reshape(shape) for n, t, shape, data in self.outputs}


@functools.cache
def message_class(name):
    return message_factory.GetMessageClass(schema().FindMessageTypeByName(f"lanewise.v1.{name}"))


def to_wire(array):
    return {"dtype": WIRE_DTYPES[array.dtype], "shape": array.shape, "data": array.tobytes()}


def from_wire(tensor):
    name = tensor.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number[tensor.dtype].name
    return np.frombuffer(tensor.data, DTYPES[name]).reshape(tuple(tensor.shape))


def run_request(call):
    return message_class("RunRequest")(
        model=call.model,
        fingerprint=call.fingerprint,
        inputs=[{"name": name, "tensor": to_wire(x)} for name, x in call.inputs.items()],
        parameters={
            name: {f"{type(value).__name__.replace('str', 'string')}_value": value}
            for name, value in call.parameters.items()
        },
    )


class Typed:
    """The route through each op's typed RPC. A route builds a request and parses its reply."""

    name = "typed"
    stream = "/lanewise.v1.Lanewise/Stream"

    def field(self, call):
        return FIELDS.get(call.op, call.op)

    def rpc(self, call):
        return self.field(call).title().replace("_", "")

    def path(self, call):
        return f"/lanewise.v1.Lanewise/{self.rpc(call)}"

    def request(self, call):
        if self.field(call) == "run":
            return run_request(call)
        fields = dict(call.parameters)
        if "output_dtype" in fields:
            fields["output_dtype"] = f"DATA_TYPE_{fields['output_dtype'].upper()}"
        if not call.model.startswith("lanewise."):
            fields |= {"model": call.model, "fingerprint": call.fingerprint}
        plain = {"heads": np.ndarray.tolist, "banned": np.ndarray.tolist, "state": bytes}
        fields |= {name: plain.get(name, to_wire)(array) for name, array in call.inputs.items()}
        return message_class(f"{self.rpc(call)}Request")(**fields)

    def parse(self, call, data):
        return message_class(f"{self.rpc(call)}Response").FromString(data)

    def answer(self, reply):
        if reply.DESCRIPTOR.name == "RunResponse":
            arrays = {each.name: from_wire(each.tensor) for each in reply.outputs}
            return Answer.of(reply.fingerprint, arrays)
        arrays = {f.name: from_wire(value) for f, value in reply.ListFields() if f.message_type}
        arrays["state"] = np.frombuffer(getattr(reply, "state", b""), np.uint8)
        return Answer.of(getattr(reply, "fingerprint", ""), arrays)

    def stream_request(self, call, number, timeout_ms=0):
        inner = {self.field(call): self.request(call)}
        return message_class("StreamRequest")(id=number, timeout_ms=timeout_ms, **inner)

    def parse_streamed(self, data):
        return message_class("StreamResponse").FromString(data)

    def stream_outcome(self, reply, _place):
        """Returns the number of the request that a stream's reply answers, and its outcome."""
        if reply.HasField("error"):
            return reply.id, CODES[reply.error.code]
        return reply.id, self.answer(getattr(reply, reply.WhichOneof("result")))


class Run(Typed):
    name = "run"

    def field(self, _call):
        return "run"


class OpenInference:
    name = "open-inference"
    stream = f"{INFERENCE}/ModelStreamInfer"

    def path(self, _call):
        return f"{INFERENCE}/ModelInfer"

    def request(self, call):
        kinds = {bool: "bool", int: "int64", float: "double", str: "string"}
        pin = {"fingerprint": call.fingerprint} if call.fingerprint else {}
        return triton.ModelInferRequest(
            model_name=call.model,
            inputs=[
                {"name": name, "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape}
                for name, x in call.inputs.items()
            ],
            raw_input_contents=[x.tobytes() for x in call.inputs.values()],
            parameters={
                name: {f"{kinds[type(value)]}_param": value}
                for name, value in (call.parameters | pin).items()
            },
        )

    def parse(self, _call, data):
        return triton.ModelInferResponse.FromString(data)

    def answer(self, reply):
        arrays = {
            out.name: np.frombuffer(data, triton_to_np_dtype(out.datatype)).reshape(out.shape[:])
            for out, data in zip(reply.outputs, reply.raw_output_contents, strict=True)
        }
        return Answer.of(reply.parameters["fingerprint"].string_param, arrays)

    def stream_request(self, call, _number, _timeout_ms=0):
        return self.request(call)

    def parse_streamed(self, data):
        return triton.ModelStreamInferResponse.FromString(data)

    def stream_outcome(self, reply, place):
        if reply.error_message:
            return place, reply.error_message.split(":")[0]
        return place, self.answer(reply.infer_response)


ROUTES = TYPED, RUN, OPEN_INFERENCE = Typed(), Run(), OpenInference()


class Pending:
    """A unary call that has been sent."""

    def __init__(self, channel, route, call, timeout=300):
        self.route, self.call = route, call
        request = route.request(call).SerializeToString()
        self.future = channel.unary_unary(route.path(call)).future(request, timeout=timeout)

    def outcome(self):
        try:
            return self.route.answer(self.route.parse(self.call, self.future.result()))
        except grpc.FutureCancelledError:
            return "CANCELLED"
        except grpc.RpcError as error:
            return error.code().name


def ask(channel, call, route=RUN):
    return Pending(channel, route, call).outcome()


class Streamed:
    """Calls that have been sent on a stream of their own, which then ends."""

    def __init__(self, channel, route, calls, timeout_ms=0):
        self.route = route
        requests = [
            route.stream_request(call, number, timeout_ms).SerializeToString()
            for number, call in enumerate(calls)
        ]
        self.replies = channel.stream_stream(route.stream)(iter(requests), timeout=300)

    def __iter__(self):
        """Gives each reply's outcome, with the position of the call that it answers."""
        for place, data in enumerate(self.replies):
            yield self.route.stream_outcome(self.route.parse_streamed(data), place)
