"""Reloads, uploads and unloads, good and bad. One thread makes them all."""

import signal

from harness import wait_for, write_manifest
from oracle import LONG, VERSIONS, uploaded
from routes import ask
from rpcs import failure

CHUNK = 2**18


def write_versions(folder, oracle, versions, *more):
    """Writes a manifest with each model in its given version, followed by the entries in `more`."""
    entries = []
    for name, version in versions.items():
        sample = oracle.models[name][version]
        file = f"{version}/{name}.{sample.file_type}"
        entries.append({"name": name, "file": file, sample.op: sample.options})
    return write_manifest(folder, *entries, *more)


def admin(soak, name, request, status="OK"):
    outcome = failure(soak.connection.rpc(f"Admin.{name}"), request, timeout=300)
    assert outcome.startswith(status), f"{name}: {outcome}, expected {status}"


def new_manifest(soak, random, *more):
    versions = {name: random.choice(VERSIONS) for name in soak.oracle.models}
    write_versions(soak.folder, soak.oracle, versions, *more)
    return versions


def reloads(soak, random):
    with soak.oracle.changing(new_manifest(soak, random)):
        admin(soak, "Reload", {})


def reloads_by_signal(soak, random):
    before = soak.server.metric("reloads_total", result="ok")
    with soak.oracle.changing(new_manifest(soak, random)):
        soak.server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: soak.server.metric("reloads_total", result="ok") > before)


def failed_reloads(soak, random):
    """Reloads a manifest whose last model is bad. None of the good ones may change either."""
    new_manifest(soak, random, {"name": "bad", "file": "models.json", "dense": {"weight": "w"}})
    admin(soak, "Reload", {}, "INVALID_ARGUMENT")


def upload_messages(soak, random, op=None, share=1):
    """Picks a model.

    Returns its name, its version, and messages that upload `share` of its file.
    """
    names = [name for name, each in soak.oracle.models.items() if op in (None, each[0].op)]
    name, version = random.choice(names), random.choice(VERSIONS)
    sample = soak.oracle.models[name][version]
    data = (soak.folder / f"{version}/{name}.{sample.file_type}").read_bytes()
    data = data[: int(share * len(data))]
    first = {"model": {"name": uploaded(name), sample.op: sample.options}, "size": len(data)}
    chunks = [{"chunk": data[at : at + CHUNK]} for at in range(0, len(data), CHUNK)]
    return uploaded(name), version, [first, *chunks]


def uploads(soak, random, op=None):
    name, version, messages = upload_messages(soak, random, op)
    with soak.oracle.changing({name: version}):
        admin(soak, "UploadModel", iter(messages))


def uploads_of_voices(soak, random):
    uploads(soak, random, "graph")


def uploads_of_codecs(soak, random):
    uploads(soak, random, "codec")


def uploads_of_cut_files(soak, random):
    """Uploads a truncated voice or codec file, whose announced size matches what is sent."""
    op, share = random.choice(list(LONG)), random.uniform(0.1, 0.9)
    _, _, messages = upload_messages(soak, random, op, share)
    admin(soak, "UploadModel", iter(messages), "INVALID_ARGUMENT")


def failed_uploads(soak, random):
    _, _, messages = upload_messages(soak, random)
    admin(soak, "UploadModel", iter(messages[:-1]), "INVALID_ARGUMENT")


def unloads(soak, random):
    name, version = random.choice(list(soak.oracle.states[-1].items()))
    with soak.oracle.changing({name: None}):
        admin(soak, "UnloadModel", {"name": name}, "NOT_FOUND" if version is None else "OK")


CHANGES = [
    *[reloads, reloads_by_signal, failed_reloads, unloads],
    *[uploads, uploads, uploads_of_voices, uploads_of_codecs, failed_uploads, uploads_of_cut_files],
]


def change_models(soak, random):
    """Makes each kind of change, and calls the models that it touched straight afterwards."""
    oracle = soak.oracle
    for change in random.sample(CHANGES, len(CHANGES)):
        before = oracle.states[-1]
        change(soak, random)
        oracle.count("event", change.__name__.replace("_", " "))
        now = oracle.states[-1]
        present = {name for name, version in now.items() if version is not None}
        assert soak.connection.models(timeout=300).keys() == present, "the listing is wrong"
        for name in [name for name in now if now[name] != before[name]]:
            question = random.choice(oracle.by_model[name])
            outcome = ask(soak.connection.channel, question.call)
            oracle.judge(question, outcome, oracle.settled, "run")
