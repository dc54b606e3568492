"""Callers who take audio a piece at a time: in parts, or by feeding a codec live.

Joined, the pieces must be the bits of the whole call. For a caller who hangs up, they must be the
bits that the whole starts with.
"""

import collections
import queue
import time

import numpy as np

from codecs_made import CODEBOOK_SIZE
from oracle import Question, is_long
from routes import OPEN_INFERENCE, RUN, Answer
from rpcs import Connection

ROUTES = [RUN, OPEN_INFERENCE]
# With so small an HTTP/2 window, the server cannot send far ahead of what has been read.
SLOW_READER = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
CHUNK_FRAMES = [0, 1, 1, 1, 2, 5, 20, 60]


class Conversation(Connection):
    """A stream that stays open, on a connection of its own. Leaving the block hangs up."""

    def __init__(self, address, route, options=()):
        super().__init__(address, options=options)
        self.route, self.requests, self.sent, self.answered = route, queue.Queue(), 0, 0
        stream = self.channel.stream_stream(route.stream)
        self.replies = stream(iter(self.requests.get, None), timeout=300)

    def __exit__(self, *_):
        self.channel.close()
        self.requests.put(None)

    def send(self, call):
        """Sends a call without waiting for its reply, and returns the request's number."""
        self.requests.put(self.route.stream_request(call, self.sent).SerializeToString())
        self.sent += 1
        return self.sent - 1

    def receive(self):
        """Gives a request's number, a reply's outcome, and whether that reply is its last."""
        reply = self.route.parse_streamed(next(self.replies))
        number, outcome = self.route.stream_outcome(reply, self.answered)
        if not isinstance(outcome, Answer):
            is_last = True
        elif self.route is OPEN_INFERENCE:
            is_last = reply.infer_response.parameters["triton_final_response"].bool_param
        else:
            is_last = not reply.run.more
        self.answered += is_last
        return number, outcome, is_last


def audio_of(answer):
    """The name and the values of the one output that a voice or a codec has."""
    [(name, audio)] = answer.arrays().items()
    return name, audio


def joined(outcomes):
    """Joins the pieces' outcomes into one. Only the first may be an error, and then it is alone."""
    first, *later = outcomes
    if not isinstance(first, Answer):
        assert not later, f"replies came after {first}"
        return first
    for each in later:
        assert isinstance(each, Answer), f"{each} came after some audio"
        assert each.fingerprint == first.fingerprint, "the weights changed between two pieces"
    audio = np.concatenate([audio_of(each)[1] for each in outcomes], -1)
    return Answer.of(first.fingerprint, {audio_of(first)[0]: audio})


def judge_the_start(oracle, question, pieces, since):
    """Checks that the pieces heard before a hang-up are the start of a right answer."""
    heard = joined(pieces)
    samples = audio_of(heard)[1].shape[-1]

    def start_of(outcome):
        if not isinstance(outcome, Answer):
            return outcome
        name, audio = audio_of(outcome)
        return Answer.of(outcome.fingerprint, {name: audio[..., :samples]})

    starts = {version: start_of(outcome) for version, outcome in question.outcomes.items()}
    oracle.judge(Question(question.call, starts), heard, since, "a caller who hung up")


def some_question(oracle, random, op):
    """Draws a question to `op`, preferring one that succeeds and is long enough to have parts."""
    offered = random.choices(oracle.by_op[op], k=4)
    return max(offered, key=lambda each: (oracle.has_answer(each), is_long(each)))


def read_parts(soak, random):
    """Reads several calls in parts on one stream. It may read slowly, and may hang up."""
    oracle, route = soak.oracle, random.choice(ROUTES)
    since, slow = oracle.settled, random.random() < 0.5
    ops = random.choices(["graph", "codec"], k=random.randint(1, 4))
    waiting, pieces = {}, collections.defaultdict(list)
    with Conversation(soak.server.address, route, SLOW_READER if slow else ()) as stream:
        for question in [some_question(oracle, random, op) for op in ops]:
            call = question.call.but(parameters=question.call.parameters | {"parts": True})
            waiting[stream.send(call)] = question
        while waiting:
            number, outcome, is_last = stream.receive()
            assert number in waiting, f"a reply to request {number} came after its last"
            pieces[number].append(outcome)
            if is_last:
                outcomes = pieces.pop(number)
                way = f"{route.name} {'parts' if len(outcomes) > 1 else 'stream'}"
                oracle.judge(waiting.pop(number), joined(outcomes), since, way)
            elif random.random() < 0.1:
                for unfinished, outcomes in pieces.items():
                    judge_the_start(oracle, waiting[unfinished], outcomes, since)
                oracle.count("event", "hang-ups between parts")
                return
            elif slow:
                time.sleep(random.uniform(0, 0.02))


class Sequence:
    """A question to a codec, asked a chunk at a time."""

    def __init__(self, question, number):
        self.question, self.number = question, number
        self.codes, self.position, self.pieces = question.call.inputs["codes"], 0, []

    def chunk(self, codes, *, end=False):
        place = {"sequence_id": self.number, "sequence_start": not self.pieces, "sequence_end": end}
        return self.question.call.but(inputs={"codes": codes}, parameters=place)

    def next_chunk(self, frames):
        start, self.position = self.position, self.position + frames
        return self.chunk(self.codes[..., start : self.position], end=self.is_sent())

    def bad_chunk(self):
        """Returns a chunk of bad codes, which must be refused and leave the sequence as it was."""
        return self.chunk(np.full_like(self.codes[..., :2], CODEBOOK_SIZE), end=True)

    def is_sent(self):
        return self.position >= self.codes.shape[-1]

    def is_over(self):
        return self.is_sent() or not isinstance(self.pieces[-1], Answer)


def feed_each(oracle, stream, sequences, random):
    """Sends every sequence its next chunk, at times behind a bad one, and takes the replies."""
    good, bad = {}, set()
    for sequence in sequences:
        if sequence.pieces and random.random() < 0.05:
            bad.add(stream.send(sequence.bad_chunk()))
        good[stream.send(sequence.next_chunk(random.choice(CHUNK_FRAMES)))] = sequence
    for _ in range(len(good) + len(bad)):
        number, outcome, _ = stream.receive()
        if number in bad:
            assert outcome == "INVALID_ARGUMENT", f"a chunk of bad codes got {outcome!s:.40}"
            oracle.count("event", "bad chunks")
        else:
            good.pop(number).pieces.append(outcome)


def feed_sequences(soak, random):
    """Feeds several sequences on one stream, for long enough that their models may change."""
    oracle, route = soak.oracle, random.choice(ROUTES)
    since, numbers = oracle.settled, range(1, random.randint(2, 6))
    sequences = [Sequence(some_question(oracle, random, "codec"), number) for number in numbers]
    with Conversation(soak.server.address, route) as stream:
        while sequences:
            now = oracle.settled
            feed_each(oracle, stream, sequences, random)
            for sequence in [each for each in sequences if each.is_over()]:
                sequences.remove(sequence)
                outcome = joined(sequence.pieces)
                oracle.judge(sequence.question, outcome, since, f"{route.name} sequence")
                if outcome not in oracle.allowed(sequence.question, now):
                    oracle.count("event", "sequences that outlived their weights")
            if sequences and random.random() < 0.02:
                for sequence in sequences:
                    judge_the_start(oracle, sequence.question, sequence.pieces, since)
                oracle.count("event", "hang-ups with sequences open")
                return
            time.sleep(random.uniform(0, 0.01))


def unfinished_calls(oracle, random):
    """Calls in parts and the starts of sequences, for a client that will be killed."""
    calls = []
    for number in range(1, 4):
        call = some_question(oracle, random, "graph").call
        calls.append(call.but(parameters=call.parameters | {"parts": True}))
        calls.append(Sequence(some_question(oracle, random, "codec"), number).next_chunk(2))
    return calls
