"""Other people's vocoders, voices and codecs, exported from their own code with seeded weights."""

import importlib
import importlib.util
import multiprocessing
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from reference_code import transformers

FOLDER = Path(__file__).resolve().parents[2] / "build" / "exports"
# The packages import these for training, plots and audio files.
_UNUSED = ["librosa", "librosa.filters", "matplotlib", "matplotlib.pylab", "scipy", "scipy.io"]
_UNUSED += ["scipy.io.wavfile", "torchaudio", "torchaudio.functional.functional"]


def _module(name: str) -> Any:
    absent = [each for each in _UNUSED if not importlib.util.find_spec(each.split(".")[0])]
    sys.modules.update({each: mock.MagicMock() for each in absent})
    try:
        return importlib.import_module(name)
    finally:
        for each in absent:
            del sys.modules[each]


class _Wrapped(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Wraps a model so that its forward pass is `call`, which takes a single input."""

    def __init__(self, model: Any, call: Callable[[Any, torch.Tensor], Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: torch.Tensor) -> Any:
        return self.call(self.model, x)


def _generator_sizes(rates: list[int]) -> dict[str, Any]:
    return {
        "resblock": "1",
        "upsample_rates": rates,
        "upsample_kernel_sizes": [2 * rate for rate in rates],
        "upsample_initial_channel": 512,
        "resblock_kernel_sizes": [3, 7, 11],
        "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    }


def _hifigan(_: bool) -> Any:
    """Builds HiFi-GAN V1, with its weight norm left in."""
    sizes = _module("hifi_gan.env").AttrDict(_generator_sizes([8, 8, 2, 2]))
    return _module("hifi_gan.models").Generator(sizes)


class _FilterForEach:
    """Stands in for one of BigVGAN's filters.

    The older exporter cannot trace how the real one is expanded to all channels.
    """

    def __init__(self, taps: torch.Tensor) -> None:
        self.taps = taps.numpy()

    def expand(self, channels: Any, *_: int) -> torch.Tensor:
        return torch.from_numpy(self.taps.repeat(int(channels), 0))


def _bigvgan(dynamo: bool) -> Any:
    """Builds BigVGAN's base model."""
    code = _module("bigvgan")
    sizes = _generator_sizes([8, 8, 2, 2]) | {"num_mels": 100, "snake_logscale": True}
    model = code.BigVGAN(code.AttrDict(sizes | {"activation": "snakebeta"}))
    for layer in model.modules():
        if not dynamo and hasattr(layer, "filter"):
            vars(layer)["filter"] = _FilterForEach(layer.filter)
    return model


def _vocos(dynamo: bool) -> Any:
    """Builds Vocos, with its head rewritten because neither exporter accepts its `1j`.

    The older exporter has no inverse FFT, so its files end before that step.
    """
    backbone = _module("vocos.models").VocosBackbone(100, 512, 1536, num_layers=8)
    head = _module("vocos.heads").ISTFTHead(512, n_fft=1024, hop_length=256, padding="center")

    def call(model: Any, mel: torch.Tensor) -> Any:
        size, phase = model[1].out(model[0](mel)).transpose(1, 2).chunk(2, dim=1)
        size = torch.clip(torch.exp(size), max=1e2)
        parts = size * torch.cos(phase), size * torch.sin(phase)
        return model[1].istft(torch.complex(*parts)) if dynamo else torch.cat(parts, dim=1)

    return _Wrapped(torch.nn.Sequential(backbone, head), call)


def _vits(dynamo: bool) -> Any:
    """Builds VITS as in Meta's MMS voices, without noise.

    The newer exporter cannot trace its durations, so its files give each id one frame.
    """
    config = transformers.VitsConfig(noise_scale=0.0, noise_scale_duration=0.0)

    def without_durations(model: Any, ids: torch.Tensor) -> Any:
        mask = torch.ones_like(ids, dtype=torch.float32)[..., None]
        means = model.text_encoder(ids, mask).prior_means.transpose(1, 2)
        return model.decoder(model.flow(means, mask.transpose(1, 2), reverse=True))

    def whole(model: Any, ids: torch.Tensor) -> Any:
        return model(ids).waveform

    return _Wrapped(transformers.VitsModel(config), without_durations if dynamo else whole)


def _encodec(_: bool) -> Any:
    model = _module("encodec").EncodecModel.encodec_model_24khz(pretrained=False)
    for layer in model.quantizer.vq.layers:
        layer._codebook.embed.normal_(std=0.35)
    return _Wrapped(model, lambda model, codes: model.decode([(codes, None)]))


def _dac(_: bool) -> Any:
    model = transformers.DacModel(transformers.DacConfig())
    del model.encoder
    return _Wrapped(model, lambda model, codes: model.decode(audio_codes=codes).audio_values)


def _snac(_: bool) -> Any:
    """Builds SNAC's 24 kHz model, without noise. A frame has seven codes, at three rates."""
    sizes = {"encoder_dim": 48, "encoder_rates": [2, 4, 8, 8], "vq_strides": [4, 2, 1]}
    sizes |= {"decoder_dim": 1024, "decoder_rates": [8, 8, 4, 2], "attn_window_size": None}
    model = _module("snac").SNAC(24_000, **sizes, noise=False)
    del model.encoder

    def call(model: Any, codes: torch.Tensor) -> Any:
        parts = [codes[:, :1], codes[:, 1:3], codes[:, 3:]]
        return model.decode([part.transpose(1, 2).reshape(1, -1) for part in parts])

    return _Wrapped(model, call)


def _mimi(_: bool) -> Any:
    """Builds Mimi's decoder. The older exporter cannot trace its attention mask."""
    model = transformers.MimiModel(transformers.MimiConfig(num_quantizers=8))
    del model.encoder, model.encoder_transformer
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=0.35)
    return _Wrapped(model, lambda model, codes: model.decode(codes).audio_values)


@dataclass(frozen=True)
class Model:
    build: Callable[[bool], Any]  # Its argument says whether the newer exporter will be used.
    axes: tuple[int, ...]  # The input's axes between the batch and the length.
    per_second: int  # The input's length for a second of audio.
    choices: int = 0  # If the input is ids or codes, how many there are.

    def feed(self, length: int, seed: int = 0) -> dict[str, NDArray[Any]]:
        random, shape = np.random.default_rng(seed), (1, *self.axes, length)
        if self.choices:
            return {"x": random.integers(self.choices, size=shape)}
        return {"x": random.standard_normal(shape, np.float32)}


MODELS = {
    "hifigan": Model(_hifigan, (80,), 86),
    "vocos": Model(_vocos, (100,), 94),
    "bigvgan": Model(_bigvgan, (100,), 94),
    "vits": Model(_vits, (), 30, choices=38),
    "encodec": Model(_encodec, (8,), 75, choices=1024),
    "dac": Model(_dac, (9,), 86, choices=1024),
    "snac": Model(_snac, (7,), 12, choices=4096),
    "mimi": Model(_mimi, (8,), 13, choices=2048),
}
# The older exporter cannot write these whole, with a free length.
WHOLE_ONLY_WITH_DYNAMO = {"vocos", "encodec", "mimi", "snac"}
# The length that a file is traced with, and the only one that it takes unless it is dynamic.
TRACED_LENGTH = 12


def _seed(model: torch.nn.Module) -> None:
    """Randomises the weights, since many start near zero, where the biases would hide errors."""
    for name, parameter in model.named_parameters():
        if name.endswith(("weight_g", "original0")):
            parameter.uniform_(0.4, 0.8)
        elif parameter.dim() > 1 and parameter[0].numel() > 1 and "alpha" not in name:
            parameter.normal_(std=0.6 / parameter[0].numel() ** 0.5)
        else:
            parameter.add_(torch.randn_like(parameter), alpha=0.03)


def _widen_scatter_indices(path: Path) -> None:
    """The exporter writes torch.istft with int32 indices, which ONNX Runtime refuses."""
    model = onnx.load(path, format="protobuf")
    for place, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "ScatterND":
            wide = f"{node.name}_indices"
            cast = onnx.helper.make_node("Cast", [node.input[1]], [wide], to=onnx.TensorProto.INT64)
            node.input[1] = wide
            model.graph.node.insert(place, cast)
    onnx.save(model, path, format="protobuf")


def export(name: str, opset: int, *, dynamo: bool, dynamic: bool) -> Path:
    """Returns the path of a model's export, which is made once for each version of PyTorch."""
    kind = f"{'dynamo' if dynamo else 'script'}-{opset}-{'dynamic' if dynamic else 'fixed'}"
    path = FOLDER / str(torch.__version__) / f"{name}-{kind}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # The newer exporter keeps state, with which one export of an LSTM breaks the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(_write, name, opset, dynamo, dynamic, path).result()
    return path


def _write(name: str, opset: int, dynamo: bool, dynamic: bool, path: Path) -> None:
    example = torch.from_numpy(MODELS[name].feed(TRACED_LENGTH)["x"])
    last = example.dim() - 1
    options: dict[str, Any] = {}
    if dynamo:
        options = {"external_data": False, "verbose": False}
        options["dynamic_shapes"] = ({last: torch.export.Dim.DYNAMIC},) if dynamic else None
    elif dynamic:
        options = {"dynamic_axes": {"x": {last: "length"}}}
    # Some packages compile a function with a decorator that PyTorch no longer has. Tracing does
    # without it.
    uncompiled = mock.patch("torch.jit.script", lambda function: function, create=True)
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), uncompiled:
        torch.manual_seed(0)
        model = MODELS[name].build(dynamo).eval()
        _seed(model)
        torch.onnx.export(
            model,
            (example,),
            unfinished := path.with_suffix(".part"),
            input_names=["x"],
            output_names=["y"],
            opset_version=opset,
            dynamo=dynamo,
            **options,
        )
    if dynamo and name == "vocos":
        _widen_scatter_indices(unfinished)
    unfinished.rename(path)
