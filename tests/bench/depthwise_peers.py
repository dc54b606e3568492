"""A depthwise convolution in ONNX Runtime, OpenVINO, PyTorch and NumPy.

A 1-D job also runs as 2-D, which lets the libraries use their fastest kernels. Results are channels
first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper

from native import Tensor
from onnx_session import open_session
from timing import Contender, rotating
from voice_peers import open_vino


@dataclass
class Convolution:
    weight: Tensor  # [C, 1, K] or [C, 1, Kh, Kw]
    bias: Tensor
    inputs: list[Tensor]  # Channels first.
    stride: int = 1
    dilation: int = 1
    pad: int = 0  # The padding on every side.
    output_padding: int | None = None  # Given for a transposed convolution.
    bf16: bool = False  # Every tensor holds bf16 values, and is to be stored as bf16.

    def as_2d(self) -> tuple[Tensor, list[Tensor], list[list[int]]]:
        """Returns the job in 2-D: weight, inputs, [strides, pads, dilations, output padding]."""
        options = [self.stride, self.pad, self.dilation, self.output_padding or 0]
        if self.weight.ndim == 4:
            return self.weight, self.inputs, [[each, each] for each in options]
        pairs = [list(pair) for pair in zip([1, 0, 1, 0], options, strict=True)]
        return self.weight[:, :, None], [x[:, :, None] for x in self.inputs], pairs

    def forms(self) -> dict[str, tuple[Tensor, list[Tensor], list[list[int]]]]:
        """Returns the job in 2-D form and, for a 1-D job, in 1-D form. Each is as from `as_2d`."""
        weight, inputs, options = self.as_2d()
        forms = {"2-D": (weight, inputs, options)}
        if self.weight.ndim == 3:
            forms["1-D"] = (self.weight, self.inputs, [pair[1:] for pair in options])
        return forms

    def node(self, options: list[list[int]], x: str, y: str) -> NodeProto:
        strides, pads, dilations, extra = options
        settings: dict[str, Any] = {"strides": strides, "pads": pads * 2, "dilations": dilations}
        if self.output_padding is not None:
            settings["output_padding"] = extra
        op = "Conv" if self.output_padding is None else "ConvTranspose"
        return helper.make_node(op, [x, "w", "b"], [y], group=len(self.weight), **settings)


def onnx_peers(job: Convolution, threads: int) -> dict[str, Contender]:
    def peer(weight: Tensor, inputs: list[Tensor], options: list[list[int]]) -> Contender:
        node = job.node(options, "x", "y")
        session = open_session(
            [node], {"w": weight, "b": job.bias}, {"x": inputs[0]}, ["y"], threads
        )
        return rotating(inputs, lambda x: session.run(None, {"x": x})[0])

    return {f"onnxruntime: {name}": peer(*form) for name, form in job.forms().items()}


def open_vino_peers(job: Convolution, channels_last: bool, threads: int) -> dict[str, Contender]:
    """For channels last, OpenVINO's model has a transpose on each side, which it may drop."""

    def peer(
        weight: Tensor, inputs: list[Tensor], options: list[list[int]], last: bool
    ) -> Contender:
        to_last = [0, *range(2, weight.ndim), 1]
        to_first = np.argsort(to_last).tolist()
        nodes = [job.node(options, "x", "y")]
        if last:
            inputs = [x.transpose(to_last).copy() for x in inputs]
            nodes = [
                helper.make_node("Transpose", ["x"], ["first"], perm=to_first),
                job.node(options, "first", "result"),
                helper.make_node("Transpose", ["result"], ["y"], perm=to_last),
            ]
        graph = helper.make_graph(
            nodes,
            "layer",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, inputs[0].shape)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(weight, "w"), numpy_helper.from_array(job.bias, "b")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8)
        run = open_vino(model.SerializeToString(), threads)
        if last:
            return rotating(inputs, lambda x: run({"x": x}).transpose(to_first))
        return rotating(inputs, lambda x: run({"x": x}))

    return {
        f"openvino: {name}, channels {'last' if last else 'first'}": peer(*form, last)
        for name, form in job.forms().items()
        for last in [False, True][: 1 + channels_last]
    }


def torch_peers(job: Convolution, channels_last: bool) -> dict[str, Contender]:
    weight, inputs, (strides, pads, dilations, extra) = job.as_2d()
    dtype = torch.bfloat16 if job.bf16 else torch.float32
    bias, groups, onednn = torch.tensor(job.bias, dtype=dtype), len(weight), torch.ops.mkldnn
    transposed = job.output_padding is not None
    peers = {}
    layouts = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
    for name, layout in list(layouts.items())[: 1 + channels_last]:
        w = torch.tensor(weight, dtype=dtype).contiguous(memory_format=layout)
        xs = [torch.tensor(x, dtype=dtype).contiguous(memory_format=layout) for x in inputs]

        def plain(x: Any, w: Any = w) -> Any:
            return torch.convolution(
                x, w, bias, strides, pads, dilations, transposed, extra, groups
            )

        peers[f"torch: {name}"] = rotating(xs, plain)
        if job.bf16 and not onednn._is_mkldnn_bf16_supported():
            continue
        options = (
            [pads, extra, strides, dilations, groups]
            if transposed
            else [pads, strides, dilations, groups]
        )
        kind = "convolution_transpose" if transposed else "convolution"
        packed = getattr(onednn, f"_reorder_{kind}_weight")(w, *options, xs[0].shape)

        op = getattr(onednn, f"_{kind}_pointwise").default

        def prepacked(
            x: Any, bound: Any = (op, (packed, bias, *options, "none", [], ""), layout)
        ) -> Any:
            return bound[0](x, *bound[1]).contiguous(memory_format=bound[2])

        peers[f"torch: prepacked oneDNN, {name}"] = rotating(xs, prepacked)
    return peers


def numpy_peer(job: Convolution, channels_last: bool) -> Contender:
    """Computes a 1-D convolution with stride 1, not transposed, as a sum over sliding windows."""
    taps, bias = job.weight[:, 0], job.bias[:, None]
    inputs = [np.pad(x[0], [(0, 0), (job.pad, job.pad)]) for x in job.inputs]
    if channels_last:
        taps, inputs = np.asfortranarray(taps), [np.asfortranarray(x) for x in inputs]
    span = (taps.shape[1] - 1) * job.dilation + 1
    windows = [
        np.lib.stride_tricks.sliding_window_view(x, span, 1)[..., :: job.dilation] for x in inputs
    ]
    return rotating(windows, lambda window: np.einsum("clk,ck->cl", window, taps) + bias)


def depthwise_peers(job: Convolution, channels_last: bool, threads: int) -> dict[str, Contender]:
    """For channels last, a peer may take whichever layout it is faster in."""
    if job.bf16:  # ONNX Runtime and NumPy have no bf16 convolution, and OpenVINO is pinned to f32.
        return torch_peers(job, channels_last)
    peers = onnx_peers(job, threads) | torch_peers(job, channels_last)
    peers |= open_vino_peers(job, channels_last, threads)
    if job.weight.ndim == 3 and job.output_padding is None:
        peers["numpy: einsum"] = numpy_peer(job, channels_last)
    return peers
