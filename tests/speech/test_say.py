"""`lanewise-speech say`."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
from kokoro_onnx.tokenizer import Tokenizer
from numpy.testing import assert_array_equal

import lanewise
from echo_voices import SAMPLES, START, ids_in, pipers_ids, write_kokoro, write_style
from harness import output, serve, wait_for
from piper_voices import inputs_for
from program import (
    COMMAND,
    ENVIRONMENT,
    MEDIUM,
    decoded,
    likeness,
    refusal,
    run,
    say,
    wav_samples,
)

SENTENCES = ["Oh.", "The long train rolled through the valley.", "Hm."]
TEXT = " ".join(SENTENCES)
LONG = "The long train rolled through the valley. " * 2000


@pytest.fixture(scope="module")
def remote(medium):
    with serve(None, medium) as server:
        yield server


@pytest.fixture(scope="module")
def sentences(remote, medium):
    """Returns the model's own samples for each of SENTENCES, with seed 7 and no gain applied."""
    with lanewise.Client(remote.address) as client:
        session = client.session(MEDIUM, seed=7)
        feeds = [inputs_for(medium, each, (0.667, 1, 0.333)) for each in SENTENCES]
        return [np.round(session.run(None, x)[0].ravel() * 32767).astype("<i2") for x in feeds]


def test_a_wav_file_has_true_sizes_and_one_gain(sentences, tmp_path):
    result = run("say", MEDIUM, TEXT, "--output", path := tmp_path / "out.wav", "--seed=7")
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    expected, data = np.concatenate(sentences), path.read_bytes()
    with wave.open(str(path)) as file:
        assert file.getparams()[:4] == (1, 2, 22_050, expected.size)
    assert int.from_bytes(data[4:8], "little") == len(data) - 8
    assert_array_equal(wav_samples(data), expected)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("pause", "samples"), [(0.15, 3308), (0.25, 5512)])
def test_a_pause_is_whole_samples_on_a_remote_server(remote, sentences, pause, samples):
    data = say(MEDIUM, f"--pause={pause}", TEXT, "--seed=7", "--target", remote.address)
    silence = np.zeros(samples, "<i2")
    expected = [sentences[0], silence, sentences[1], silence, sentences[2]]
    assert_array_equal(wav_samples(data), np.concatenate(expected))


@pytest.mark.parametrize("ending", ["mp3", "opus", "flac"])
def test_the_files_name_chooses_the_format(remote, medium, sentences, tmp_path, ending):
    say(
        medium, TEXT, "-o", path := tmp_path / f"a.{ending}", "--seed=7", "--target", remote.address
    )
    (codec, found), expected = decoded(path.read_bytes()), np.concatenate(sentences)
    assert codec == ending
    assert abs(found.size - expected.size) <= 2
    assert likeness(expected, found) > 0.95


def test_a_remote_server_with_tls_and_a_token(echoes, tmp_path):
    key, certificate, token = (tmp_path / name for name in ("key", "certificate", "token"))
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    output(*command.split(), *names, "-keyout", key, "-out", certificate)
    token.write_text("a-token-that-is-long-enough \r\nanother\r\n", "utf-8-sig")
    flags = f"--tls-key={key}", f"--tls-cert={certificate}", f"--token-file={token}"
    with serve(None, echoes[1], *flags) as server:
        arguments = echoes[1], "Hallo.", "--target", server.address, "--tls-ca", certificate
        assert "Bearer TOKEN" in refusal("say", *arguments)
        found = wav_samples(say(*arguments, "--token-file", token))
    assert ids_in(found) == pipers_ids(echoes[1], "Hallo.")


def test_text_comes_from_a_file_or_standard_input_without_its_mark(echoes, tmp_path):
    text = "Zoë waits.\r\nShe is early."
    (path := tmp_path / "text").write_text(text, "utf-8-sig")
    for data in say(echoes[0], "--file", path), say(echoes[0], input=path.read_bytes()):
        assert ids_in(wav_samples(data)) == pipers_ids(echoes[0], text)


def test_any_line_ending_can_end_a_paragraph(echoes):
    text = "Chapter One\n\nIt rained."
    found = wav_samples(say(echoes[0], input=text.replace("\n", "\r").encode()))
    assert ids_in(found) == pipers_ids(echoes[0], text)


def test_speed_speaker_and_volume(echoes):
    found = wav_samples(say(echoes[0], TEXT, "--speaker=bob", "--speed=0.5", "--volume=2"))
    assert ids_in(found[::2] / 2, speaker=1) == pipers_ids(echoes[0], TEXT)


def test_a_book_with_no_full_stop_is_all_spoken(echoes):
    ids = ids_in(wav_samples(say(echoes[0], input=b"a grey heron stood in the reeds and " * 3000)))
    h = pipers_ids(echoes[0], "heron")[2]
    assert ids.count(h) == 3000
    assert ids.count(START) > 250


def test_kokoro_takes_the_style_that_is_named(tmp_path):
    model = write_kokoro(tmp_path)
    styles = [f"--style={write_style(tmp_path / name)}" for name in ("af_one.bin", "bf_two.bin")]
    say(model, "Fast water.", *styles, "--speaker=bf_two", "-o", path := tmp_path / "out.wav")
    theirs = Tokenizer()
    expected = [0, *theirs.tokenize(theirs.phonemize("Fast water.", "en-gb")), 0]
    assert ids_in(wav_samples(path.read_bytes())) == expected
    with wave.open(str(path)) as file:
        assert (file.getframerate(), file.getnframes()) == (24_000, SAMPLES * len(expected))
    assert "--style: missing" in refusal("say", model, "Hello.")


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        (["--speaker=nobody"], b"Hi.", "got 'nobody', expected one of ann, bob, <b>cy</b>, dee"),
        (["--speed=nan"], b"Hi.", "speed: got nan, expected a number from 0.25 to 4"),
        (["--output=out.txt"], b"Hi.", "got '.txt', expected one of .mp3, .opus"),
        (["--output=absent/out.wav"], b"Hi.", "cannot write 'absent/out.wav': No such file"),
        (["--file=absent.txt"], b"", "No such file or directory: 'absent.txt'"),
        (["--target=unix:absent"], b"Hi.", "unix:absent"),
        ([], "café".encode("latin-1"), "standard input: is not UTF-8 text, from byte 3 on"),
        ([], "Hi.".encode("utf-16-le"), "is not UTF-8 text"),
        ([], b"a" * 1_000_001, "has 1,000,001 characters, and the limit is 1,000,000"),
        ([], b" ... ", "has nothing to say"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_failure_is_one_line_and_leaves_the_file(echoes, tmp_path, arguments, given, message):
    (path := tmp_path / "out.wav").write_bytes(b"earlier")
    assert message in refusal("say", echoes[0], "-o", path, *arguments, input=given, cwd=tmp_path)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"earlier"}


def test_an_unknown_voice_is_refused(tmp_path):
    (lone := tmp_path / "lone.onnx").write_bytes(b"")
    offline = ENVIRONMENT | {"HF_HUB_OFFLINE": "1"}
    for voice, message in [
        ("ljspeech", "expected an .onnx file, kokoro, or a Piper voice such as en_US-ljspeech"),
        (lone, "expected Piper's lone.onnx.json or Kokoro's tokenizer.json"),
        ("en_US-nobody-low", "rhasspy/piper-voices lists the choices"),
    ]:
        assert message in refusal("say", voice, "Hi.", env=offline)


def heed_signals():
    """Restores the default for SIGINT and SIGHUP, which a child could inherit as ignored."""
    for each in signal.SIGINT, signal.SIGHUP:
        signal.signal(each, signal.SIG_DFL)


@contextlib.contextmanager
def speaking(*arguments, **options):
    command = [*COMMAND, "say", MEDIUM, LONG, *arguments]
    with subprocess.Popen(command, env=ENVIRONMENT, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminal_shows_progress_and_an_interruption_leaves_the_file(tmp_path, stop):
    (path := tmp_path / "out.wav").write_bytes(b"earlier")
    screen, terminal = pty.openpty()
    subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=terminal, check=True)
    with speaking("-o", path, stderr=terminal, preexec_fn=heed_signals) as process:
        os.close(terminal)
        wait_for(lambda: b"%|" in os.read(screen, 4096))
        process.send_signal(stop)
        assert process.wait() == 130
    os.close(screen)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"earlier"}


def test_a_failure_part_way_is_one_line_and_leaves_the_file(medium, tmp_path):
    (path := tmp_path / "out.flac").write_bytes(b"earlier")
    with (
        serve(None, medium) as server,
        speaking("-o", path, "--target", server.address, stderr=subprocess.PIPE) as process,
    ):
        wait_for(lambda: any(each.stat().st_size > 1000 for each in tmp_path.iterdir()))
        server.kill()
        [line] = process.stderr.read().decode().splitlines()
        assert (process.wait(), server.address in line) == (1, True)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"earlier"}
    assert "No space left" in refusal("say", MEDIUM, TEXT, "-o", "/dev/full", "--format=mp3")


def test_audio_streams_to_a_pipe_and_stops_quietly_when_that_closes():
    with speaking(stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(20_000).startswith(b"RIFF")
        assert process.poll() is None
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize(("mode", "earlier"), [("ab", b""), ("ab", b"x" * 99), ("wb", b"x" * 99)])
def test_standard_output_may_be_the_end_of_a_file(echoes, tmp_path, mode, earlier):
    with (path := tmp_path / "out").open(mode, buffering=0) as file:
        file.write(earlier)
        command = [*COMMAND, "say", echoes[0], TEXT]
        subprocess.run(command, env=ENVIRONMENT, stdout=file, check=True)
    assert path.read_bytes() == earlier + say(echoes[0], TEXT)


def test_ctrl_c_ends_the_wait_for_text(echoes):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": heed_signals}
    command = [*COMMAND, "say", echoes[0], "--output", os.devnull, "--format=wav"]
    with subprocess.Popen(command, env=ENVIRONMENT, **pipes) as process:
        # This is more than a pipe holds, so the program is reading by the time that this returns.
        process.stdin.write(b" " * 200_000)
        process.stdin.flush()
        state = Path(f"/proc/{process.pid}/status")
        wait_for(lambda: "(sleeping)" in state.read_text())
        process.send_signal(signal.SIGINT)
        wait_for(lambda: process.poll() is not None)
        assert (process.returncode, process.stderr.read()) == (130, b"")


def test_a_player_that_has_stalled_holds_up_no_exit():
    player, pipe = os.pipe()
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
    with speaking(stdout=pipe, stderr=subprocess.PIPE) as process:
        wait_for(lambda: not select.select([], [pipe], [], 0)[1])
        process.terminate()
        wait_for(lambda: process.poll() is not None)
        assert (process.returncode, process.stderr.read()) == (130, b"")
    os.close(player)
    os.close(pipe)
