"""A voice with several speakers, exported from Piper's own training code with seeded weights."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch

import lanewise
from piper_voices import QUIET, decibels

# Piper compiles one function with a decorator that PyTorch no longer has. Tracing does without it.
with mock.patch("torch.jit.script", lambda function: function, create=True):
    from piper.train.vits.models import SynthesizerTrn

SPEAKERS = 4


def export(path):
    """Exports Piper's medium voice with seeded weights, four speakers and fewer encoder layers."""
    torch.manual_seed(0)
    sizes = {"n_vocab": 256, "spec_channels": 513, "segment_size": 32, "n_heads": 2, "n_layers": 2}
    sizes |= {"inter_channels": 192, "hidden_channels": 192, "filter_channels": 768}
    model = SynthesizerTrn(
        **sizes,
        kernel_size=3,
        p_dropout=0.1,
        resblock="2",
        resblock_kernel_sizes=(3, 5, 7),
        resblock_dilation_sizes=((1, 2), (2, 6), (3, 12)),
        upsample_rates=(8, 8, 4),
        upsample_initial_channel=256,
        upsample_kernel_sizes=(16, 16, 8),
        n_speakers=SPEAKERS,
        gin_channels=512,
    ).eval()
    model.dec.remove_weight_norm()
    # The flows' last layers start as zeros, which would hide the speaker's effect on them.
    for parameter in model.parameters():
        if not parameter.any():
            parameter.data.normal_(std=0.03)

    def forward(ids, lengths, scales, sid):
        options = {"noise_scale": scales[0], "length_scale": scales[1], "noise_scale_w": scales[2]}
        return model.infer(ids, lengths, sid=sid, **options)[0].unsqueeze(1)

    model.forward = forward
    example = torch.randint(256, (1, 50)), torch.tensor([50]), torch.ones(3), torch.tensor([0])
    batch = {0: "batch_size"}
    axes = {"input": batch | {1: "phonemes"}, "input_lengths": batch, "sid": batch}
    torch.onnx.export(
        model,
        example,
        path,
        opset_version=15,
        input_names=["input", "input_lengths", "scales", "sid"],
        output_names=["output"],
        dynamic_axes=axes | {"output": batch | {3: "time"}},
        dynamo=False,
    )


def test_each_speaker_sounds_as_in_onnx_runtime(client, tmp_path):
    export(path := tmp_path / "speakers.onnx")
    client.upload("speakers", path, graph={})
    ours, theirs = client.session("speakers"), onnxruntime.InferenceSession(path)
    ids, takes = np.random.default_rng(0).integers(0, 256, (2, 31)), []
    for lengths, speakers in [([31], [0]), ([31], [3]), ([31, 17], [1, 2])]:
        feed = {"input": ids[: len(lengths)], "scales": np.float32(QUIET)}
        feed |= {"input_lengths": np.array(lengths), "sid": np.array(speakers)}
        takes += ours.run(None, feed)
        assert decibels(theirs.run(None, feed)[0], takes[-1]) >= 75
    assert takes[0].tobytes() != takes[1].tobytes()
    with pytest.raises(lanewise.InvalidArgumentError, match=r"sid: .* got the index 4"):
        ours.run(None, feed | {"sid": np.array([0, SPEAKERS])})
