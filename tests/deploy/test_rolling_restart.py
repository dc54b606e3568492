"""Three replicas of a voice are restarted in turn, and its listeners lose no audio."""

import contextlib
import functools
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise
from command_line import background_load
from fleet import Fleet
from graphs import sentence
from haproxy import REPLICA_FLAGS, proxy
from harness import wait_for, write_manifest
from open_stream import assert_same_bits
from voice_files import write_voice

# With so small an HTTP/2 window, a replica cannot send far ahead of what has been read.
SLOW_READER = {"grpc.http2.bdp_probe": 0, "grpc.http2.lookahead_bytes": 1024}


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voice")
    write_voice(folder / "voice.onnx")
    return write_manifest(folder, {"name": "voice", "file": "voice.onnx", "graph": {}})


@pytest.fixture
def stack():
    with contextlib.ExitStack() as opened:
        yield opened


def three_replicas(voice, flags, stack):
    fleet = Fleet(voice, flags, stack)
    for number in range(3):
        fleet.start(number)
    return fleet


def await_idle(replicas):
    wait_for(lambda: not any(each.metric("calls_in_flight") for each in replicas))


class Listener:
    """Hears the first part of a sentence, and then waits in the middle of it."""

    def __init__(self, client, ids, length_scale):
        # The call has noise and no seed, so the client must send the seed that it chose to any
        # replica that takes over.
        self.inputs = sentence(ids, noise=0.3, length_scale=length_scale)
        self.client, self.parts = client, client.run_parts("voice", self.inputs)
        self.heard = [next(self.parts)]

    def hear_the_rest(self):
        self.heard += self.parts

    def check(self):
        audio = np.concatenate([part.outputs["output"] for part in self.heard], -1)
        whole = self.client.run("voice", self.inputs, {"seed": self.heard[0].seed})
        assert_same_bits(audio, whole.outputs["output"])


def sentences_finished(replica):
    """Counts a replica's finished sentences. The metric is absent until the model's first call."""
    if 'calls_total{model="voice",status="OK"}' not in replica.scrape():
        return 0
    return replica.metric("calls_total", model="voice", status="OK")


@pytest.mark.parametrize(
    ("balancer", "fate"), [("caller", "drained"), ("caller", "cut off"), ("proxy", "cut off")]
)
def test_listeners_get_the_bits_of_the_whole(voice, stack, balancer, fate):
    """A stopping replica's sentences either end within its drain time, or go on at another."""
    flags = [f"--drain-time={60 if fate == 'drained' else 0}"]
    fleet = three_replicas(voice, flags + (REPLICA_FLAGS if balancer == "proxy" else []), stack)
    target = fleet.addresses[:3]
    if balancer == "proxy":
        front = stack.enter_context(proxy(*target))
        target = front.address
    client = stack.enter_context(lanewise.Client(target, channel_options=SLOW_READER))
    threads = stack.enter_context(ThreadPoolExecutor(8))
    # A sentence must be too long for the buffers on its way, which in the proxy take over 1 MB.
    length_scale, lengths = 2500 if balancer == "proxy" else 500, itertools.count(50)

    for number in range(3):
        stopping = fleet.replicas[number]
        others = [each for each in fleet.replicas.values() if each is not stopping]
        # Every replica gets a sentence, also the one that has just come back.
        listeners = []
        while not all(each.metric("calls_in_flight") for each in fleet.replicas.values()):
            assert len(listeners) < 100, "a replica gets no sentence"
            listeners.append(Listener(client, next(lengths), length_scale))
        at_risk, before = stopping.metric("calls_in_flight"), sum(map(sentences_finished, others))
        assert at_risk > 0

        stopping.process.terminate()
        if fate == "drained":
            wait_for(lambda replica=stopping: replica.metric("ready") == 0)
            assert stopping.metric("calls_in_flight") == at_risk
        else:
            stopping.process.wait(60)
        list(threads.map(Listener.hear_the_rest, listeners))
        assert stopping.process.wait(60) == 0

        await_idle(others)
        # The others finished their own sentences, and every one that was cut off.
        elsewhere = sum(map(sentences_finished, others)) - before
        assert elsewhere == len(listeners) - (at_risk if fate == "drained" else 0)
        fleet.start(number)
        list(threads.map(Listener.check, listeners))
        await_idle(fleet.replicas.values())
        if balancer == "proxy":
            wait_for(lambda line=f"lanewise/r{number} is UP": line in front.read_log())
    for replica in fleet.replicas.values():
        replica.kill()  # This saves waiting for each one's drain delay.


def test_a_loads_listeners_lose_nothing(voice, stack):
    fleet = three_replicas(voice, ["--drain-time=0"], stack)

    def has_spoken(replica):
        return sentences_finished(replica) > 3

    target = ",".join(fleet.addresses[:3])
    with background_load(f"voice --streams 6 --verify --target {target}", env={}) as load:
        for number in range(3):
            stopping = fleet.replicas[number]
            wait_for(functools.partial(has_spoken, stopping))
            # Pausing the replica lets sentences pile up at it, so that it stops with some
            # unfinished.
            stopping.pause()
            time.sleep(0.5)
            stopping.process.terminate()
            stopping.resume()
            assert stopping.process.wait(60) == 0
            fleet.start(number)
            wait_for(functools.partial(has_spoken, fleet.replicas[number]))
    assert (load.report["errors"], load.report["wrong"]) == (0, 0), load.summary
    # Some sentences did wait at a replica that then stopped.
    assert load.report["listeners"]["first_audio_ms"]["max"] > 250
