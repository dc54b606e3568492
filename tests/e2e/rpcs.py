"""Lanewise's own RPCs from Python."""

import functools
import io
import subprocess
from pathlib import Path

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # Without this, channels would share a connection.
]


@functools.cache
def schema():
    command = ["protoc", "--include_imports", "-o/dev/stdout", "lanewise/v1/admin.proto"]
    files = subprocess.check_output(command, cwd=Path(__file__).parents[2] / "proto")
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(files).file:
        pool.Add(file)
    return pool


class Connection:
    def __init__(self, address, credentials=None, options=()):
        options = [*OPTIONS, *options]
        self.channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def rpc(self, name):
        """Gives an RPC, such as "Lanewise.Dense". Its requests are dicts of fields, or bytes."""
        service, name = f"lanewise.v1.{name}".rsplit(".", 1)
        method = schema().FindServiceByName(service).methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)
        kinds = [
            "stream" if s else "unary" for s in (method.client_streaming, method.server_streaming)
        ]
        return getattr(self.channel, "_".join(kinds))(
            f"/{service}/{name}",
            lambda given: (
                given if isinstance(given, bytes) else request(**given).SerializeToString()
            ),
            message_factory.GetMessageClass(method.output_type).FromString,
        )

    def dense(self, model, x, fingerprint="", **options):
        request = {"model": model, "x": tensor(x), "fingerprint": fingerprint}
        return array(self.rpc("Lanewise.Dense")(request, **options).y)

    def models(self, **options):
        return {each.name: each for each in self.rpc("Lanewise.ListModels")({}, **options).models}

    def upload(self, name, weight, **options):
        file = io.BytesIO()
        np.save(file, weight)
        return self.upload_file({"name": name, "dense": {}}, file.getvalue(), **options)

    def upload_file(self, entry, data, **options):
        first = {"model": entry, "size": len(data)}
        chunks = [{"chunk": data[at : at + 2**20]} for at in range(0, len(data), 2**20)]
        return self.rpc("Admin.UploadModel")(iter([first, *chunks]), **options).model


def message_of(name, **fields):
    kind = schema().FindMessageTypeByName(f"lanewise.v1.{name}")
    return message_factory.GetMessageClass(kind)(**fields)


def tensor(x):
    return {"dtype": "DATA_TYPE_F32", "shape": x.shape, "data": x.astype(np.float32).tobytes()}


def array(message):
    return np.frombuffer(message.data, np.float32).reshape(tuple(message.shape))


def failure(call, *arguments, **options):
    """Makes the call, and returns "OK", or "CODE: message" if it fails."""
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return "OK"
