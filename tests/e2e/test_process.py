"""The server as a process: flags, older CPUs, idleness and memory."""

import os
import time

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import (
    ARCH,
    EMULATOR,
    METRICS,
    NATIVE_SERVER,
    SERVER,
    gaussian,
    serve,
    startup_error,
    write_manifest,
)

# Each entry has a CPU for qemu to emulate, its best instruction set, and a set that it lacks.
CPUS = {
    "x86_64": [("Nehalem", "scalar", "avx2"), ("Haswell", "avx2", "avx512")],
    "aarch64": [
        ("cortex-a53", "neon", "neondot"),
        ("neoverse-n1", "neondot", "neoni8mm"),
        ("max", "neoni8mm", "avx2"),
    ],
}


def answer_bits(server):
    result = server.infer("codes", {"top_k": 3}, x=gaussian(7, 5, 72))
    return list(result.get_response().raw_output_contents)


@pytest.mark.parametrize(("cpu", "best", "absent"), CPUS[ARCH])
def test_every_cpu_gives_the_native_bits(manifest, cpu, best, absent):
    with serve(manifest, command=NATIVE_SERVER) as native:
        expected = answer_bits(native)
    # qemu cannot run a sanitized program.
    program = SERVER if EMULATOR else [f"qemu-{ARCH}", *NATIVE_SERVER]
    command = [*program[:-1], "-cpu", cpu, program[-1]]
    with serve(manifest, command=command) as emulated:
        assert f"(isa {best}," in emulated.log
        assert answer_bits(emulated) == expected
    assert f"cannot run {absent}" in startup_error(manifest, "--isa", absent, command=command)


def test_flags(manifest, server):
    with serve(manifest, "--isa", "scalar", "--threads", "3", "--backend", "cpu") as forced:
        assert "(isa scalar, threads 3)" in forced.log
        assert answer_bits(forced) == answer_bits(server)
    one_cpu = str(min(os.sched_getaffinity(0)))
    with serve(manifest, command=["taskset", "-c", one_cpu, *SERVER]) as pinned:
        assert "threads 1)" in pinned.log
    assert "expected cpu or opencl" in startup_error(manifest, "--backend", "cuda")


# An emulator's own time and memory would count, so these two measure the native server.
def test_an_idle_server_sleeps(manifest):
    with serve(manifest, METRICS, "--threads", "4", command=NATIVE_SERVER) as server:
        server.infer("codes", x=gaussian(8, 1000, 72))
        before = server.cpu_seconds()
        time.sleep(5)
        assert server.cpu_seconds() - before < 0.05


@pytest.mark.parametrize(("dtype", "factor"), [(np.float32, 1.4), (ml_dtypes.bfloat16, 1.7)])
def test_peak_memory_on_the_headline_shape(tmp_path, dtype, factor):
    weights = gaussian(9, 15, 2048, 1024).astype(dtype)
    save_file({"w": weights}, tmp_path / "w.safetensors")
    entry = {"name": "codes", "file": "w.safetensors", "heads": {"weight": "w"}}
    with serve(write_manifest(tmp_path, entry), "--threads", "2", command=NATIVE_SERVER) as server:
        (tmp_path / "w.safetensors").unlink()
        for batch in [1, 16] * 5:
            server.infer("codes", x=gaussian(batch, batch, 15, 1024))
        assert server.status("VmHWM") * 1024 <= factor * weights.nbytes + 40e6
