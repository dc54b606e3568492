"""Adds what is new in the protos, tests/e2e/every_op.py and streams.py to tests/compat/stored.

It never changes what is already stored, and adds nothing unless all the stored schema lines and
replies still hold.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from every_op import every_op
from harness import serve
from routes import OPEN_INFERENCE, ROUTES, RUN, TYPED, Streamed, ask
from rpcs import Connection
from schemas import compiled, lines_of, missing
from stored import Stored, changed_replies, encode, reply_to
from streams import chunk_requests, stream_samples


class BrokenPromiseError(Exception):
    pass


def add_schema(stored):
    lines = lines_of(compiled())
    if lost := missing(stored.schema(), lines):
        raise BrokenPromiseError("\n  ".join(["the protos no longer have:", *lost]))
    stored.append("schema.txt", missing(lines, stored.schema()))


def add_models(stored, samples):
    models = stored.models()
    names = {model["name"] for model in models}
    new = [
        each.save(stored.folder) for each in samples if not (each.built_in or each.name in names)
    ]
    entries = ",\n".join(f"  {json.dumps(model)}" for model in models + new)
    if new:
        stored.manifest.write_text(f'{{"models": [\n{entries}\n]}}\n')


def requests_of(channel, sample):
    """Yields the name, RPC path and request of each call to store, after checking its answer.

    Only a sample's first case is stored on every route.
    """
    for number, (case, (call, answer)) in enumerate(sample.answers(channel).items()):
        name = f"{sample.name} {case}"
        for route in ROUTES if number == 0 else [TYPED, RUN]:
            assert ask(channel, call, route) == answer, f"{name} {route.name}"
            yield f"{name} {route.name}", route.path(call), route.request(call)
        for route in [TYPED, OPEN_INFERENCE] if number == 0 else []:
            assert list(Streamed(channel, route, [call])) == [(0, answer)], f"{name} {route.name}"
            yield f"{name} {route.name} stream", route.stream, route.stream_request(call, 1)


def add_calls(stored, samples, channel):
    if changed := changed_replies(channel, stored.calls()):
        raise BrokenPromiseError("\n  ".join(["these get other replies now:", *changed]))
    names = {call["name"] for call in stored.calls()}
    for sample in samples:
        requests = requests_of if sample.cases else chunk_requests
        for name, path, request in requests(channel, sample):
            if name not in names:
                call = {"name": name, "op": sample.op, "path": path, "request": encode(request)}
                call["reply"] = encode(reply_to(channel, path, call["request"]))
                stored.append("calls.jsonl", [json.dumps(call)])


def record(stored):
    """Adds to the stored files. It works on a copy, so that a failure leaves nothing half done."""
    samples = every_op() + stream_samples()
    with tempfile.TemporaryDirectory() as folder:
        copy = Stored(shutil.copytree(stored.folder, Path(folder, "stored")))
        add_schema(copy)
        add_models(copy, samples)
        with serve(copy.manifest) as server, Connection(server.address) as connection:
            add_calls(copy, samples, connection.channel)
        shutil.copytree(copy.folder, stored.folder, dirs_exist_ok=True)


def main():
    stored = Stored()
    parts = {"lines of schema": stored.schema, "models": stored.models, "calls": stored.calls}
    before = {name: len(part()) for name, part in parts.items()}
    try:
        record(stored)
    except BrokenPromiseError as error:
        sys.exit(f"Nothing was added, because {error}")
    print(
        "Added", ", ".join(f"{len(part()) - before[name]} {name}" for name, part in parts.items())
    )


if __name__ == "__main__":
    main()
