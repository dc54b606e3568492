"""The converter, on files that torch and onnx really write."""

import argparse
import collections
import os
import resource
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.serialization import config as serialization_config

from command_line import failure_of
from harness import gaussian, run, serve, write_manifest
from lanewise import Client, InvalidArgumentError
from lanewise.convert import ConvertError, convert

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(saved, key=None, **options):
    torch.save(saved, "in.pth", **options)
    convert("in.pth", "out.safetensors", key=key)
    return safetensors.torch.load(Path("out.safetensors").read_bytes())


@pytest.mark.parametrize("dim", [0, 1, 2, None])
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_is_folded(norm, dim):
    net = nn.Sequential(norm(nn.Conv1d(4, 6, 3), dim=dim))
    for parameter in net.parameters():
        nn.init.normal_(parameter)
    net(torch.zeros(4, 3))  # The older weight_norm updates its weight only in a forward pass.
    expected = {"0.weight": net[0].weight, "0.bias": net[0].bias}
    torch.testing.assert_close(converted(net.state_dict()), expected)
    safetensors.torch.save_file(net.bfloat16().state_dict(), "in.safetensors")
    folded = convert("in.safetensors", "out.safetensors").tensors["0.weight"]
    assert folded.dtype.name == "bfloat16"
    assert_allclose(folded.astype(np.float32), expected["0.weight"].detach(), rtol=0.03)


def pruned_weight_norm(layer):
    return prune.l1_unstructured(nn.utils.weight_norm(layer), "weight_v", 3)


@pytest.mark.parametrize(
    "make",
    [lambda: nn.Linear(4, 4), lambda: nn.Conv1d(4, 6, 3), lambda: nn.ConvTranspose1d(4, 4, 3)],
)
@pytest.mark.parametrize(
    "reparametrise",
    [
        nn.utils.spectral_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        pruned_weight_norm,
    ],
)
def test_spectral_norm_and_pruning_are_folded(make, reparametrise):
    torch.manual_seed(0)
    layer = reparametrise(make())
    for training in True, True, False:
        layer.train(training)(torch.zeros(4, 4))
    expected = {"weight": layer.weight, "bias": layer.bias}
    torch.testing.assert_close(converted(layer.state_dict()), expected)


def test_a_parametrisation_that_needs_its_code_is_refused_with_the_cure(client, tmp_path):
    alone = parametrizations.orthogonal(nn.Linear(4, 4))
    stacked = parametrizations.spectral_norm(parametrizations.weight_norm(nn.Linear(4, 4)))
    for layer in alone, stacked:
        assert "weight" not in converted(layer.state_dict())
        assert "remove_parametrizations" in failure_of("init --layers . out.safetensors")
        with pytest.raises(InvalidArgumentError, match="remove_parametrizations"):
            client.upload("m", layer.state_dict(), dense={"weight": "weight"})


def test_wrappers_are_dropped_from_every_format():
    tensors = {"model._orig_mod.fc.weight": torch.ones(2, 2), "module.steps": torch.ones(1)}
    assert set(converted(tensors)) == {"model.fc.weight", "steps"}
    safetensors.torch.save_file(tensors, "in.safetensors")
    assert set(convert("in.safetensors", "out.safetensors").tensors) == {"model.fc.weight", "steps"}
    tensors["steps"] = torch.zeros(1)
    torch.testing.assert_close(converted(tensors), tensors)


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_fp8_is_left_out_and_named_if_asked_for(save, client, tmp_path):
    tensors = {"small": torch.ones(2, 2).to(torch.float8_e4m3fn), "wide": torch.ones(2, 2)}
    save(tensors, "in")
    result = convert("in", "out.safetensors")
    assert list(result.tensors) == ["wide"]
    assert result.notes[0].startswith("left out small: no op reads")
    model = {"name": "m", "file": "out.safetensors", "dense": {"weight": "small"}}
    assert "e4m3" in failure_of("check", write_manifest(tmp_path, model)).lower()
    with pytest.raises(InvalidArgumentError, match=r"small: .*e4m3"):
        client.upload("m", tensors, dense=model["dense"])


class Settings(dict):
    pass


def test_settings_of_any_kind_beside_the_weights():
    settings = Settings(rate=1)
    settings.name = "first"
    saved = {
        "model": collections.defaultdict(list, w=torch.ones(1)),
        "counts": collections.defaultdict(int, a=1, b=2),
        "losses": [collections.deque([1.0]), collections.deque([1.0, 2.0], maxlen=9)],
        "best": [np.float64(1), np.arange(3), {1, 2}, range(3), b"text"],
        "settings": settings,
    }
    assert set(converted(saved)) == {"w"}
    with serialization_config.patch("save.compute_crc32", False):
        assert set(converted(saved)) == {"w"}
    for protocol in 4, 5:
        with pytest.raises(ConvertError, match=f"saved with pickle protocol {protocol}"):
            converted(saved, pickle_protocol=protocol)


def test_tied_strided_and_odd_tensors():
    shared = torch.randn(4, 6).bfloat16()
    kept = {"emb": shared, "head": shared, "t": shared.T, "part": shared[1:, ::2]}
    kept |= {"steps": torch.tensor(3), "empty": torch.zeros(0, 2), "lone.weight_v": shared}
    odd = {"sparse": torch.eye(3).to_sparse(), "window": torch.ones(2, dtype=torch.complex64)}
    found = converted(kept | odd)
    torch.testing.assert_close(found, kept | {"sparse": torch.eye(3)}, rtol=0, atol=0)


def test_training_checkpoints():
    net = nn.Linear(2, 3)
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(2)).sum().backward()
    optimizer.step()
    weights = net.state_dict()
    extras = {"optimizer": optimizer.state_dict(), "step": 5}
    extras["settings"] = argparse.Namespace(folder=Path("data"))
    assert set(converted({"model": weights} | extras)) == {"weight", "bias"}
    assert set(converted({"state_dict": weights, "best": torch.ones(1)})) == {"weight", "bias"}
    parts = {"a": {f"module.{name}": each for name, each in weights.items()}, "b": [weights]}
    assert set(converted(parts)) == {"a.weight", "a.bias", "b.0.weight", "b.0.bias"}
    assert set(converted(parts, key="a")) == {"weight", "bias"}
    with pytest.raises(ConvertError, match=r"no tensors under 'c'; its keys are \['a', 'b'\]"):
        converted(parts, key="c")


class RunsOnLoad:
    def __init__(self, function):
        self.function = function

    def __reduce__(self):
        return self.function, ("ran",)


def make_folder(name):
    os.mkdir(name)


def test_pickled_code_is_never_run():
    weights = {"w": torch.ones(1)}
    assert set(converted(weights | {"hook": RunsOnLoad(make_folder)})) == {"w"}
    with pytest.raises(ConvertError, match="never run"):
        converted(weights | {"hook": RunsOnLoad(os.mkdir)})
    with pytest.raises(ConvertError, match="bare pickle"):
        converted({"hook": RunsOnLoad(make_folder)}, _use_new_zipfile_serialization=False)
    with pytest.raises(ConvertError, match=r"save its state_dict\(\)"):
        converted(nn.Linear(2, 2))
    assert not Path("ran").exists()


def test_an_unsafe_torch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(ConvertError, match=r"install 2\.10 or later"):
        converted({"w": torch.ones(1)})


def save_onnx(**options):
    """Saves y = (x A + b) B as in.onnx, with the names that PyTorch's exporter would give."""
    arrays = {"onnx::MatMul_7": gaussian(0, 8, 300), "net.fc.bias": gaussian(1, 300)}
    arrays["onnx::MatMul_9"] = gaussian(2, 300, 5)
    nodes = [
        helper.make_node("Identity", ["net.fc.bias"], ["twin.bias"]),
        helper.make_node("MatMul", ["x", "onnx::MatMul_7"], ["a"], "MatMul_0"),
        helper.make_node("Add", ["net.fc.bias", "a"], ["b"]),
        helper.make_node("MatMul", ["b", "onnx::MatMul_9"], ["y"], "/net/out/MatMul"),
    ]
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    values = numpy_helper.from_array(np.ones(2, np.float32), "eye")
    eye = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([0, 3])), [2, 2])
    graph = helper.make_graph(nodes, "net", [], [], tensors, sparse_initializer=[eye])
    onnx.save(helper.make_model(graph), "in.onnx", **options)
    return arrays.values()


@pytest.mark.parametrize("external", [False, True])
def test_an_onnx_model_is_served(tmp_path, with_package, external):
    a, b, _ = save_onnx(save_as_external_data=external, location="data")
    command = [sys.executable, "-m", "lanewise.convert", "in.onnx", "out.safetensors"]
    said = run(*command, env=with_package).stdout
    assert "net.fc.weight [300, 8]: was onnx::MatMul_7; transposed to [N, K]" in said
    found = safetensors.torch.load_file("out.safetensors")
    assert set(found) == {"net.fc.weight", "net.fc.bias", "net.out.weight", "twin.bias", "eye"}
    assert torch.equal(found["eye"], torch.eye(2))
    assert os.stat("out.safetensors").st_mode == os.stat("in.onnx").st_mode
    dense = {"weight": "net.fc.weight", "bias": "net.fc.bias"}
    manifest = write_manifest(tmp_path, {"name": "fc", "file": "out.safetensors", "dense": dense})
    with serve(manifest) as server, Client(server.address) as client:
        x = gaussian(3, 2, 8)
        assert_allclose(client.dense("fc", x).y, x @ a + b, atol=1e-5)


def test_bad_files_are_named_in_one_line_and_leave_the_output_alone():
    save_onnx(save_as_external_data=True, location="data")
    os.remove("data")
    torch.save({"w": torch.ones(999)}, "whole.pt")
    torch.save({"step": 1}, "bare.pt")
    torch.save({"weight_g": torch.ones(3, 1), "weight_v": torch.ones(2, 2)}, "odd.pt")
    torch.save({}, "script.pt")
    with zipfile.ZipFile("script.pt", "a") as archive:
        archive.writestr("script/constants.pkl", b"")  # This entry marks a file as TorchScript.
    for name, data in {
        "cut.pt": Path("whole.pt").read_bytes()[:2000],
        "cut.onnx": Path("in.onnx").read_bytes()[:99],
        "lfs.bin": b"version https://git-lfs.github.com/spec/v1",
        "page.pth": b"<!DOCTYPE html>",
        "empty.pt": b"",
        "out.safetensors": b"old",
    }.items():
        Path(name).write_bytes(data)
    for name, message in {
        "in.onnx": "data",
        "bare.pt": "holds no weights",
        "odd.pt": r"weight_g: got shape \[3, 1\]",
        "script.pt": r"more than weights \(torchscript",
        "cut.pt": "cut off",
        "cut.onnx": "cannot be read as ONNX",
        "lfs.bin": "Git LFS pointer",
        "page.pth": "DOCTYPE",
        "empty.pt": "is empty",
        "absent.pt": "No such file",
        ".": "not a regular file",
    }.items():
        with pytest.raises(ConvertError, match=rf"\A{name}: .*{message}.*\Z"):
            convert(name, "out.safetensors")
    assert Path("out.safetensors").read_bytes() == b"old"


def test_a_failed_write_leaves_nothing(with_package):
    save_onnx()
    limited = f"import resource as r; r.setrlimit({resource.RLIMIT_FSIZE}, (9000, 9000))"
    script = f"import lanewise.convert.cli as c; {limited}; raise SystemExit(c.main())"
    result = run(sys.executable, "-Bc", script, "in.onnx", "out.safetensors", env=with_package)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "out.safetensors: cannot be written" in result.stderr
    assert os.listdir() == ["in.onnx"]
