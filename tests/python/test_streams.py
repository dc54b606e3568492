"""What only streams do: many calls in flight, and reopening."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import lanewise
from harness import METRICS, gaussian, serve, wait_for
from models import X, calls_served, crash, paused, stop


def assert_answers(futures):
    for number, future in enumerate(futures):
        assert_array_equal(future.result().y, X + number)


def test_threads_share_a_stream_and_closing_waits(client):
    threads = threading.active_count()
    with client.stream() as stream, ThreadPoolExecutor(4) as pool:
        bad = stream.dense("absent", X)
        futures = list(pool.map(lambda number: stream.dense("same", X + number), range(500)))
    assert all(future.done() for future in futures)
    assert_answers(futures)
    assert isinstance(bad.exception(), lanewise.NotFoundError)
    with pytest.raises(lanewise.CancelledError, match="the stream is closed"):
        stream.dense("same", X)
    wait_for(lambda: threading.active_count() <= threads)


def test_a_long_backlog_waits_in_the_client(manifest):
    with serve(manifest, METRICS) as server, lanewise.Client(server.address) as client:
        with client.stream() as stream:
            stream.dense("same", X).result()
            with paused(server):
                futures = [stream.dense("same", X + number) for number in range(64)]
                late = stream.dense("same", X, timeout=0.05)
                assert isinstance(late.exception(), lanewise.DeadlineExceededError)
        assert_answers(futures)
        assert server.metric("calls_total") == 65


def test_dropped_streams_answer_their_calls_and_then_close(manifest):
    with serve(manifest, METRICS) as server, lanewise.Client(server.address) as client:
        threads = threading.active_count()
        with paused(server):
            futures = [client.stream().dense("same", X + number) for number in range(50)]
            gc.collect()
        assert_answers(futures)
        in_a_cycle = client.stream()
        in_a_cycle.itself = in_a_cycle
        in_a_cycle.dense("same", X, timeout=600).result()
        wait_for(lambda: server.metric("streams") == 1)
        del in_a_cycle
        wait_for(lambda: gc.collect() >= 0 and threading.active_count() <= threads)
        wait_for(lambda: server.metric("streams") == 0)


def test_each_call_has_its_own_deadline_and_its_own_copy(client, server):
    with client.stream() as stream:
        with paused(server):
            x = X.copy()
            patient = stream.dense("same", x)
            x[:] = 0
            for hasty in [stream.dense("same", X, timeout=limit) for limit in (0.1, 0.01, 0.05)]:
                assert isinstance(hasty.exception(), lanewise.DeadlineExceededError)
            assert not patient.done()
        assert_answers([patient])


def test_closing_need_not_wait_for_a_stalled_server(client, server):
    with paused(server):
        stream = client.stream()
        future = stream.dense("same", X)
        stream.close(wait=False)
    assert isinstance(future.exception(), lanewise.CancelledError)


@pytest.mark.parametrize("end", [stop, crash])
def test_calls_move_to_another_replica(manifest, end):
    with (
        serve(manifest, METRICS) as first,
        serve(manifest, METRICS) as second,
        lanewise.Client([first.address, second.address]) as client,
        client.stream() as stream,
    ):
        stream.dense("same", X).result()
        used, spare = (first, second) if calls_served(first) else (second, first)
        with paused(used):
            futures = [stream.dense("same", X + number) for number in range(300)]
            (crash if end is crash else lambda server: server.process.terminate())(used)
        end(used)
        futures += [stream.dense("same", X + number) for number in range(300, 310)]
        assert_answers(futures)
        assert calls_served(spare) >= (310 if end is crash else 10)


def test_a_stream_outlives_its_only_server(manifest, tmp_path):
    address = f"unix:{tmp_path}/s"
    with lanewise.Client(address, max_attempts=2) as client, client.stream() as stream:
        for _ in range(2):
            assert isinstance(stream.dense("same", X).exception(), lanewise.UnavailableError)
            with serve(manifest, "--listen", address):
                wait_for(lambda: stream.dense("same", X).exception() is None)


def test_a_chunk_must_wait_for_the_one_before(client, server):
    x = gaussian(40, 1, 4, 9)
    with client.stream() as stream, paused(server):
        convolution = lanewise.Convolution(stream, "dw")
        convolution.push(x)
        with pytest.raises(lanewise.FailedPreconditionError, match="no answer yet"):
            convolution.push(x)
        stream.close(wait=False)


@pytest.mark.parametrize("streamed", [False, True])
def test_tasks_run_together_and_may_be_cancelled(server, streamed):
    async def main(client):
        async with client.stream() as stream:
            caller = stream if streamed else client
            convolution = lanewise.Convolution(caller, "dw")
            with paused(server):
                dropped = asyncio.ensure_future(convolution.push(gaussian(41, 1, 4, 9)))
                with pytest.raises(lanewise.FailedPreconditionError):
                    convolution.reset()
                await asyncio.sleep(0.01)
                dropped.cancel()
            tasks = [asyncio.ensure_future(caller.dense("same", X + n)) for n in range(100)]
            await asyncio.wait(tasks)
        assert_answers(tasks)
        assert (dropped.cancelled(), convolution.state) == (True, b"")

    client = lanewise.AsyncClient(server.address)
    for _ in range(2):
        asyncio.run(main(client))
    asyncio.run(client.close())


def test_closing_an_async_client_fails_its_calls(server):
    async def main():
        async with lanewise.AsyncClient(server.address) as client:
            task = asyncio.create_task(client.dense("same", X))
            await asyncio.sleep(0.01)
        await task

    with paused(server), pytest.raises(lanewise.CancelledError, match="the client is closed"):
        asyncio.run(main())
