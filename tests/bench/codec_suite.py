"""The `codec` suite: Mimi and Qwen3-TTS's codec on a server, whole and a frame at a time."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from codec_files import FRAME_RATE, Codec, mimi, qwen, whole_export, work_of
from mimi_peers import LIVE_PEERS, frames_of
from mimi_step import Decoder
from native import Bench, Tensor
from servers import CODEC, serve_checkpoint
from timing import Case, Cases, Contender, Row, same_cores
from voice_peers import PEERS
from voice_suite import comparisons, decibels, lanewise

__all__ = ["cases", "comparisons"]

LEAST_DECIBELS = 70
# Peers get a looser bound. Kyutai's own code caches one row too few for the first of a frame's two
# rows, so once the attention window is full its audio is only close to a whole decode's.
LEAST_PEER_DECIBELS = 40
# Mimi's attention window is full after 125 frames.
FRAMES_TO_FILL = 130


def connect(stack: contextlib.ExitStack, bench: Bench, codec: Codec) -> lanewise.Client:
    """Starts a server for the codec and returns a client of it. Both end when `stack` closes."""
    stack.enter_context(same_cores(bench))
    server = stack.enter_context(serve_checkpoint(bench, codec.folder))
    return stack.enter_context(lanewise.Client(server.address))


def whole_case(
    load: Callable[[], Codec], frames: int, stack: contextlib.ExitStack, bench: Bench
) -> Case:
    codec = load()
    client, codes = connect(stack, bench, codec), codec.random_codes(frames)
    path, expected = whole_export(codec, codes), codec.decode(codes)
    peers: dict[str, Contender] = {"PyTorch": lambda _: codec.decode(codes)}
    for name, make in PEERS.items():
        peers[name] = partial(lambda run, _: run({"codes": codes}), make(path, bench.threads))

    def ours(_: int) -> Tensor:
        return client.run(CODEC, {"codes": codes}).outputs["y"]

    def check(_: int, result: Tensor) -> None:
        assert np.array_equal(result, expected) or decibels(expected, result) >= LEAST_DECIBELS

    notes = {"seconds": frames / FRAME_RATE, "dB": round(decibels(expected, ours(0)))}
    work = work_of(codec, frames)
    return Case(ours, peers, check, work, notes=notes.copy, turn_calls=1, times_every_library=True)


def live_case(stack: contextlib.ExitStack, bench: Bench) -> Case:
    codec = mimi()
    sequence = stack.enter_context(connect(stack, bench, codec).sequence(CODEC))
    codes = codec.random_codes(FRAMES_TO_FILL)
    frames, expected = frames_of(codes), codec.decode(codes)

    def with_a_full_window(decode: Decoder, least: float) -> tuple[Contender, float]:
        """Fills the decoder's attention window, and checks its audio so far.

        Returns a contender that decodes one more frame on each call, and that audio's agreement
        with the reference in dB.
        """
        agreement = decibels(expected, np.concatenate([decode(x).copy() for x in frames], 2))
        assert agreement >= least, agreement
        further = itertools.cycle(frames)
        return lambda _: decode(next(further)), agreement

    def check(_: int, result: Tensor) -> None:
        assert result.size * FRAMES_TO_FILL == expected.size

    peers = {
        name: with_a_full_window(start(codec, bench.threads, 1), LEAST_PEER_DECIBELS)[0]
        for name, start in LIVE_PEERS.items()
    }

    # The server ends a sequence that is idle for long, so ours starts after the peers are ready.
    ours, agreement = with_a_full_window(sequence.push, LEAST_DECIBELS)
    notes: Row = {"dB": round(agreement)}
    return Case(ours, peers, check, work_of(codec, 1), notes=notes.copy, times_every_library=True)


def cases(bench: Bench) -> Cases:
    builders: dict[str, Callable[[contextlib.ExitStack, Bench], Case]] = {
        "Mimi, 6 s whole": partial(whole_case, mimi, 75),
        "Mimi, a live frame": live_case,
        # This clip is shorter, because each peer takes seconds to decode one second of it.
        "Qwen3-TTS codec, 3.2 s whole": partial(whole_case, qwen, 40),
    }
    for name, build in builders.items():
        with contextlib.ExitStack() as stack:
            yield name, partial(build, stack, bench)
