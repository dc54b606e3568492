"""ONNX Runtime's session interface, on a server that nobody has to start."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._private_server import PrivateServer
from .clients import Client
from .sessions import RemoteSession


class Session(RemoteSession):
    """Takes the place of `onnxruntime.InferenceSession(path)`. It is thread-safe.

    The model runs on a private server, which ends when the session is closed or collected, or when
    this process ends.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: object = None,
        provider_options: object = None,
        *,
        seed: int | None = None,
        threads: int | None = None,
        server_flags: Sequence[str] = (),
    ) -> None:
        """Returns once the model is loaded.

        Args:
            path_or_bytes: An ONNX file or its contents, or a codec's folder or safetensors file.
            sess_options: ONNX Runtime's. Only `intra_op_num_threads` is read.
            providers: Ignored, as `provider_options` is.
            seed: For runs that give none.
            threads: By default, as many as this process has cores.
            server_flags: Further flags for `lanewise-server`, such as "--call-memory=2GB".
        """
        flags = list(server_flags)
        if threads := threads or getattr(sess_options, "intra_op_num_threads", 0):
            flags.append(f"--threads={threads}")
        model = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        if isinstance(model, Path):
            model = model.absolute()  # A copy may be made in another working folder.
        self._reopen = functools.partial(Session, model, seed=seed, server_flags=flags)
        if isinstance(model, Path) and (model.is_dir() or model.suffix == ".safetensors"):
            self._server = PrivateServer({}, [*flags, str(model)])
        else:
            self._server = PrivateServer({"model": model}, flags)
        self._server.wait()
        client = Client(self._server.address, timeout=math.inf)
        # Parts refer to the connection alone, and must be readable after their session is dropped.
        client._connection.keeps_alive = self._server
        listing = client.list_models()
        super().__init__(client, listing, next(iter(listing.models)), seed)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts a server of its own."""
        return self._reopen, ()

    def close(self) -> None:
        """Ends the server. Runs in flight, and later ones, fail with CancelledError."""
        self._client.close()
        self._server.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
