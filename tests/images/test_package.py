"""The .deb, installed by apt in a clean Debian 12."""

import os

import numpy as np

from harness import gaussian, head_scores, output
from images import NATIVE, ROOT, RUN

SCRIPT = """
apt-get update -qq
apt-get install -qq --no-install-recommends /packages/lanewise_*.deb >/dev/null
cp /models/* .
lanewise init model.safetensors
lanewise check models.json
lanewise-server --models models.json &
for _ in $(seq 100); do lanewise health && break; sleep 0.2; done
model=$(sed -n 's/.*"name": *"\\([^"]*\\)".*/\\1/p' models.json)
lanewise call "$model" --input x.npy --output /models/index.npy
kill $!
wait $!
test -s /usr/share/doc/lanewise/copyright
test -s /usr/share/doc/lanewise/proto/lanewise/v1/manifest.proto
apt-get purge -qq lanewise >/dev/null
test ! -e /usr/bin/lanewise
"""


def test_the_package_runs_a_checkpoint(models, heads):
    x = gaussian(1, 5, 64)
    np.save(models / "x.npy", x)
    (package,) = (ROOT / "build" / "packages").glob(f"lanewise_*_{NATIVE}.deb")
    mounts = [f"--volume={package}:/packages/{package.name}:ro", f"--volume={models}:/models"]
    base = os.environ["LANEWISE_BASE_IMAGE"]
    output(*RUN, "--rm", *mounts, "--workdir=/root", base, "bash", "-ec", SCRIPT)
    np.testing.assert_array_equal(np.load(models / "index.npy"), head_scores(heads, x).argmax(-1))


def test_the_package_names_its_maintainer():
    (package,) = (ROOT / "build" / "packages").glob(f"lanewise_*_{NATIVE}.deb")
    assert output("dpkg-deb", "--field", package, "Maintainer").strip() == "The Lanewise project"
