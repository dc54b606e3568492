"""The `sparse` suite: block-sparse int8 layers with requantised output.

Ours is a model on a server, timed by the reply's compute_us.
"""

import statistics
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from native import Bench, Tensor
from servers import serve_models
from sparse_peers import FBGEMM, X_SCALE, X_ZERO, Y_ZERO, Fbgemm, SparseJob, dense_peers, in_turn
from timing import Case, Cases, Contender, Row, Work, same_cores
from voice_suite import lanewise

# The shapes come from getSparseMatrixShapes in FBGEMM's src/spmmUtils.cc. FBGEMM_SHAPES has them as
# (N, M, K). TWINS has the (M, K) that are run with both 21 and 22 rows.
TWINS = [(1, 1027), (8, 512), (16, 128), (120, 512), (125, 300), (128, 120), (128, 176)]
TWINS += [(256, 512), (256, 5018), (2955, 512), (5018, 256)]
TWINS += [(512, inputs) for inputs in [128, 256, 2125, 3851, 4085]]
FBGEMM_SHAPES = [
    *[(1, 16, 128), (1, 128, 160), (1, 256, 160)],
    *[(rows, outputs, 197) for rows in [168, 176] for outputs in [8, 15]],
    *[(rows, *weight) for rows in [21, 22] for weight in TWINS],
    *[(side, side, side) for side in [128, 256, 512]],
]
# Each layer is served in three ways, with these options. The first is the one that is compared.
USUAL, SAME_LAYOUT, DENSE_KERNEL = "ours", "ours in FBGEMM's layout", "our dense kernel"
VARIANTS = {USUAL: {}, SAME_LAYOUT: {"x_layout": "KN"}, DENSE_KERNEL: {"kernel": "dense"}}
# Calls rotate through as many layers as Qwen's predictor and Vocos have.
COPIES = {(3072, 1024): 5, (1536, 512): 8}
SHAPES = [*FBGEMM_SHAPES, *[(rows, *weight) for weight in COPIES for rows in [1, 16, 192, 256]]]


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


def model_name(variant: str, layer: int) -> str:
    return f"m{list(VARIANTS).index(variant)}-{layer}"


def serve_layers(bench: Bench, job: SparseJob, resources: ExitStack) -> Any:
    """Gives a client of a server that has every variant of every layer."""
    folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
    options = {"weight": "weight", "weight_scales": "scales", "x_scale": X_SCALE}
    options |= {"x_zero_point": X_ZERO, "y_scale": job.y_scale, "y_zero_point": Y_ZERO}
    entries = []
    for layer, weight in enumerate(job.layers):
        file = f"{layer}.safetensors"
        save_file({"weight": weight, "scales": job.scales}, folder / file)
        entries += [
            {"name": model_name(variant, layer), "file": file, "sparse": options | own}
            for variant, own in VARIANTS.items()
        ]
    server = resources.enter_context(serve_models(bench, folder, entries))
    return resources.enter_context(lanewise.Client(server.address))


def median_compute_us(contender: Contender) -> float:
    warm_up, timed = 10, 20
    times = [contender(number).compute_us for number in range(warm_up + timed)]
    return float(statistics.median(times[warm_up:]))


def case(bench: Bench, shape: tuple[int, int, int], percent: int, resources: ExitStack) -> Case:
    job = make_job(*shape, percent)
    fbgemm = Fbgemm(job)
    client = serve_layers(bench, job, resources)

    def served(variant: str) -> Contender:
        xs = [x.T.copy() for x in job.inputs] if variant == SAME_LAYOUT else job.inputs
        models = [model_name(variant, layer) for layer in range(len(job.layers))]
        return in_turn([[partial(client.sparse_matmul, model, x) for x in xs] for model in models])

    ours = {variant: served(variant) for variant in VARIANTS}

    def check(number: int, result: Any) -> None:
        reference = expected(job, number)
        if hasattr(result, "compute_us"):
            np.testing.assert_array_equal(result.y, reference)
            np.testing.assert_array_equal(ours[SAME_LAYOUT](number).y.T, reference)
            np.testing.assert_array_equal(ours[DENSE_KERNEL](number).y, reference)
            return
        if isinstance(result, int):  # FBGEMM's timed call returns no output, so run it again.
            result = fbgemm.result(number)
        result = result[0] if isinstance(result, list) else result
        result = result.int_repr() if getattr(result, "is_quantized", False) else result
        np.testing.assert_allclose(np.asarray(result), reference, atol=1)

    rows, outputs, inputs = shape
    weight_bytes = client.list_models().models[model_name(USUAL, 0)].weight_bytes
    return Case(
        ours[USUAL],
        {FBGEMM: fbgemm.contender(), **dense_peers(job, bench.threads)},
        check,
        Work(
            weight_bytes + rows * (inputs + outputs),
            rows * outputs * inputs * percent // 100,
            True,
            len(job.layers),
        ),
        notes=lambda: {each: median_compute_us(ours[each]) for each in (SAME_LAYOUT, DENSE_KERNEL)},
        turn_seconds=0.012,
        times_every_library=True,
        our_time_us=lambda result: result.compute_us,
    )


def cases(bench: Bench) -> Cases:
    with same_cores(bench):
        for shape in SHAPES:
            for percent in [5, 10, 20, 50]:
                with ExitStack() as resources:  # The case's server ends before the next begins.
                    yield (
                        f"{shape[0]}x{shape[2]}->{shape[1]}, {percent}%",
                        partial(case, bench, shape, percent, resources),
                    )


def comparisons(row: Row) -> dict[str, float]:
    """Returns the further ratios that the summary reports, besides the one to the fastest peer."""
    dense = min(us for name, us in row["peers_us"].items() if name != FBGEMM) / row["ours_us"]
    at_20 = {"dense int8 at 20%": dense} if row["case"].endswith(" 20%") else {}
    fbgemm = row["peers_us"][FBGEMM]
    return {
        "FBGEMM": fbgemm / row["ours_us"],
        "FBGEMM, in its layout": fbgemm / row["notes"][SAME_LAYOUT],
        **at_20,
    }
