"""A sample is a model with some calls to it, and NumPy's answers to those. See every_op.py."""

import dataclasses
import io
from collections.abc import Callable

import numpy as np
from safetensors.numpy import save

from harness import write_manifest
from routes import Answer, Call, ask
from rpcs import schema


@dataclasses.dataclass
class Case:
    inputs: dict
    parameters: dict
    # The expected outputs, apart from the state. It may also be a function that computes them from
    # the outputs that came.
    expected: dict | Callable
    # The error allowed in floats, as a share of the largest expected value. Integers must be equal.
    tolerance: float = 2e-5
    # If true, the call is sent with the state from the previous case's reply.
    continues: bool = False

    def check(self, answer, label):
        assert isinstance(answer, Answer), f"{label}: {answer}"
        found = {name: array for name, array in answer.arrays().items() if name != "state"}
        expected = self.expected(found) if callable(self.expected) else self.expected
        assert found.keys() == expected.keys(), f"{label}: got {list(found)}"
        for name, values in expected.items():
            assert found[name].shape == values.shape, f"{label}: {name} is {found[name].shape}"
            margin = self.tolerance * np.abs(values).max() if values.dtype.kind == "f" else 0
            np.testing.assert_allclose(found[name], values, 0, margin, err_msg=f"{label}: {name}")


@dataclasses.dataclass
class Sample:
    name: str
    op: str
    cases: dict
    # The op's options, as in a manifest. Built-in models have none.
    options: dict | None = None
    # The weights by name or, for a graph, the bytes of its ONNX file.
    tensors: dict | bytes | None = None
    file_type: str = "safetensors"

    @property
    def built_in(self):
        return self.options is None

    def weights(self):
        """Returns the bytes of the sample's weight file."""
        if self.file_type == "onnx":
            return self.tensors
        if self.file_type == "safetensors":
            return save(self.tensors)
        file = io.BytesIO()
        np.savez_compressed(file, **self.tensors)
        return file.getvalue()

    def save(self, folder):
        """Writes the sample's weight file, and returns its manifest entry."""
        file = f"{self.name}.{self.file_type}"
        (folder / file).write_bytes(self.weights())
        return {"name": self.name, "file": file, self.op: self.options}

    def answers(self, channel):
        """Runs each case and checks it against NumPy. Returns {name: (call, answer)}."""
        found, answer = {}, None
        for name, case in self.cases.items():
            state = {"state": answer.arrays()["state"]} if case.continues else {}
            call = Call(self.op, self.name, case.inputs | state, case.parameters)
            answer = ask(channel, call)
            case.check(answer, f"{self.name}, {name}")
            found[name] = call, answer
        return found


def save_samples(folder, samples):
    """Writes the samples' weight files and a manifest of them, and returns the manifest's path."""
    return write_manifest(folder, *[each.save(folder) for each in samples if not each.built_in])


def all_ops(connection):
    """Lists the ops that a manifest can name, and those that this server has built in."""
    config = schema().FindMessageTypeByName("lanewise.v1.ModelConfig")
    built_in = connection.rpc("Lanewise.ListModels")({}).built_in
    return {op.name for op in config.oneofs_by_name["op"].fields} | {each.op for each in built_in}
