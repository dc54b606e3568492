"""Message classes, made at import from a descriptor set.

Generated modules would need a protobuf at least as new as their generator. A descriptor set loads
in any version, and a private pool cannot clash with another package's protos.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ._protoc import compile_protos


def _load() -> Any:
    built = resources.files("lanewise") / "schema.binpb"
    # A wheel has the built schema. A checkout compiles the protos at each import instead.
    schema = built.read_bytes() if built.is_file() else compile_protos(["protoc"])
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(descriptor_pb2.DESCRIPTOR.serialized_pb)
    for file in descriptor_pb2.FileDescriptorSet.FromString(schema).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


POOL = _load()


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"lanewise.v1.{name}"))


def referent(field: Any) -> str:
    """Returns the `refers_to` mark that manifest.proto gives a field, such as "TENSOR"."""
    mark = POOL.FindExtensionByName("lanewise.v1.refers_to")
    # GetOptions gives a message of protobuf's default pool, which does not know the mark.
    kind: Any = message_factory.GetMessageClass(mark.containing_type)
    options = kind.FromString(field.GetOptions().SerializeToString())
    return str(mark.enum_type.values_by_number[options.Extensions[mark]].name)
