"""What a server may answer to each call, while its models change."""

import collections
import contextlib
import dataclasses
import threading
from typing import NamedTuple

import numpy as np

from codecs_made import CODEBOOK_SIZE, CODEBOOKS
from every_op import every_op
from graphs import sentence
from harness import serve
from routes import Answer, Call, ask
from rpcs import Connection
from samples import all_ops, save_samples

VERSIONS = (0, 1)
# Small calls are batched. Large ones are split between threads, and can be cancelled midway.
SIZES = {"small": 1, "large": 24}
# For each op, the inputs and parameters of a call whose audio is long enough to come in several
# parts.
LONG = {
    "graph": (sentence(80, noise=0.3, length_scale=70), {"seed": 3}),
    "codec": (
        {"codes": np.random.default_rng(0).integers(CODEBOOK_SIZE, size=(1, CODEBOOKS, 270))},
        {},
    ),
}


class Question(NamedTuple):
    call: Call
    # The right outcome for each version of the model: an Answer, or the name of a status.
    outcomes: dict


def samples_of(version):
    return [
        sample if sample.built_in else dataclasses.replace(sample, name=f"{label}-{sample.name}")
        for label, size in SIZES.items()
        for sample in every_op(version, size)
    ]


def learn(manifest, samples):
    """Returns the samples' calls with their answers, from a server that does nothing else.

    All but the long ones are checked against NumPy.
    """
    with serve(manifest, "--threads=1") as server, Connection(server.address) as connection:
        assert {sample.op for sample in samples} == all_ops(connection)
        pairs = [pair for each in samples for pair in each.answers(connection.channel).values()]
        long = [Call(each.op, each.name, *LONG[each.op]) for each in samples if each.op in LONG]
        return pairs + [(call, ask(connection.channel, call)) for call in long]


class Lessons:
    """Each model's versions, saved under `folder`, and each version's calls with their answers."""

    def __init__(self, folder):
        self.folder, self.models, self.learnt = folder, collections.defaultdict(dict), []
        for version in VERSIONS:
            samples, files = samples_of(version), folder / str(version)
            files.mkdir()
            self.learnt.append(learn(save_samples(files, samples), samples))
            for sample in samples:
                if not sample.built_in:
                    self.models[sample.name][version] = sample


def is_long(question):
    return question.call.inputs is LONG[question.call.op][0]


def uploaded(name):
    return f"uploaded-{name}"


class Oracle:
    """Tracks which version of each model the server has, and judges outcomes against that.

    Each model has two versions, with different weights, and an absent model has the version None.

    One thread at a time may change the models, and any thread may judge.
    """

    def __init__(self, lessons):
        self.models, cases = lessons.models, zip(*lessons.learnt, strict=True)
        self.questions = [question for pairs in cases for question in self._about(pairs)]
        self.by_op, self.by_model = collections.defaultdict(list), collections.defaultdict(list)
        for question in self.questions:
            self.by_op[question.call.op].append(question)
            self.by_model[question.call.model].append(question)
        # Each state maps every model to its version. A call that begins now can meet only the
        # states from index `settled` on.
        self.states = [dict.fromkeys(self.models, 0) | dict.fromkeys(map(uploaded, self.models))]
        self.settled = 0
        self.counts, self._lock = collections.Counter(), threading.Lock()

    def _about(self, pairs):
        """Yields the questions about one case, from its call and answer in each model version."""
        call, answers = pairs[0][0], {version: pairs[version][1] for version in VERSIONS}
        if call.model not in self.models:
            yield Question(call, answers)
            return
        assert len({answer.fingerprint for answer in answers.values()}) == len(VERSIONS)
        assert len({answer.outputs for answer in answers.values()}) == len(VERSIONS)
        absent = {None: "NOT_FOUND"}
        for model in [call.model, uploaded(call.model)]:
            for version, (own, answer) in enumerate(pairs):
                refused = dict.fromkeys(VERSIONS, "FAILED_PRECONDITION")
                pinned = own.but(model=model, fingerprint=answer.fingerprint)
                yield Question(pinned, absent | refused | {version: answer})
                # A state is good only for the weights that made it.
                others = dict.fromkeys(VERSIONS, "INVALID_ARGUMENT")
                others = others if "state" in own.inputs else answers
                yield Question(own.but(model=model), absent | others | {version: answer})

    @contextlib.contextmanager
    def changing(self, versions):
        """Until the block ends, calls may meet the old models or the new."""
        self.states.append(self.states[-1] | versions)
        yield
        self.settled += 1

    def has_answer(self, question):
        """Whether the call succeeds with the models as they are now."""
        return isinstance(question.outcomes[self.states[-1].get(question.call.model, 0)], Answer)

    def allowed(self, question, since):
        """Returns the right outcomes for a call. `since` is what `settled` was before it began."""
        versions = {state.get(question.call.model, 0) for state in self.states[since:]}
        return [question.outcomes[version] for version in versions]

    def judge(self, question, outcome, since, route, also=()):
        """Asserts that `outcome` is right, or is one of the statuses in `also`, and counts it."""
        call, allowed = question.call, self.allowed(question, since)
        assert outcome in allowed or outcome in also, (
            f"{call.model} {call.parameters} by {route}: got {brief(outcome)}, "
            f"expected {' or '.join(map(brief, [*allowed, *also]))}"
        )
        if isinstance(outcome, Answer):
            self.count("right", call.op, route)
        else:
            self.count("status", outcome)

    def count(self, *key):
        with self._lock:
            self.counts[key] += 1


def brief(outcome):
    if not isinstance(outcome, Answer):
        return outcome
    return f"outputs {hash(outcome.outputs) % 2**32:08x} of weights {outcome.fingerprint or 'none'}"
