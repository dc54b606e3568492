"""Runs ONNX models on a server, each in place of the one before."""

import contextlib

import numpy as np

from harness import serve, write_manifest
from routes import RUN, Call
from rpcs import Connection


@contextlib.contextmanager
def runner(folder, *flags, **options):
    """Starts a server, and yields a function that uploads an ONNX model to it and calls that."""
    with (
        serve(write_manifest(folder), "--admin", *flags, **options) as server,
        Connection(server.address) as connection,
    ):

        def upload(model):
            connection.upload_file({"name": "m", "graph": {}}, model.SerializeToString())

        def run(model, inputs, **parameters):
            upload(model)
            call = Call("graph", "m", inputs, parameters)
            return RUN.answer(connection.rpc("Lanewise.Run")(RUN.request(call).SerializeToString()))

        run.upload, run.channel = upload, connection.channel
        yield run


def assert_close(answer, expected, label="", **tolerances):
    found = answer.arrays()
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape), label
        if values.dtype.kind in "iub":
            np.testing.assert_array_equal(found[name], values, label)
        else:
            wide = [each.astype(np.float64) for each in (found[name], values)]
            np.testing.assert_allclose(*wide, err_msg=label, **tolerances)
