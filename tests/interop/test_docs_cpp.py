"""The manual's C++ example, built with its CMake example against the installed tree."""

import numpy as np

from harness import NATIVE_BIN, gaussian, head_scores, output
from manual import ADDRESS, EXAMPLES


def test_the_example_prints_the_pick(server, client, tmp_path):
    # The manual has one example in each language. If it gains another, this test must build it too.
    (source,) = [example.text for example in EXAMPLES if example.language == "cpp"]
    (project,) = [example.text for example in EXAMPLES if example.language == "cmake"]
    (tmp_path / "main.cc").write_text(source.replace(ADDRESS, server.address))
    (tmp_path / "CMakeLists.txt").write_text(project)
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    output("cmake", "--install", NATIVE_BIN.parent, "--prefix", prefix)
    output("cmake", "-GNinja", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", build)

    weights = gaussian(0, 4, 64, 1024)
    client.upload("codes", {"w": weights}, heads={"weight": "w"})
    assert int(output(build / "app")) == head_scores(weights, np.ones((1, 1024)))[0, 3].argmax()
