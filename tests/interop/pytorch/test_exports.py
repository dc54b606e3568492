"""Other people's vocoders, voices and codecs, as PyTorch's two exporters write them."""

import onnx
import onnxruntime
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxscript.version_converter._version_converter import SUPPORTED_MAX_ONNX_OPSET

import lanewise
from command_line import report_of
from exports import MODELS, TRACED_LENGTH, export
from harness import serve
from piper_voices import decibels

# Each form is an opset, whether the newer (dynamo) exporter writes it, and whether the input may
# have any length. The older exporter ends at opset 20, and the newer one begins at 18.
FORMS = [(13, False, True), (17, False, False), (20, False, True)]
FORMS += [(18, True, False), (23, True, True), (SUPPORTED_MAX_ONNX_OPSET, True, True)]
# The older exporter cannot trace Mimi, and writes a wrong shape into SNAC that no runtime can run.
CASES = [
    (name, *form) for name in MODELS for form in FORMS if form[1] or name not in ("mimi", "snac")
]


def agreement(path, feeds):
    """Yields the agreement with ONNX Runtime for each feed, in decibels.

    Seeded weights give the output a large constant offset, which is removed because it would
    flatter the figure.
    """
    # With more threads, its ScatterND sometimes loses one of two additions to the same sample.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    theirs = onnxruntime.InferenceSession(path, options)
    with serve(None, path) as server, lanewise.Client(server.address, timeout=300) as client:
        for feed in feeds:
            [expected], [found] = (s.run(None, feed) for s in (theirs, client.session(path.stem)))
            yield decibels(expected - expected.mean(), found - expected.mean())


@pytest.mark.parametrize(("name", "opset", "dynamo", "dynamic"), CASES)
def test_an_export_agrees_with_onnx_runtime(name, opset, dynamo, dynamic):
    path = export(name, opset, dynamo=dynamo, dynamic=dynamic)
    # The older exporter takes EnCodec's length as fixed, whatever it is told.
    free = dynamic and (dynamo or name != "encodec")
    ratios = [*agreement(path, map(MODELS[name].feed, [9, 31] if free else [TRACED_LENGTH]))]
    print(f"{path.stem}: {min(ratios):.1f} dB")
    assert min(ratios) >= 70
    assert {v.domain: v.version for v in onnx.load(path).opset_import}[""] == opset


@pytest.mark.parametrize(("name", "opset", "dynamo", "dynamic"), [c for c in CASES if not c[3]])
def test_its_layers_reach_the_fast_convolutions(name, opset, dynamo, dynamic):
    path = export(name, opset, dynamo=dynamo, dynamic=dynamic)
    layers = report_of("bench --seconds 0.001", path)["layers"]
    summaries = [row["summary"].split(", ") for row in layers if row["kind"].startswith("Conv")]
    assert any(scheme not in ("direct", "depthwise") for _, _, scheme in summaries)
    for channels, taps, scheme in summaries:
        inputs, outputs = map(int, channels.split(" to "))
        # A text encoder's wide layers are direct on purpose, as docs/graphs.md explains.
        is_wide = taps == "3-tap" and inputs * outputs > 131_072
        assert scheme != "direct" or taps == "1-tap" or outputs == 1 or is_wide
    assert not {"Pow", "Erf", "ReduceL2"} & {row["kind"] for row in layers} or name in (
        "vits",
        "mimi",
    )


def test_a_file_converted_to_f16_agrees_within_its_rounding(tmp_path):
    path = export("hifigan", 17, dynamo=False, dynamic=False)
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), tmp_path / "half.onnx")
    [ratio] = agreement(tmp_path / "half.onnx", [MODELS["hifigan"].feed(TRACED_LENGTH)])
    # The last step rounds to f16, which ONNX Runtime may leave out.
    assert ratio >= 55
