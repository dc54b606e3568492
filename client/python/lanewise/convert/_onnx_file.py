"""Opens an ONNX file, and reads the tensors that it stores, in itself or in files beside it."""

import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Array
from ._checkpoint import ConvertError, import_extra


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self._onnx = import_extra("onnx")
        self._path = path
        model = self._onnx.load(path, format="protobuf", load_external_data=False)
        if model.functions:
            model = importlib.import_module("onnx.inliner").inline_local_functions(model)
        self.graph = model.graph

    def initialisers(self, graph: Any) -> dict[str, Array]:
        found = {tensor.name: self._dense(tensor) for tensor in graph.initializer}
        return found | {each.values.name: self._sparse(each) for each in graph.sparse_initializer}

    def constants(self, graph: Any) -> Iterator[tuple[str, Array]]:
        """Yields the values of Constant nodes, except those given as plain integers or text."""
        for node in (node for node in graph.node if node.op_type == "Constant"):
            for attribute in node.attribute:
                if attribute.name == "value":
                    yield node.output[0], self._dense(attribute.t)
                elif attribute.name == "sparse_value":
                    yield node.output[0], self._sparse(attribute.sparse_tensor)
                elif attribute.name in ("value_float", "value_floats"):
                    yield node.output[0], np.array(attribute.floats or attribute.f, np.float32)

    def _sparse(self, sparse: Any) -> Array:
        values, indices = self._dense(sparse.values), self._dense(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        places = np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)
        dense[places] = values
        return dense

    def _dense(self, tensor: Any) -> Array:
        if tensor.data_location == tensor.EXTERNAL:
            data = self._external_bytes(tensor)
            tensor = type(tensor)(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return np.asarray(self._onnx.numpy_helper.to_array(tensor))

    def _external_bytes(self, tensor: Any) -> bytes:
        """Reads a tensor's external data. onnx could, but it refuses every symbolic link."""
        entry = self._onnx.external_data_helper.ExternalDataInfo(tensor)
        where = f"{tensor.name!r} is in the file {entry.location!r}"
        path = self._beside(entry.location)
        if path is None:
            raise ConvertError(f"{where}, which is outside the model's folder")
        if not path.is_file():
            raise ConvertError(f"{where}, which is missing")
        start, size = entry.offset or 0, path.stat().st_size
        end = size if entry.length is None else start + entry.length
        if not 0 <= start <= end <= size:
            raise ConvertError(f"{where}, which is cut off before bytes {start} to {end}")
        with path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def _beside(self, location: str) -> Path | None:
        """The file that a location names, if a model may read it. The server has the same rule."""
        if os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",):
            return None
        folder = self._path.parent.resolve()
        target = (folder / location).resolve()
        # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
        allowed = target.is_relative_to(folder) or target.parent == self._path.resolve().parent
        return target if allowed else None
