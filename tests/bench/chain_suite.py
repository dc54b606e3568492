"""The `chain` suite: the shipped Vocos manifest on a server, against peers in process."""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from chain_peers import Block, ChainJob, as_published, chain_peers
from native import BUILD, Bench, Handle, Tensor, bind
from servers import serve_manifest
from timing import Case, Cases, Work, same_cores

MANIFEST = BUILD.parent / "docs" / "manifests" / "vocos.json"
WIDTH, INNER, TAPS, BLOCKS = 512, 1536, 7, 8
FRAMES = {"1 s": 94, "10 s": 938}
BYTES = {"f32": 4, "int8": 1}
# The largest error allowed, as a share of the norm of what the blocks add to x.
TOLERANCE = {"f32": 1e-5, "int8": 0.1}


def make_block(seed: int) -> Block:
    normal: Any = partial(np.random.default_rng(seed).standard_normal, dtype=np.float32)
    return {
        "dwconv.weight": normal((WIDTH, 1, TAPS)) / TAPS**0.5,
        "dwconv.bias": normal(WIDTH) / 10,
        "norm.weight": 1 + normal(WIDTH) / 10,
        "norm.bias": normal(WIDTH) / 10,
        "pwconv1.weight": normal((INNER, WIDTH)) / WIDTH**0.5,
        "pwconv1.bias": normal(INNER) / 10,
        "pwconv2.weight": normal((WIDTH, INNER)) / INNER**0.5,
        "pwconv2.bias": normal(WIDTH) / 10,
        "gamma": (1 + normal(WIDTH) / 10) / BLOCKS,
    }


def write_models(folder: Path, blocks: list[Block]) -> Path:
    """Writes a manifest with a copy of the Vocos model for each precision, named after it."""
    tensors = {
        f"backbone.convnext.{i}.{name}": value
        for i, block in enumerate(blocks)
        for name, value in block.items()
    }
    save_file(tensors, folder / "model.safetensors")
    models = []
    for precision in BYTES:
        models.append(json.loads(MANIFEST.read_text())["models"][0] | {"name": precision})
        for step in models[-1]["chain"]["steps"][0]["repeat"]["steps"]:
            step.get("dense", {})["precision"] = precision
    (folder / "models.json").write_text(json.dumps({"models": models}))
    return folder / "models.json"


def case(bench: Bench, client: Handle, blocks: list[Block], frames: int, precision: str) -> Case:
    inputs = list(np.random.default_rng(99).standard_normal((3, 1, WIDTH, frames), np.float32))
    expected = [y.numpy() for y in map(as_published(blocks), inputs[:2])]
    calls = [bind("CallChain", client, precision, x, None) for x in inputs]
    errors = []

    def error_of(number: int, y: Tensor) -> float:
        added = expected[number] - inputs[number]
        return float(np.linalg.norm(y - expected[number]) / np.linalg.norm(added))

    def check(number: int, result: Any) -> None:
        if isinstance(result, int):  # Our timed call returns no output, so call again to get it.
            result = np.empty_like(inputs[number])
            bind("CallChain", client, precision, inputs[number], result)()
            errors.append(error_of(number, result))
        assert error_of(number, np.asarray(result)) < TOLERANCE[precision]

    weights = BLOCKS * 2 * WIDTH * INNER
    return Case(
        lambda number: calls[number % len(calls)](),
        chain_peers(ChainJob(blocks, inputs, precision), bench.threads),
        check,
        Work(weights * BYTES[precision], weights * frames, precision == "int8"),
        notes=lambda: {"error_against_torch": float(f"{max(errors):.2g}")},
        turn_seconds=0.2,
        times_every_library=True,
    )


def cases(bench: Bench) -> Cases:
    blocks = [make_block(seed) for seed in range(BLOCKS)]
    with (
        same_cores(bench),
        tempfile.TemporaryDirectory() as folder,
        serve_manifest(bench, write_models(Path(folder), blocks)) as server,
    ):
        client = Handle("Client", server.address)
        for precision in BYTES:
            for audio, frames in FRAMES.items():
                name = f"8 Vocos blocks, {audio}, {precision}"
                yield name, partial(case, bench, client, blocks, frames, precision)
