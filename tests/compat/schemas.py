"""The protos as lines of text, each of which a caller may rely on. Losing a line is a break."""

import subprocess
from pathlib import Path

from google.protobuf import descriptor_pb2

PROTO = Path(__file__).parents[2] / "proto"
Field = descriptor_pb2.FieldDescriptorProto


def compiled(folder=PROTO):
    """Compiles the protos, and returns their descriptors with each file after its imports."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*.proto"))
    command = ["protoc", "--include_imports", "-o/dev/stdout", *names]
    data = subprocess.check_output(command, cwd=folder)
    return descriptor_pb2.FileDescriptorSet.FromString(data).file


def field_line(scope, message, field):
    kind = field.type_name.lstrip(".") or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
    if field.proto3_optional:
        kind = f"optional {kind}"
    elif field.label == Field.LABEL_REPEATED:
        kind = f"repeated {kind}"
    elif field.HasField("oneof_index"):
        kind += f" in oneof {message.oneof_decl[field.oneof_index].name}"
    return f"field {scope}.{field.name} = {field.number}: {kind}, JSON {field.json_name}"


def type_lines(file, scope, messages, enums):
    for enum in enums:
        yield f"enum {scope}.{enum.name} in {file.name}"
        yield from (f"value {scope}.{enum.name}.{each.name} = {each.number}" for each in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"{'map' if message.options.map_entry else 'message'} {name} in {file.name}"
        yield from (field_line(name, message, field) for field in message.field)
        yield from type_lines(file, name, message.nested_type, message.enum_type)


def rpc_line(scope, rpc):
    request = "stream " * rpc.client_streaming + rpc.input_type.lstrip(".")
    reply = "stream " * rpc.server_streaming + rpc.output_type.lstrip(".")
    return f"rpc {scope}.{rpc.name}({request}) returns ({reply})"


def lines_of(files):
    lines = []
    for file in files:
        if file.package == "google.protobuf":
            continue  # This file is only imported, and differs between versions of protoc.
        # File options count too, because they name the code that is generated for other languages.
        lines += [f"option {file.name} {key.name} = {to}" for key, to in file.options.ListFields()]
        lines += type_lines(file, file.package, file.message_type, file.enum_type)
        for service in file.service:
            lines += [rpc_line(f"{file.package}.{service.name}", rpc) for rpc in service.method]
    return lines


def missing(lines, among):
    among = set(among)
    return [line for line in lines if line not in among]
