"""Runs a short soak, and checks that the soak notices the faults that it is meant to."""

import signal
from random import Random

import numpy as np
import pytest

import listeners
import usage
from oracle import LONG, Lessons
from routes import Answer
from soak import soaking


@pytest.fixture(scope="module")
def lessons(tmp_path_factory):
    return Lessons(tmp_path_factory.mktemp("models"))


@pytest.fixture
def soak(lessons):
    with soaking(lessons, cores=2) as prepared:
        yield prepared


def test_a_short_soak_passes(soak):
    soak.run(seconds=2, seed=0)
    assert soak.failures == [], soak.summary()
    assert soak.untried() == []
    assert soak.oracle.counts["event", "killed clients"]


def test_a_wrong_bit_fails_it(soak):
    for question in soak.oracle.by_op["matmul"]:
        answer = question.outcomes[0]
        y = answer.arrays()["y"].copy()
        y.view(np.uint32)[-1, -1] ^= 1
        question.outcomes[0] = answer.of(answer.fingerprint, {"y": y})
    soak.run(seconds=2, seed=0)
    assert "AssertionError: lanewise.matmul" in soak.failures[0]


@pytest.mark.parametrize(
    ("activity", "sample", "way"),
    [
        (listeners.read_parts, -1, "parts"),
        (listeners.read_parts, 0, "a caller who hung up"),
        (listeners.feed_sequences, -1, "sequence"),
        (listeners.feed_sequences, 0, "a caller who hung up"),
    ],
)
def test_a_wrong_bit_in_a_piece_is_noticed(soak, activity, sample, way):
    for question in [question for op in LONG for question in soak.oracle.by_op[op]]:
        if isinstance(answer := question.outcomes[0], Answer):
            name, audio = listeners.audio_of(answer)
            audio = audio.copy()
            audio.view(np.uint32)[..., sample] ^= 1
            question.outcomes[0] = answer.of(answer.fingerprint, {name: audio})

    def is_noticed(seed):
        try:
            activity(soak, Random(seed))
        except AssertionError as error:
            return f"{way}: got outputs" in str(error)
        return False

    assert any(map(is_noticed, range(200)))


def test_a_dead_server_fails_it(soak):
    soak.server.kill()
    soak.run(seconds=2, seed=0)
    assert soak.failures[0].startswith(f"the server ended with status {-signal.SIGKILL}")


def test_old_weights_are_right_only_for_calls_that_began_before_a_change_ended(soak):
    oracle = soak.oracle
    question = next(each for each in oracle.by_model["small-heads"] if not each.call.fingerprint)
    old, new = question.outcomes[0], question.outcomes[1]
    with oracle.changing({"small-heads": 1}):
        began = oracle.settled
    oracle.judge(question, old, began, "run")
    oracle.judge(question, new, began, "run")
    mixed = old._replace(fingerprint=new.fingerprint)
    for outcome, since in [(old, oracle.settled), (mixed, began), ("NOT_FOUND", began)]:
        with pytest.raises(AssertionError, match="small-heads"):
            oracle.judge(question, outcome, since, "run")


@pytest.mark.parametrize(("column", "name"), list(enumerate(usage.ALLOWED)))
def test_a_slow_rise_is_a_leak_but_warming_up_and_spikes_are_not(column, name):
    readings = np.full((1800, 3), 50.0)
    readings[:200] = 10
    readings[::7] += 100
    assert usage.leaks(readings) == []
    readings[:, column] += np.linspace(0, 20, 1800)
    assert [leak.split()[0] for leak in usage.leaks(readings)] == [name]
