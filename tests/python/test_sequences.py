"""`client.sequence`, which feeds a codec live, and uploads of codecs."""

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise
from codecs_made import CODEBOOK_SIZE, Mimi
from harness import METRICS, serve, wait_for, write_manifest
from models import crash, paused

CODEC = Mimi()
CODES = CODEC.codes(40)
FIRST, SECOND = CODES[..., :3], CODES[..., 3:]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = CODEC.save(tmp_path_factory.mktemp("mimi"))
    return write_manifest(folder, {"name": "mimi", "file": "model.safetensors", "codec": {}})


@pytest.fixture(scope="module")
def server(manifest):
    with serve(manifest, METRICS, "--admin") as running:
        yield running


@pytest.fixture
def whole(client):
    return client.run("mimi", {"codes": CODES}).outputs["y"]


def opened(way, address):
    """Opens a sequence, and returns its `push` as a blocking function."""
    sequence = way.connect(address).sequence("mimi")
    way.stack.callback(way.wait, sequence.close)
    return lambda codes, **options: way.wait(sequence.push, codes, **options)


@pytest.mark.parametrize("frames", [1, 3, 7])
def test_chunks_joined_are_the_bits_of_the_whole(either, server, whole, frames):
    push = opened(either, server.address)
    chunks = [push(CODES[..., at : at + frames]) for at in range(0, 40, frames)]
    assert chunks[0].shape == (1, 1, frames * CODEC.frame_samples)
    assert_array_equal(np.concatenate([*chunks, push(CODES[..., :0], final=True)], 2), whole)
    with pytest.raises(lanewise.InvalidArgumentError, match="has ended"):
        push(FIRST)


def test_chunks_that_are_sent_ahead_run_in_order(client, server, whole):
    frames = np.split(np.tile(CODES, 4), 160, 2)

    async def with_asyncio():
        async with lanewise.AsyncClient(server.address) as other, other.sequence("mimi") as live:
            return await asyncio.gather(*map(live.push, frames))

    with client.sequence("mimi") as sequence:
        futures = [sequence.submit(frame) for frame in frames]
    for chunks in [each.result() for each in futures], asyncio.run(with_asyncio()):
        assert_array_equal(np.concatenate(chunks[:40], 2), whole)


def test_a_refused_chunk_changes_nothing_even_if_it_is_the_first(either, server, whole):
    push, chunks = opened(either, server.address), []
    for codes in FIRST, SECOND:
        with pytest.raises(lanewise.InvalidArgumentError, match="codes"):
            push(codes + CODEBOOK_SIZE)
        chunks.append(push(codes))
    assert_array_equal(np.concatenate(chunks, 2), whole)


def test_a_lost_replica_ends_the_sequence_and_no_other_takes_it_up(either, manifest):
    with serve(manifest, METRICS) as first, serve(manifest, METRICS) as second:
        push = opened(either, [first.address, second.address])
        push(FIRST)
        spare, used = sorted([first, second], key=lambda server: server.metric("streams"))
        crash(used)
        for _ in range(2):
            with pytest.raises(lanewise.UnavailableError, match="the sequence is lost"):
                push(SECOND)
        assert spare.metric("calls_total") == 0


def test_a_late_chunk_ends_the_sequence(either, server):
    push = opened(either, server.address)
    push(FIRST)
    with paused(server), pytest.raises(lanewise.DeadlineExceededError):
        push(SECOND, timeout=0.05)
    with pytest.raises(lanewise.DeadlineExceededError, match="the sequence is lost"):
        push(SECOND)


@pytest.mark.parametrize("how", ["final", "close", "drop"])
def test_ending_a_sequence_frees_its_place(manifest, how):
    with (
        serve(manifest, METRICS, "--max-sequences=1") as server,
        lanewise.Client(server.address) as client,
        client.sequence("mimi") as waiting,
    ):
        holder = client.sequence("mimi")
        holder.push(FIRST)
        with pytest.raises(lanewise.ResourceExhaustedError, match="--max-sequences"):
            waiting.push(FIRST)
        if how == "final":
            holder.push(SECOND, final=True)
        elif how == "close":
            holder.close()
        del holder
        wait_for(lambda: server.metric("streams") == 1)
        if how != "final":  # The last chunk's thread may hold the sequence for a moment longer.
            wait_for(lambda: server.metric("sequences") == 0)
        assert_allclose(waiting.push(FIRST), CODEC.decode(FIRST), atol=1e-4)


def test_an_upload_needs_the_config_and_leaves_out_the_encoder(client, whole):
    # This encoder tensor is not numeric, so the upload would fail if it tried to send it.
    tensors = CODEC.tensors | {"encoder.layers.0.conv.weight": np.array(["text"])}
    with pytest.raises(lanewise.InvalidArgumentError, match=r"codec\.config: missing"):
        client.upload("sent", tensors, codec={})
    listed = client.upload("sent", tensors, codec={"config": CODEC.config})
    assert listed.properties["frame_samples"] == str(CODEC.frame_samples)
    assert_array_equal(
        np.concatenate(list(client.session("sent").run_parts({"codes": CODES})), 2), whole
    )
    client.unload("sent")
