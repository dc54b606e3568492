"""A dense layer in ONNX Runtime, OpenVINO, PyTorch and NumPy, in each way that could be fastest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from onnx import TensorProto
from onnx.helper import make_node

from native import Tensor
from onnx_session import RUNTIMES, runner
from timing import Contender

# With larger weights, ONNX Runtime's fastest int8 kernel saturates on CPUs without VNNI. Its docs
# advise this range, which costs no time.
REDUCED_RANGE = 63


@dataclass
class DenseJob:
    layers: list[Tensor]  # f32 [N, K]. Call n uses layer and input n, modulo their counts.
    inputs: list[Tensor]
    precision: str
    bias: Tensor | None
    residual: Tensor | None
    gelu: bool


def each_layer(
    job: DenseJob, inputs: list[Any], prepare: Callable[[Tensor], Callable[[Any], Any]]
) -> Contender:
    layers = [prepare(weight) for weight in job.layers]
    return lambda n: layers[n % len(layers)](inputs[n % len(inputs)])


def quantised(weight: Tensor, largest: int = 127) -> tuple[Tensor, Tensor]:
    steps = abs(weight).max(1) / largest
    return np.rint(weight / steps[:, None]).astype(np.int8), steps


def pack_int8(w: Any, bias: Any) -> Any:
    steps = torch.tensor(quantised(w.numpy())[1])
    codes = torch.quantize_per_channel(
        w, steps, torch.zeros(len(w), dtype=torch.long), 0, torch.qint8
    )
    return torch.ops.quantized.linear_prepack(codes, bias)


def onnx_peers(job: DenseJob, threads: int) -> dict[str, Contender]:
    def peer(
        library: str,
        product: Callable[[Tensor], tuple[list[Any], dict[str, Tensor]]],
        has_bias: bool = False,
    ) -> Contender:
        """Builds a peer from `product`, which gives the nodes and weights that take "x" to "y0".

        `has_bias` says that those nodes already add the bias, "b".
        """

        def prepare(weight: Tensor) -> Callable[[Tensor], Any]:
            nodes, weights = product(weight)
            extra = {} if job.residual is None else {"r": job.residual}
            steps = [("Add", ["b"])] * (job.bias is not None and not has_bias)
            steps += [("Gelu", [])] * job.gelu + [("Add", ["r"])] * len(extra)
            nodes += [
                make_node(op, [f"y{i}", *more], [f"y{i + 1}"]) for i, (op, more) in enumerate(steps)
            ]
            weights |= {} if job.bias is None else {"b": job.bias}
            run = runner(
                library,
                nodes,
                weights,
                {"x": job.inputs[0], **extra},
                [f"y{len(steps)}"],
                threads,
                len(job.layers) > 1,
            )
            return lambda x: run({"x": x, **extra})[0]

        return each_layer(job, job.inputs, prepare)

    def dynamic_int8(weight: Tensor) -> tuple[list[Any], dict[str, Tensor]]:
        codes, steps = quantised(weight, REDUCED_RANGE)
        node = make_node("DynamicQuantizeMatMul", ["x", "w", "s"], ["y0"], domain="com.microsoft")
        return [node], {"w": codes.T, "s": steps}

    def compressed(weight: Tensor) -> tuple[list[Any], dict[str, Tensor]]:
        """Stores the weights in 8 or 16 bits. OpenVINO widens them only as it multiplies."""
        product = make_node("Gemm", ["x", "wide"], ["y0"], transB=1)
        if job.precision == "int8":
            codes, steps = quantised(weight)
            widen = make_node("DequantizeLinear", ["w", "s"], ["wide"], axis=0)
            return [widen, product], {"w": codes, "s": steps}
        narrow = weight.astype(np.float16 if job.precision == "f16" else ml_dtypes.bfloat16)
        return [make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT), product], {"w": narrow}

    if job.precision != "f32":
        peers = {"openvino: compressed weights": peer("openvino", compressed)}
        if job.precision == "int8":
            peers["onnxruntime: DynamicQuantizeMatMul"] = peer("onnxruntime", dynamic_int8)
        return peers
    operands = ["x", "w"] + ["b"] * (job.bias is not None)
    first = [make_node("Gemm", ["w", "x"], ["t"], transB=1), make_node("Transpose", ["t"], ["y0"])]
    return {
        f"{library}: prepacked Gemm": peer(
            library, lambda w: ([make_node("Gemm", operands, ["y0"], transB=1)], {"w": w}), True
        )
        for library in RUNTIMES
    } | {"onnxruntime: Gemm, weights first": peer("onnxruntime", lambda w: ([*first], {"w": w}))}


def torch_peers(job: DenseJob) -> dict[str, Contender]:
    rows = len(job.inputs[0])
    onednn, mkl, fbgemm = torch.ops.mkldnn, torch.ops.mkl, torch.ops.quantized
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}.get(job.precision, torch.float32)
    bias, residual = (
        None if each is None else torch.tensor(each).to(dtype) for each in (job.bias, job.residual)
    )

    def peer(
        pack: Callable[[Any], Any],
        product: Callable[[Any, Any], Any],
        fused: bool = False,
        x_dtype: Any = dtype,
    ) -> Contender:
        def run(x: Any, packed: Any) -> Any:
            y = product(x, packed)
            y = torch.nn.functional.gelu(y) if job.gelu and not fused else y
            return y if residual is None else y.add_(residual)

        def prepare(weight: Tensor) -> Callable[[Any], Any]:
            packed = pack(torch.tensor(weight).to(x_dtype))
            return lambda x: run(x, packed)

        return each_layer(job, [torch.tensor(x).to(x_dtype) for x in job.inputs], prepare)

    if job.precision == "int8":
        return {
            "torch: dynamic int8": peer(
                lambda w: pack_int8(w, bias), lambda x, w: fbgemm.linear_dynamic(x, w, True)
            )
        }

    def linear(x: Any, w: Any) -> Any:
        return torch.nn.functional.linear(x, w, bias)

    peers = {
        "torch: linear": peer(lambda w: w, linear),
        "torch: linear, [K, N]": peer(lambda w: w.T.contiguous().T, linear),
    }
    if bias is None:
        peers["torch: mm, weights first"] = peer(lambda w: w, lambda x, w: (w @ x.T).T)
    native = {
        "f32": True,
        "bf16": onednn._is_mkldnn_bf16_supported(),
        "f16": onednn._is_mkldnn_fp16_supported(),
    }
    if native[job.precision]:
        activation: Any = ("gelu", [], "none") if job.gelu else ("none", [], "")
        peers["torch: prepacked oneDNN"] = peer(
            lambda w: onednn._reorder_linear_weight(w, rows),
            lambda x, w: onednn._linear_pointwise(x, w, bias, *activation),
            True,
        )
    if job.precision == "f32" and torch.backends.mkl.is_available():
        peers["torch: prepacked MKL"] = peer(
            lambda w: (mkl._mkl_reorder_linear_weight(w, rows), w),
            lambda x, w: mkl._mkl_linear(x, *w, bias, rows),
        )
    if job.precision == "f16" and "fbgemm" in torch.backends.quantized.supported_engines:
        peers["torch: FBGEMM f16"] = peer(
            lambda w: fbgemm.linear_prepack_fp16(w, None),
            fbgemm.linear_dynamic_fp16,
            x_dtype=torch.float32,
        )
    return peers


def numpy_peers(job: DenseJob) -> dict[str, Contender]:
    def prepare(weight_by_input: Tensor) -> Callable[[Tensor], Tensor]:
        def run(x: Tensor) -> Tensor:
            y: Tensor = x @ weight_by_input
            for term in (job.bias, job.residual):
                if term is not None:
                    y += term
            return y

        return run

    return {
        "numpy: matmul": each_layer(job, job.inputs, lambda w: prepare(w.copy().T)),
        "numpy: matmul, [K, N]": each_layer(job, job.inputs, lambda w: prepare(w.T.copy())),
    }


def dense_peers(job: DenseJob, threads: int) -> dict[str, Contender]:
    """Returns the peers that can hold the weights in the job's precision.

    NumPy is left out of jobs with a GELU, because it has no erf.
    """
    peers = torch_peers(job) | onnx_peers(job, threads)
    if job.precision == "f32" and not job.gelu:
        peers |= numpy_peers(job)
    return peers
