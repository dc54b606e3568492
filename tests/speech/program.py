"""Runs `lanewise-speech` from the checkout, and reads what it makes."""

import contextlib
import http.client
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import av
import numpy as np

from harness import BIN, wait_for

MEDIUM = "en_US-ljspeech-medium"
KEY = "a-key-for-tests"
COMMAND = [sys.executable, "-m", "lanewise.speech"]
ENVIRONMENT = os.environ | {
    "PATH": f"{BIN}:{os.environ['PATH']}",
    "PYTHONPATH": str(Path(__file__).parents[2] / "client" / "python"),
}
os.environ.update(no_proxy="127.0.0.1")


def run(*arguments, **options):
    options = {"env": ENVIRONMENT, "input": b"", "timeout": 300} | options
    return subprocess.run([*COMMAND, *arguments], capture_output=True, check=False, **options)


def say(*arguments, **options):
    """Runs `lanewise-speech say`, which must succeed, and returns its standard output."""
    result = run("say", *arguments, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def refusal(*arguments, **options):
    result = run(*arguments, **options)
    [line] = result.stderr.decode().splitlines()
    assert (result.returncode, result.stdout) == (1, b""), line
    return line


def wav_samples(data):
    with wave.open(io.BytesIO(data)) as file:
        return np.frombuffer(file.readframes(len(data)), "<i2")


def decoded(data, rate=22_050):
    """Decodes an audio file's bytes, and returns its codec's name and its samples at `rate`."""
    with av.open(io.BytesIO(data)) as file:
        resampler = av.AudioResampler("s16", "mono", rate)
        frames = [x for frame in [*file.decode(), None] for x in resampler.resample(frame)]
        name = file.streams.audio[0].codec_context.codec.canonical_name
    return name, np.concatenate([frame.to_ndarray()[0] for frame in frames])


def likeness(expected, found):
    """The greatest correlation at any delay. It is 1 for the same sound."""
    a, b = expected.astype(float), found.astype(float)
    size = 1 << (a.size + b.size).bit_length()
    products = np.fft.irfft(np.fft.rfft(a, size).conj() * np.fft.rfft(b, size))
    return products.max() / np.sqrt((a @ a) * (b @ b))


class Service:
    def __init__(self, process, log):
        self.process, self.read_log = process, log.read_text
        ports = dict(re.findall(r"listening on (\w+)://127.0.0.1:(\d+)", self.read_log()))
        self.port, self.wyoming_port = int(ports["http"]), int(ports.get("tcp", 0))
        self.url = f"http://127.0.0.1:{self.port}"
        self.exit_status = 0

    @contextlib.contextmanager
    def request(self, path, body=None, headers=None):
        """Sends an HTTP request, and yields the reply unread. Leaving the block hangs up."""
        headers = {"Authorization": f"Bearer {KEY}"} | (headers or {})
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET" if body is None else "POST", path, data, headers)
            with connection.getresponse() as reply:
                yield reply

    def speak(self, text, **fields):
        body = {"input": text, "response_format": "wav"} | fields
        with self.request("/v1/audio/speech", body) as reply:
            assert reply.status == 200, reply.read()
            return reply.read()


@contextlib.contextmanager
def serving(*arguments, environment=None):
    with tempfile.NamedTemporaryFile() as file:
        log, command = Path(file.name), [*COMMAND, "serve", *arguments, "--listen=0"]
        process = subprocess.Popen(command, env=ENVIRONMENT | (environment or {}), stderr=file)
        try:
            wait_for(lambda: "listening on http" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield (service := Service(process, log))
            process.terminate()
            assert process.wait(60) == service.exit_status, log.read_text()
            assert "Traceback" not in log.read_text(), log.read_text()
        finally:
            process.kill()
            process.wait()
