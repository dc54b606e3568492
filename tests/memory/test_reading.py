"""A load reads its file once, though the fingerprint hashes the tensors in another order."""

import copy
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from codecs_made import Mimi, Qwen
from harness import NATIVE_SERVER, serve, wait_for, write_manifest
from predictors import CODES, INNER, VOCAB, Predictor

# With axes this long, a loader that took its tensors out of order would skip more of the file than
# the fingerprint can hold.
LONG = 20000


def codec(family):
    made = family()
    made.config = copy.deepcopy(made.config)
    made.config.get("decoder_config", made.config)["intermediate_size"] = 3 * LONG
    return made, {18: 3 * LONG}, "codec"


def predictor(family):
    made = Predictor(family)
    made.settings |= {"intermediate_size": LONG // 2, "vocab_size": LONG}
    return made, {INNER: LONG // 2, VOCAB: LONG, CODES * VOCAB: CODES * LONG}, "predictor"


def bytes_read(server):
    return int(Path(f"/proc/{server.process.pid}/io").read_text().split()[1])


@pytest.mark.parametrize(
    ("make", "family"), [(codec, Mimi), (codec, Qwen), (predictor, "qwen"), (predictor, "csm")]
)
def test_codecs_and_predictors_are_read_once(tmp_path, make, family):
    made, longer, op = make(family)
    file = made.save(tmp_path) / "model.safetensors"
    shapes = {name: [longer.get(n, n) for n in each.shape] for name, each in made.tensors.items()}
    save_file({name: np.zeros(shape) for name, shape in shapes.items()}, file)
    manifest = write_manifest(tmp_path, {"name": "m", "file": file.name, op: {}})
    with serve(manifest, command=NATIVE_SERVER) as server:
        before = bytes_read(server)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reloaded the manifest" in server.read_log())
        size = file.stat().st_size
        assert size > 20e6
        assert bytes_read(server) - before == pytest.approx(size, rel=0.01)
