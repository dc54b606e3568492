"""`lanewise-compare`, beside the real ONNX Runtime."""

import os
import re
import sys

import numpy as np
import onnx
import pytest

from graphs import FLOAT, Graph, styled_sentence, styled_voice
from harness import NATIVE_SERVER, gaussian, run


def compare(folder, model, *arguments):
    onnx.save(model, folder / "m.onnx")
    command = [sys.executable, "-m", "lanewise.compare", "m.onnx", *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = run(*command, "--server", *NATIVE_SERVER, cwd=folder, env=environment)
    return result.returncode, result.stdout + result.stderr


def test_it_prints_the_agreement_and_both_times(tmp_path):
    feed = styled_sentence()
    np.save(tmp_path / "ids.npy", feed.pop("ids"))
    np.savez(tmp_path / "rest.npz", **feed)
    status, printed = compare(tmp_path, styled_voice(), "ids=ids.npy", "rest.npz", "--threads=2")
    assert status == 0, printed
    assert float(re.search(r"y \[1, 1, 95\] agrees to (\S+) dB", printed)[1]) > 90
    assert re.search(r"Lanewise takes \S+ ms and ONNX Runtime \S+ ms", printed)


def test_it_finds_the_first_node_that_differs_and_matters(tmp_path):
    g = Graph()
    x = g.input("x", FLOAT, 50)
    x = g.Add(x, g.Mul(g.RandomNormalLike(x), 0.0))
    for step in range(300):
        x = g.Add(x, g.RandomUniformLike(x)) if step in (177, 250) else g.Neg(x)
    culprit = next(node for node in g.nodes if node.op_type == "RandomUniformLike")
    culprit.name = "the noise"
    np.save(tmp_path / "x.npy", gaussian(0, 50))
    status, printed = compare(tmp_path, g.model(y=x), "x=x.npy")
    assert status == 1, printed
    assert "The model is random or chaotic" in printed
    assert 'The first node that differs is RandomUniformLike "the noise"' in printed


@pytest.mark.parametrize(
    ("op", "argument", "message"),
    [
        ("Det", "x=x.npy", "needs what Lanewise lacks: Det"),
        ("Neg", "y=x.npy", 'got unknown input "y", expected x'),
        ("Neg", "x.npy", "expected NAME=FILE.npy or FILE.npz"),
        ("Neg", "x=absent.npy", "cannot read the inputs"),
    ],
)
def test_what_it_cannot_run_is_named(tmp_path, op, argument, message):
    g = Graph()
    np.save(tmp_path / "x.npy", gaussian(0, 2, 2))
    status, printed = compare(
        tmp_path, g.model(y=getattr(g, op)(g.input("x", FLOAT, 2, 2))), argument
    )
    assert (status, message in printed, "Traceback" in printed) == (2, True, False), printed
