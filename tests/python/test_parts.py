"""`run_parts`: reading audio as it is made, stopping early, and going on at another replica."""

import asyncio
import gc
import threading

import numpy as np
import onnx
import pytest
from grpc import StatusCode
from numpy.testing import assert_array_equal

import lanewise
from graphs import FLOAT, Graph, sentence, small_voice
from harness import METRICS, gaussian, serve, wait_for, write_manifest
from models import crash, paused, stop
from scripted_replica import FINGERPRINT, SIGNAL, scripted_replica

SPEECH = sentence(40, 31, noise=1, length_scale=200)
# This input gives 16 MB of output, more than the connection can buffer with SMALL_WINDOW.
LONG = {"x": gaussian(1, 1, 8, 1 << 15)}
SMALL_WINDOW = {"grpc.http2.bdp_probe": 0, "grpc.http2.lookahead_bytes": 1 << 16}


def upsampler(seed):
    g = Graph()
    x = g.input("x", FLOAT, 1, 8, "frames")
    noisy = g.Conv(g.Add(x, g.RandomNormalLike(x)), gaussian(seed, 8, 8, 3), pads=[1, 1])
    return g.model(y=g.ConvTranspose(noisy, gaussian(3, 8, 1, 128), strides=[128]), other=g.Neg(x))


def manifest_in(folder, seed):
    g = Graph()
    models = {"voice": small_voice(), "long": upsampler(seed)}
    models["total"] = g.model(y=g.ReduceSum(g.input("x", FLOAT, 1, 8, "frames"), keepdims=0))
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    return write_manifest(folder, *({"name": n, "file": f"{n}.onnx", "graph": {}} for n in models))


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return manifest_in(tmp_path_factory.mktemp("graphs"), 2)


@pytest.fixture(scope="module")
def server(manifest):
    with serve(manifest, METRICS) as running:
        yield running


def read(way, parts):
    """Iterates over the parts of a blocking or an async client, as a plain generator."""
    step = anext if "async" in way.name else next
    while (part := way.wait(step, parts, None)) is not None:
        yield part


def joined(results, name="y"):
    return np.concatenate([each.outputs[name] for each in results], -1)


def test_a_sessions_parts_are_the_bits_of_the_whole(either, server):
    session = either.connect(server.address).session("voice", seed=7)
    [whole] = either.wait(session.run, None, SPEECH)
    parts = list(read(either, either.wait(session.run_parts, SPEECH)))
    assert len(parts) > 1
    assert_array_equal(np.concatenate(parts, -1), whole)
    other = next(read(either, either.wait(session.run_parts, SPEECH, seed=8)))
    assert not np.array_equal(other, whole[..., : other.shape[-1]])


def test_a_clients_parts_have_the_seed_and_then_the_other_outputs(either, server):
    *early, last = results = list(
        read(either, either.connect(server.address).run_parts("long", LONG))
    )
    assert {(*each.outputs, each.seed) for each in early} == {("y", last.seed)}
    whole = either.run("long", LONG, {"seed": last.seed})
    assert_array_equal(joined(results), whole.outputs["y"])
    assert_array_equal(last.outputs["other"], -LONG["x"])


def test_a_graph_that_cannot_stream_gives_one_part(either, server):
    [only] = read(either, either.connect(server.address).run_parts("total", LONG))
    assert_array_equal(only.outputs["y"], either.run("total", LONG).outputs["y"])


def test_mistakes_are_named(either, server):
    parts = either.connect(server.address).run_parts("absent", LONG)
    for _ in range(2):
        with pytest.raises(lanewise.NotFoundError, match="absent"):
            next(read(either, parts))
    with pytest.raises(lanewise.InvalidArgumentError, match="expected a mapping"):
        either.run_parts("long", LONG["x"])
    with pytest.raises(lanewise.InvalidArgumentError, match="call run_parts"):
        either.run("long", LONG, {"parts": True})


def test_the_timeout_holds_against_a_stalled_server(either, server):
    with paused(server), pytest.raises(lanewise.DeadlineExceededError):
        next(read(either, either.connect(server.address).run_parts("long", LONG, timeout=0.05)))


@pytest.mark.parametrize("how", ["close", "drop", "close the client"])
def test_stopping_early_ends_the_servers_work(either, manifest, how):
    with serve(manifest, METRICS) as server:
        either.connect(server.address, channel_options=SMALL_WINDOW)
        parts = either.run_parts("long", LONG, timeout=600)
        next(read(either, parts))
        assert server.metric("streams") == 1
        if how == "close":
            either.wait(parts.close)
            assert not list(read(either, parts))
        elif how == "drop":
            del parts
            gc.collect()
            either.wait(asyncio.sleep, 0)
        else:
            either.wait(either.client.close)
            with pytest.raises(lanewise.CancelledError, match="the client is closed"):
                list(read(either, parts))
        wait_for(lambda: server.metric("streams") == server.metric("calls_in_flight") == 0)
        assert server.metric("calls_total", status="CANCELLED") == 1


def test_another_thread_can_end_a_wait(client, server):
    with paused(server):
        parts = client.run_parts("long", LONG)
        closer = threading.Timer(0.05, parts.close)
        closer.start()
        assert not list(parts)
        closer.join()


def test_another_task_can_end_a_wait_and_a_cancelled_wait_is_not_the_end(server):
    async def main():
        async with lanewise.AsyncClient(server.address) as client:
            closed, cancelled = (client.run_parts("long", LONG) for _ in range(2))
            waiting = asyncio.ensure_future(anext(closed, "ended"))
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(cancelled), 0.05)
            with pytest.raises(lanewise.CancelledError, match="a task was cancelled"):
                await anext(cancelled)
            await closed.close()
            assert await waiting == "ended"

    with paused(server):
        asyncio.run(main())


def busy_first(*servers):
    return sorted(servers, key=lambda server: -server.metric("streams"))


@pytest.mark.parametrize("end", [stop, crash])
def test_parts_go_on_at_another_replica(either, manifest, end):
    flags = METRICS, "--drain-time=0"
    with serve(manifest, *flags) as first, serve(manifest, *flags) as second:
        either.connect([first.address, second.address], channel_options=SMALL_WINDOW)
        parts = read(either, either.run_parts("long", LONG))
        results = [next(parts), next(parts)]
        used, spare = busy_first(first, second)
        end(used)
        results += parts
        wait_for(lambda: spare.metric("calls_total", status="OK") == 1)
        whole = either.run("long", LONG, {"seed": results[0].seed})
        assert_array_equal(joined(results), whole.outputs["y"])


def test_parts_do_not_go_on_with_other_weights(either, manifest, tmp_path):
    with serve(manifest, METRICS) as first, serve(manifest_in(tmp_path, 9), METRICS) as second:
        either.connect([first.address, second.address], channel_options=SMALL_WINDOW)
        parts = read(either, either.run_parts("long", LONG))
        next(parts)
        crash(busy_first(first, second)[0])
        with pytest.raises(lanewise.FailedPreconditionError, match="fingerprint"):
            list(parts)


def test_pieces_may_be_cut_differently_at_each_attempt(either):
    attempts = [
        [3, 5, StatusCode.UNAVAILABLE],
        [2, 7, (StatusCode.UNAVAILABLE, "stopping")],
        [7, 9],  # The stream ends with no error, and with no last part.
        [10, StatusCode.INTERNAL],
        [4, 20],
    ]
    with scripted_replica(*attempts) as (address, seen):
        # An attempt that brings new samples resets the count of attempts, so a limit of two is
        # enough.
        results = list(read(either, either.connect(address, max_attempts=2).run_parts("m", {})))
    assert [each.outputs["y"].shape[1] for each in results] == [3, 2, 2, 2, 1, 10]
    assert_array_equal(joined(results), SIGNAL)
    assert_array_equal(results[-1].outputs["other"], SIGNAL[0])
    assert [each.run.fingerprint for each in seen] == ["", *[FINGERPRINT] * 4]
    assert {each.run.default_seed for each in seen} == {seen[0].run.default_seed} != {0}
    assert seen[-1].timeout_ms < seen[0].timeout_ms


@pytest.mark.parametrize(
    ("failure", "error", "attempts"),
    [
        (StatusCode.UNAVAILABLE, lanewise.UnavailableError, 3),
        (StatusCode.UNAUTHENTICATED, lanewise.UnauthenticatedError, 1),
        ((StatusCode.RESOURCE_EXHAUSTED, "full"), lanewise.ResourceExhaustedError, 1),
    ],
)
def test_attempts_that_bring_nothing_new_are_limited(either, failure, error, attempts):
    with scripted_replica(*[[3, failure]] * 5) as (address, seen):
        parts = read(either, either.connect(address, max_attempts=3).run_parts("m", {}))
        assert_array_equal(next(parts).outputs["y"], SIGNAL[:, :3])
        with pytest.raises(error):
            next(parts)
    assert len(seen) == attempts
