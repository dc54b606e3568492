"""The `sparse` suite: block-sparse int8 layers with requantised output, in process."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from native import LIBRARY, Bench, Handle, Tensor, bind
from sparse_peers import FBGEMM, X_SCALE, X_ZERO, Y_ZERO, Fbgemm, SparseJob, dense_peers, in_turn
from timing import Case, Cases, Contender, Row, Work

# As (N, M, K), from getSparseMatrixShapes in FBGEMM's src/spmmUtils.cc.
TWINS = [(1, 1027), (8, 512), (16, 128), (120, 512), (125, 300), (128, 120), (128, 176)]
TWINS += [(256, 512), (256, 5018), (2955, 512), (5018, 256)]
TWINS += [(512, inputs) for inputs in [128, 256, 2125, 3851, 4085]]
FBGEMM_SHAPES = [
    *[(1, 16, 128), (1, 128, 160), (1, 256, 160)],
    *[(rows, outputs, 197) for rows in [168, 176] for outputs in [8, 15]],
    *[(rows, *weight) for rows in [21, 22] for weight in TWINS],
    *[(side, side, side) for side in [128, 256, 512]],
]
SAME_LAYOUT = "ours in FBGEMM's layout"
# Calls rotate through as many layers as Qwen's predictor and Vocos have.
COPIES = {(3072, 1024): 5, (1536, 512): 8}
SHAPES = [*FBGEMM_SHAPES, *[(rows, *weight) for weight in COPIES for rows in [1, 16, 256]]]


def make_job(rows: int, outputs: int, inputs: int, percent: int) -> SparseJob:
    random = np.random.default_rng(0)

    def layer() -> Tensor:
        kept = np.repeat(random.random((outputs, -(-inputs // 4))) < percent / 100, 4, 1)
        weights: Tensor = random.integers(-128, 128, (outputs, inputs), np.int8) * kept[:, :inputs]
        return weights

    return SparseJob(
        [layer() for _ in range(COPIES.get((outputs, inputs), 1))],
        [random.integers(0, 128, (rows, inputs), np.uint8) for _ in range(3)],
        random.uniform(0.005, 0.02, outputs).astype(np.float32),
        0.003 * (inputs * percent) ** 0.5,
    )


def expected(job: SparseJob, number: int) -> Tensor:
    x, w = job.inputs[number % len(job.inputs)], job.layers[number % len(job.layers)]
    sums = ((x - np.float64(X_ZERO)) @ w.T.astype(np.float64)).astype(np.float32)
    factors = np.float32(X_SCALE) * job.scales / np.float32(job.y_scale)
    return np.asarray(np.clip(np.rint(sums * factors) + Y_ZERO, 0, 255))


def case(bench: Bench, shape: tuple[int, int, int], percent: int) -> Case:
    job = make_job(*shape, percent)
    rule = np.array([X_SCALE, X_ZERO, job.y_scale, Y_ZERO])
    fbgemm = Fbgemm(job)

    def pack(kernel: str, transposed: bool = False) -> list[Handle]:
        return [
            Handle("Sparse", bench, w, job.scales, rule, kernel, transposed) for w in job.layers
        ]

    def ours(layers: list[Handle], inputs: list[Tensor], y: Tensor | None = None) -> Contender:
        return in_turn([[bind("RunSparse", each, x, y) for x in inputs] for each in layers])

    packed = pack("auto")
    by_column = (pack("auto", True), [x.T.copy() for x in job.inputs])

    def check(number: int, result: Any) -> None:
        reference = expected(job, number)
        if isinstance(result, int):  # Ours or FBGEMM's, which keep their outputs only on request.
            y = np.empty(shape[:2], np.uint8)
            ours(packed, job.inputs, y)(number)
            np.testing.assert_array_equal(y, reference)
            ours(*by_column, y)(number)
            np.testing.assert_array_equal(y.reshape(shape[1::-1]).T, reference)
            result = fbgemm.result(number)
        result = result[0] if isinstance(result, list) else result
        result = result.int_repr() if getattr(result, "is_quantized", False) else result
        np.testing.assert_allclose(np.asarray(result), reference, atol=1)

    LIBRARY.SparseBytes.restype = ctypes.c_int64
    rows, outputs, inputs = shape
    bytes_read = LIBRARY.SparseBytes(packed[0].pointer) + rows * (inputs + outputs)
    return Case(
        ours(packed, job.inputs),
        {FBGEMM: fbgemm.contender(), **dense_peers(job, bench.threads)},
        check,
        Work(bytes_read, rows * outputs * inputs * percent // 100, True, len(job.layers)),
        {SAME_LAYOUT: ours(*by_column), "our dense kernel": ours(pack("dense"), job.inputs)},
        turn_seconds=0.012,
        times_every_library=True,
    )


def cases(bench: Bench) -> Cases:
    for shape in SHAPES:
        for percent in [5, 10, 20, 50]:
            yield (
                f"{shape[0]}x{shape[2]}->{shape[1]}, {percent}%",
                partial(case, bench, shape, percent),
            )


def comparisons(row: Row) -> dict[str, float]:
    """The ratios to sum up, besides that to the fastest peer."""
    dense = min(us for name, us in row["peers_us"].items() if name != FBGEMM) / row["ours_us"]
    at_20 = {"dense int8 at 20%": dense} if row["case"].endswith(" 20%") else {}
    fbgemm = row["peers_us"][FBGEMM]
    return {
        "FBGEMM": fbgemm / row["ours_us"],
        "FBGEMM, in its layout": fbgemm / row["references_us"][SAME_LAYOUT],
        **at_20,
    }
