"""Head argmax in ONNX Runtime, OpenVINO, PyTorch and NumPy, in each layout that could be fastest.

Inputs are put in each peer's layout ahead of the timing. Each returns its picks by head.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from onnx.helper import make_node

from heads_job import HeadsJob
from native import Tensor
from onnx_session import runner
from timing import Contender, rotating


def onnx_peers(library: str, job: HeadsJob, threads: int) -> dict[str, Contender]:
    heads, vocab, width = job.weights.shape
    xs = [np.ascontiguousarray(job.by_head(x)) for x in job.inputs]
    batch = xs[0].shape[1]
    k = {"k": np.array([job.top_k])}

    def pick(scores: str, out: str) -> Any:
        if job.top_k:
            return make_node("TopK", [scores, "k"], [out + "_values", out])
        return make_node("ArgMax", [scores], [out], axis=-1, keepdims=0)

    def one_graph(
        nodes: list[Any], weights: dict[str, Tensor], inputs: Sequence[Tensor]
    ) -> Contender:
        run = runner(
            library, [*nodes, pick("s", "y")], weights | k, {"x": inputs[0]}, ["y"], threads
        )
        return rotating(inputs, lambda x: run({"x": x})[0])

    def head_graphs(weights_first: bool) -> Contender:
        """Builds one graph with a product for each head, so that all heads cost only one call."""
        nodes, weights = [], dict(k)
        for h in range(heads):
            x, w, s = f"x{h}", f"w{h}", f"s{h}"
            if weights_first:
                weights[w] = job.weights[h]
                nodes.append(make_node("Gemm", [w, x], [s + "t"], transB=1))
                nodes.append(make_node("Transpose", [s + "t"], [s]))
            else:
                weights[w] = job.weights[h].T
                nodes.append(make_node("MatMul", [x, w], [s]))
            nodes.append(pick(s, f"y{h}"))
        feeds = [{f"x{h}": x[h] for h in range(heads)} for x in xs]
        run = runner(library, nodes, weights, feeds[0], [f"y{h}" for h in range(heads)], threads)
        return rotating(feeds, run)

    peers = {
        f"{library}: prepacked MatMul for each head": head_graphs(False),
        f"{library}: Gemm for each head, weights first": head_graphs(True),
    }
    if job.in_turn or heads == 1:
        return peers
    stacked = {"w": job.weights.swapaxes(1, 2)}
    peers[f"{library}: batched MatMul"] = one_graph(
        [make_node("MatMul", ["x", "w"], ["s"])], stacked, xs
    )
    if job.inputs[0].ndim == 2:
        nodes = [
            make_node("MatMul", ["x", "w"], ["flat"]),
            make_node("Reshape", ["flat", "to"], ["s"]),
        ]
        weights = {"w": job.weights.reshape(-1, width).T, "to": np.array([batch, heads, vocab])}
        fused = one_graph(nodes, weights, job.inputs)
        peers[f"{library}: one prepacked MatMul"] = lambda n: fused(n).swapaxes(0, 1)
    return peers


def torch_peers(job: HeadsJob) -> dict[str, Contender]:
    dtype = torch.float32 if job.weights.dtype == np.float32 else torch.bfloat16
    w = torch.from_numpy(job.weights.astype(np.float32)).to(dtype)
    w_t = w.transpose(1, 2).contiguous()
    xs = [torch.tensor(job.by_head(x)).to(dtype).contiguous() for x in job.inputs]
    batch = xs[0].shape[1]

    def pick(scores: Any) -> Any:
        return scores.topk(job.top_k).indices if job.top_k else scores.argmax(-1)

    def each_head(product: Callable[[Any, Any], Any], weights: Sequence[Any]) -> Contender:
        return rotating(
            xs, lambda x: [pick(product(*pair)) for pair in zip(x, weights, strict=True)]
        )

    peers = {
        "torch: linear for each head": each_head(torch.nn.functional.linear, list(w)),
        "torch: mm for each head, weights first": each_head(lambda x, w: (w @ x.T).T, list(w)),
        "torch: mm for each head, [D, V]": each_head(torch.mm, list(w_t)),
    }
    onednn, mkl = torch.ops.mkldnn, torch.ops.mkl
    if dtype == torch.float32 or onednn._is_mkldnn_bf16_supported():
        peers["torch: prepacked oneDNN linear"] = each_head(
            lambda x, w: onednn._linear_pointwise(x, w, None, "none", [], ""),
            [onednn._reorder_linear_weight(head, batch) for head in w],
        )
    if dtype == torch.float32 and torch.backends.mkl.is_available():
        peers["torch: prepacked MKL linear"] = each_head(
            lambda x, pair: mkl._mkl_linear(x, *pair, None, batch),
            [(mkl._mkl_reorder_linear_weight(head, batch), head) for head in w],
        )
    if not job.in_turn:
        peers["torch: bmm"] = rotating(xs, lambda x: pick(torch.bmm(x, w.mT)))
        peers["torch: bmm, [H, D, V]"] = rotating(xs, lambda x: pick(torch.bmm(x, w_t)))
    return peers


def numpy_peers(job: HeadsJob) -> dict[str, Contender]:
    w = job.weights.copy()
    w_t = np.ascontiguousarray(w.swapaxes(1, 2))
    xs = [np.ascontiguousarray(job.by_head(x)) for x in job.inputs]

    def pick(scores: Tensor) -> Any:
        return (
            scores.argpartition(-job.top_k)[..., -job.top_k :] if job.top_k else scores.argmax(-1)
        )

    def peer(product: Callable[[Tensor, Tensor], Tensor], weights: Tensor) -> Contender:
        if job.in_turn:
            return rotating(
                xs, lambda x: [pick(product(*pair)) for pair in zip(x, weights, strict=True)]
            )
        return rotating(xs, lambda x: pick(product(x, weights)))

    return {
        "numpy: matmul, weights first": peer(lambda x, w: (w @ x.mT).mT, w),
        "numpy: matmul, [D, V]": peer(np.matmul, w_t),
    }


def heads_peers(job: HeadsJob, threads: int) -> dict[str, Contender]:
    # On CPUs, only PyTorch multiplies bf16 weights as they are stored.
    if job.weights.dtype != np.float32:
        return torch_peers(job)
    peers = onnx_peers("onnxruntime", job, threads) | onnx_peers("openvino", job, threads)
    return peers | torch_peers(job) | numpy_peers(job)
