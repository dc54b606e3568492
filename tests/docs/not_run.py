"""The examples that test_examples.py leaves out: by page, how each starts, and why."""

IMAGES = "needs a container engine; tests/images runs the same steps"
DEPLOY = "needs Docker or a cluster; tests/deploy validates the files"
CPP = "needs a compiler; tests/interop/test_docs_cpp.py installs, builds and runs it"
SPEECH = "needs the extra [speech] and a voice; tests/speech runs the same commands and clients"

NOT_RUN = {
    "README.md": {
        "./dev demo": ".ci/run runs both commands",
        "./dev wheels": "builds and downloads; tests/wheels takes the same steps",
    },
    "clients.md": {
        "./dev build && cmake --install": CPP,
        "cmake_minimum_required": CPP,
        "#include <iostream>": CPP,
    },
    "deployment.md": {
        "./dev images": IMAGES,
        "lw() {": IMAGES,
        "docker buildx build": "pushes to a registry; `./dev test images` builds that Dockerfile",
        "export MODELS=": DEPLOY,
        "resources:": DEPLOY,
        "./dev package": "needs root; tests/images/test_package.py installs it in a container",
    },
    "graphs.md": {"pip install './client/python[compare]'": "tests/voices/test_compare.py runs it"},
    "java.md": {"sudo apt-get install": "needs a JDK; tests/interop/test_java.py runs the script"},
    "manifest.md": {
        "./dev build": "builds and downloads; a seeded checkpoint stands in",
        "pip install './client/python[onnx]'": "needs ONNX and PyTorch; see `./dev test pytorch`",
    },
    "opencl.md": {"lanewise devices": "needs a GPU; tests/opencl runs the same on PoCL"},
    "performance.md": {"./dev bench": "downloads the peers, and takes minutes"},
    "speech.md": {
        "pip install": "downloads packages; tests/wheels takes the same steps",
        "lanewise-speech": SPEECH,
        "import openai": SPEECH,
    },
}


def entry_for(example):
    """Returns the opening text under which NOT_RUN lists the example, or None if it does not."""
    starts = NOT_RUN.get(example.page, {})
    return next((start for start in starts if example.text.startswith(start)), None)
