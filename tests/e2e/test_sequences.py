"""Codecs that are fed live."""

import queue
import signal

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from codecs_made import CODEBOOK_SIZE, Mimi, Qwen
from harness import METRICS, serve, wait_for
from open_stream import OpenStream, assert_same_bits, outcome

MODELS = {"mimi": Mimi(), "qwen": Qwen()}
CODES = MODELS["mimi"].codes(70)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequences")
    return [model.save(folder / name) for name, model in MODELS.items()]


@pytest.fixture(scope="module")
def server(folders):
    with serve(None, *folders, METRICS, "--threads=3") as running:
        yield running


def chunk(stream, codes, number=1, *, start=False, end=False):
    place = {"sequence_id": number, "sequence_start": start, "sequence_end": end}
    return stream.call("mimi", {"codes": codes}, **place)


def whole(server, codes, name="mimi"):
    return server.infer(name, codes=codes).as_numpy("y")


@pytest.mark.parametrize("name", MODELS)
def test_sequences_sent_without_waiting_each_get_the_bits_of_their_whole(server, name):
    random, model = np.random.default_rng(0), MODELS[name]
    signals = {key: model.codes(60 + i, 1 + i % 2) for i, key in enumerate([1, "1", -5, "a\nb", 9])}
    positions, sent = dict.fromkeys(signals, 0), {}
    with OpenStream(server) as stream:
        while positions:
            key = list(positions)[random.integers(len(positions))]
            start = positions[key]
            positions[key] += int(random.choice([0, 1, 1, 1, 1, 2, 5, 20]))
            codes = signals[key][..., start : positions[key]]
            first = all(other != key for other, _ in sent.values())
            last = positions[key] >= signals[key].shape[-1]
            place = {"sequence_id": key, "sequence_start": first, "sequence_end": last}
            sent[stream.send(name, {"codes": codes}, **place)] = key, codes.shape[-1]
            if last:
                del positions[key]
        pieces = {key: [] for key in signals}
        for _ in sent:
            reply = next(stream.replies)
            key, frames = sent[reply.id]
            pieces[key].append(outcome(reply))
            assert pieces[key][-1].shape[-1] == frames * model.frame_samples
        assert server.metric("sequences") == 0
    for key, codes in signals.items():
        assert_same_bits(np.concatenate(pieces[key], -1), whole(server, codes, name))


def test_a_refused_chunk_leaves_its_sequence_as_it_was(server):
    bad = CODES[..., 20:50].copy()
    bad[0, -1, -1] = CODEBOOK_SIZE
    with OpenStream(server) as stream, OpenStream(server) as other:
        assert "codes: got 16" in chunk(stream, bad, start=True)
        assert "INVALID_ARGUMENT: sequence_id: no sequence 1 is open" in chunk(stream, CODES)
        pieces = [chunk(stream, CODES[..., :20], start=True)]
        assert "codes: got 16" in chunk(stream, bad, end=True)
        assert "expected [1, 4, frames], as at the start" in chunk(stream, CODES[:, :3])
        assert "expected [1, 4, frames], as at the start" in chunk(stream, CODES.repeat(2, 0))
        assert "INVALID_ARGUMENT: sequence_start: the sequence 1 is already open" in chunk(
            stream, CODES, start=True
        )
        assert "no sequence 2 is open" in chunk(stream, CODES, 2)
        assert "no sequence 1 is open" in chunk(other, CODES)
        assert "no sequence 1 is open" in stream.call("qwen", {"codes": CODES}, sequence_id=1)
        assert "unknown parameter" in stream.call("mimi", {"codes": CODES}, sequence_id=1, seed=1)
        assert "parts: is not for" in stream.call(
            "mimi", {"codes": CODES}, sequence_id=1, parts=True
        )
        pieces.append(chunk(stream, CODES[..., 20:], end=True))
        assert "no sequence 1 is open" in chunk(stream, CODES)
        assert_same_bits(np.concatenate(pieces, -1), whole(server, CODES))
        # An id is free again once its sequence has ended.
        assert_same_bits(chunk(stream, CODES, start=True, end=True), whole(server, CODES))


def test_malformed_places_are_named(server):
    with OpenStream(server) as stream:
        assert "sequence_start: needs a sequence_id" in chunk(stream, CODES, 0, start=True)
        assert "sequence_id: expected an integer" in chunk(stream, CODES, 1.5, start=True)
        assert "of up to 256 bytes" in chunk(stream, CODES, "x" * 257, start=True)
        assert_same_bits(chunk(stream, CODES, 0), whole(server, CODES))
        huge = np.zeros((2**40, 4, 0), np.int64)
        assert "RESOURCE_EXHAUSTED" in chunk(stream, huge, start=True)
    with pytest.raises(InferenceServerException, match="sequence_id: is only for a call on a str"):
        server.client.infer("mimi", [codes_input(CODES)], sequence_id=1, sequence_start=True)


def codes_input(codes):
    return triton.InferInput("codes", codes.shape, "INT64").set_data_from_numpy(codes)


def test_tritonclient_feeds_a_sequence(server):
    results = queue.Queue()
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: results.put(result or error))
        for i in range(70):
            place = {"sequence_id": 7, "sequence_start": i == 0, "sequence_end": i == 69}
            client.async_stream_infer("mimi", [codes_input(CODES[..., i : i + 1])], **place)
        pieces = [results.get(timeout=120).as_numpy("y") for _ in range(70)]
    assert_same_bits(np.concatenate(pieces, -1), whole(server, CODES))


def test_sequences_are_counted_and_end_with_their_stream(folders):
    with serve(None, folders[0], METRICS, "--max-sequences=2") as server:
        with OpenStream(server) as stream:
            for number in (1, 2):
                assert chunk(stream, CODES, number, start=True).ndim == 3
            refusal = chunk(stream, CODES, 3, start=True)
            assert "RESOURCE_EXHAUSTED" in refusal
            assert "--max-sequences" in refusal
            assert server.metric("sequences") == 2
            assert server.metric("call_memory_bytes") > 10000
        wait_for(lambda: server.metric("sequences") + server.metric("call_memory_bytes") == 0)


def test_their_state_counts_against_the_memory_for_calls(folders):
    with serve(None, folders[0], "--call-memory=16MiB") as server, OpenStream(server) as stream:
        empty = np.zeros((200, 4, 0), np.int64)
        outcomes = [chunk(stream, empty, number, start=True) for number in range(1, 20)]
        assert outcomes[0].shape == (200, 1, 0)
        assert "--call-memory" in outcomes[-1]


def test_an_idle_sequence_is_ended(folders):
    flags = [METRICS, "--sequence-timeout=0.1"]
    with serve(None, folders[0], *flags) as server, OpenStream(server) as stream:
        assert chunk(stream, CODES, start=True).ndim == 3
        wait_for(lambda: server.metric("sequences") == 0)
        assert "--sequence-timeout" in chunk(stream, CODES)


def test_a_sequence_keeps_its_weights_through_a_reload_and_the_next_gets_the_new(tmp_path):
    folder = MODELS["mimi"].save(tmp_path / "mimi")
    codes = MODELS["mimi"].codes(3000)  # Enough that the last chunk still runs when the next comes.
    with serve(None, folder, METRICS) as server, OpenStream(server) as stream:
        expected = whole(server, codes)
        first = chunk(stream, codes[..., :9], start=True)
        Mimi(seed=1).save(folder)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: not np.array_equal(whole(server, codes), expected))
        # The next sequence takes the same id before the last chunk of this one has its reply.
        stream.send("mimi", {"codes": codes[..., 9:]}, sequence_id=1, sequence_end=True)
        stream.send("mimi", {"codes": codes[..., :9]}, sequence_id=1, sequence_start=True)
        stream.send("mimi", {"codes": codes[..., 9:]}, sequence_id=1)
        rest, *fresh = (outcome(next(stream.replies)) for _ in range(3))
        assert_same_bits(np.concatenate([first, rest], -1), expected)
        assert_same_bits(np.concatenate(fresh, -1), whole(server, codes))
