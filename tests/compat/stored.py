"""What stored/ holds: the schemas' lines, a manifest with its weights, and requests with replies.

It is only added to, unless the changelog says that some replies were corrected. See record.py.
"""

import base64
import functools
import json
from pathlib import Path

from google.protobuf import descriptor_pool, message_factory

from schemas import compiled

FOLDER = Path(__file__).with_name("stored")
# The fields and parameters of a reply that differ from run to run, and so are not compared.
VARYING = {"queue_us", "compute_us"}
ADDED = {"seed", "triton_final_response"}


class Stored:
    def __init__(self, folder=FOLDER):
        self.folder, self.manifest = folder, folder / "models.json"

    def lines(self, file):
        path = self.folder / file
        return path.read_text().splitlines() if path.exists() else []

    def append(self, file, lines):
        with (self.folder / file).open("a") as end:
            end.writelines(f"{line}\n" for line in lines)

    def schema(self):
        return self.lines("schema.txt")

    def models(self):
        return json.loads(self.manifest.read_text())["models"] if self.manifest.exists() else []

    def calls(self):
        """Returns the stored calls: each a name, op, RPC path, and base 64 request and reply."""
        return [json.loads(line) for line in self.lines("calls.jsonl")]


@functools.cache
def pool():
    files = descriptor_pool.DescriptorPool()
    for file in compiled():
        files.Add(file)
    return files


def method_at(path):
    return pool().FindMethodByName(path[1:].replace("/", "."))


def reply_class(path):
    return message_factory.GetMessageClass(method_at(path).output_type)


def clear_varying(message):
    for field, value in message.ListFields():
        if field.name in VARYING:
            message.ClearField(field.name)
        elif field.name == "parameters":
            for key in VARYING & set(value):
                del value[key]
        elif hasattr(value, "ListFields"):
            clear_varying(value)


def encode(message):
    return base64.b64encode(message.SerializeToString(deterministic=True)).decode()


def reply_to(channel, path, request):
    """Sends a base 64 request, alone or on a stream, and returns its reply without the times."""
    data = base64.b64decode(request)
    if method_at(path).server_streaming:
        [data] = channel.stream_stream(path)(iter([data]), timeout=300)
    else:
        data = channel.unary_unary(path)(data, timeout=300)
    reply = reply_class(path).FromString(data)
    clear_varying(reply)
    return reply


def clear_added(reply, stored):
    """A reply may gain a field or a parameter that the stored one lacks, if it is one of ADDED."""
    for field, value in reply.ListFields():
        if field.name in ADDED and not stored.HasField(field.name):
            reply.ClearField(field.name)
        elif field.name == "parameters":
            for key in ADDED & set(value) - set(stored.parameters):
                del value[key]
        elif hasattr(value, "ListFields"):
            clear_added(value, getattr(stored, field.name))


def changed_replies(channel, calls):
    """The names of the calls whose replies are not those that are stored."""

    def has_changed(call):
        reply = reply_to(channel, call["path"], call["request"])
        stored = reply_class(call["path"]).FromString(base64.b64decode(call["reply"]))
        clear_added(reply, stored)
        return reply != stored

    return [call["name"] for call in calls if has_changed(call)]
