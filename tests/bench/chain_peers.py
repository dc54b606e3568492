"""Vocos's blocks in ONNX Runtime, OpenVINO and PyTorch, in each way that could be fastest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from onnx.helper import make_node
from torch.nn import functional

from dense_peers import REDUCED_RANGE, pack_int8, quantised
from native import Tensor
from onnx_session import runner
from timing import Contender, rotating

Block = dict[str, Any]  # A block's weights, by their names in Vocos's ConvNeXtBlock.
# Builds the function of a dense layer from its weight, its bias and whether a GELU follows it.
Linear = Callable[[Any, Any, bool], Callable[[Any], Any]]
EPSILON = 1e-6


@dataclass
class ChainJob:
    blocks: list[Block]
    inputs: list[Tensor]  # [1, C, L]
    precision: str


def without_gamma(block: Block) -> Block:
    """Folds the scale gamma into the layer before it, as a peer may. This changes the rounding."""
    gamma = block["gamma"]
    return block | {
        "pwconv2.weight": block["pwconv2.weight"] * gamma[:, None],
        "pwconv2.bias": block["pwconv2.bias"] * gamma,
    }


def onnx_peer(
    library: str, job: ChainJob, threads: int, matrices: bool, fused_gelu: bool
) -> Contender:
    """With `matrices`, the layers are Gemm on [L, C], and otherwise MatMul and Add on [1, L, C]."""
    nodes: list[Any] = []
    weights: dict[str, Tensor] = {}

    def node(op: str, *operands: str | Tensor, **attributes: Any) -> str:
        names = [a if isinstance(a, str) else f"w{len(nodes)}.{i}" for i, a in enumerate(operands)]
        weights.update(
            {n: a for n, a in zip(names, operands, strict=True) if not isinstance(a, str)}
        )
        nodes.append(make_node(op, names, [f"v{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def linear(x: str, weight: Tensor, bias: Tensor) -> str:
        if job.precision == "int8":
            codes, steps = quantised(weight, REDUCED_RANGE)
            return node(
                "DynamicQuantizeMatMul", x, codes.T, steps, "", bias, domain="com.microsoft"
            )
        if matrices:
            return node("Gemm", x, weight, bias, transB=1)
        return node("Add", node("MatMul", x, weight.T), bias)

    first_axis = torch.tensor([0]).numpy()
    x = "x"
    for block in map(without_gamma, job.blocks):
        bias = block["dwconv.bias"]
        h = node("Conv", x, block["dwconv.weight"], bias, group=len(bias), pads=[3, 3])
        h = node("Transpose", h, perm=[0, 2, 1])
        h = node("LayerNormalization", h, block["norm.weight"], block["norm.bias"], epsilon=EPSILON)
        h = node("Squeeze", h, first_axis) if matrices else h
        h = linear(h, block["pwconv1.weight"], block["pwconv1.bias"])
        h = node("Gelu", h, domain="com.microsoft" if fused_gelu else None)
        h = linear(h, block["pwconv2.weight"], block["pwconv2.bias"])
        h = node("Unsqueeze", h, first_axis) if matrices else h
        x = node("Add", x, node("Transpose", h, perm=[0, 2, 1]))
    run = runner(library, nodes, weights, {"x": job.inputs[0]}, [x], threads)
    return rotating(job.inputs, lambda given: run({"x": given})[0])


def as_tensors(block: Block) -> Block:
    return {name: torch.tensor(value) for name, value in block.items()}


def as_published(blocks: list[Block]) -> Callable[[Tensor], Any]:
    """Runs the blocks as Vocos's own code does, with the same operations, order and layouts."""
    tensors = [as_tensors(block) for block in blocks]

    def run(given: Tensor) -> Any:
        x = torch.from_numpy(given)
        width = x.shape[1]
        for w in tensors:
            h = functional.conv1d(x, w["dwconv.weight"], w["dwconv.bias"], padding=3, groups=width)
            h = functional.layer_norm(h.mT, [width], w["norm.weight"], w["norm.bias"], EPSILON)
            h = functional.gelu(functional.linear(h, w["pwconv1.weight"], w["pwconv1.bias"]))
            x = x + (w["gamma"] * functional.linear(h, w["pwconv2.weight"], w["pwconv2.bias"])).mT
        return x

    return run


def tuned(job: ChainJob, linear: Linear) -> Contender:
    """Runs the blocks in PyTorch with channels last, gamma folded and an in-place residual."""
    _, width, length = job.inputs[0].shape

    def prepare(w: Block) -> Callable[[Any], Any]:
        taps = w["dwconv.weight"][:, :, None].contiguous(memory_format=torch.channels_last)
        up = linear(w["pwconv1.weight"], w["pwconv1.bias"], True)
        down = linear(w["pwconv2.weight"], w["pwconv2.bias"], False)

        def run(x: Any) -> Any:
            image = x.view(1, 1, length, width).permute(0, 3, 1, 2)
            h = functional.conv2d(image, taps, w["dwconv.bias"], padding=(0, 3), groups=width)
            h = h.permute(0, 2, 3, 1).reshape(length, width)
            h = functional.layer_norm(h, [width], w["norm.weight"], w["norm.bias"], EPSILON)
            return down(up(h)).add_(x)

        return run

    blocks = [prepare(as_tensors(without_gamma(block))) for block in job.blocks]

    def run_all(given: Tensor) -> Any:
        x = torch.from_numpy(given)[0].T.contiguous()
        for block in blocks:
            x = block(x)
        return x.T[None]

    return rotating(job.inputs, run_all)


def torch_peers(job: ChainJob) -> dict[str, Contender]:
    rows = job.inputs[0].shape[2]
    onednn, mkl = torch.ops.mkldnn, torch.ops.mkl

    def unfused(pack: Callable[[Any, Any], Any], product: Callable[..., Any]) -> Contender:
        def linear(weight: Any, bias: Any, gelu: bool) -> Callable[[Any], Any]:
            packed = pack(weight, bias)
            after = torch.ops.aten.gelu_ if gelu else lambda y: y
            return lambda x: after(product(x, *packed))

        return tuned(job, linear)

    def fused(weight: Any, bias: Any, gelu: bool) -> Callable[[Any], Any]:
        packed = onednn._reorder_linear_weight(weight, rows)
        activation: Any = ("gelu", [], "none") if gelu else ("none", [], "")
        return lambda x: onednn._linear_pointwise(x, packed, bias, *activation)

    if job.precision == "int8":
        dynamic = torch.ops.quantized.linear_dynamic
        return {"torch: dynamic int8": unfused(lambda w, b: (pack_int8(w, b), True), dynamic)}
    peers = {
        "torch: as published": rotating(job.inputs, as_published(job.blocks)),
        "torch: channels last": unfused(lambda w, b: (w, b), functional.linear),
        "torch: prepacked oneDNN": tuned(job, fused),
    }
    if torch.backends.mkl.is_available():
        peers["torch: prepacked MKL"] = unfused(
            lambda w, b: (mkl._mkl_reorder_linear_weight(w, rows), w, b, rows), mkl._mkl_linear
        )
    return peers


def chain_peers(job: ChainJob, threads: int) -> dict[str, Contender]:
    peers = torch_peers(job) | {
        "onnxruntime: as exported": onnx_peer("onnxruntime", job, threads, False, False)
    }
    if job.precision == "f32":
        peers["onnxruntime: Gemm"] = onnx_peer("onnxruntime", job, threads, True, True)
        peers["openvino: as exported"] = onnx_peer("openvino", job, threads, False, False)
        peers["openvino: Gemm"] = onnx_peer("openvino", job, threads, True, False)
    return peers
