"""A `lanewise-server` that belongs to this process, and ends with it."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from .errors import FailedPreconditionError, InvalidArgumentError, UnavailableError

_PROGRAM = "lanewise-server"
_BUNDLED = Path(__file__).parent / "bin"
_FAILED_START, _BAD_FLAGS = 1, 2  # The server's exit statuses.
# The start of the log's line about a failed start. It is cut off, since it names a temporary
# manifest that the caller knows nothing of.
_LOG_PREFIX = re.compile(r'.*?\[error\] (.*/models\.json: model "\w+": graph: )?')
_MOST_SOCKET_PATH_BYTES = 107


def _find_program() -> str:
    folders = os.pathsep.join([str(_BUNDLED), *os.get_exec_path()])
    if program := shutil.which(_PROGRAM, path=folders):
        return program
    raise FailedPreconditionError(
        f"this installation of lanewise is only the client, and {_PROGRAM} is not on PATH; "
        "install the wheel for Linux on x86-64 or ARM64, or call a server on another machine"
    )


def _end_with_this_process(lifeline: int, pid: int) -> None:
    """Has the kernel send SIGTERM to `pid` when the pipe that `lifeline` reads loses its writer.

    That happens however this process ends. Linux's own parent-death signal would not do, since it
    comes as soon as the thread that started the child has ended.
    """
    import fcntl  # Not at the top, since the client also runs on Windows.

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, pid)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGTERM)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _stop(owner: int, folder: Path, processes: Sequence[subprocess.Popen[bytes]]) -> None:
    if os.getpid() != owner:
        return  # The child of a fork leaves the server to its parent.
    for process in processes:
        with process:
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


class PrivateServer:
    """Listens on a unix socket, in a new folder that only this user can enter.

    It loads its models while the caller does other work, until `wait`.
    """

    def __init__(
        self,
        graphs: Mapping[str, Path | bytes],
        arguments: Sequence[str] = (),
        program: str | None = None,
    ) -> None:
        """`graphs` are ONNX files or their contents, by name. `arguments` go to the server.

        `program` is the server to run. By default it is the wheel's own, or else the one on PATH.
        """
        program = program or _find_program()
        folder = Path(tempfile.mkdtemp(prefix="lanewise-"))
        started: list[subprocess.Popen[bytes]] = []
        self.close = weakref.finalize(self, _stop, os.getpid(), folder, started)
        socket = folder / "socket"
        if len(os.fsencode(socket)) > _MOST_SOCKET_PATH_BYTES:
            self.close()
            raise FailedPreconditionError(
                f"TMPDIR: {folder.parent} is too long a path for a unix socket; set a shorter one"
            )
        self.address = f"unix:{socket}"
        manifest = _write_manifest(folder, graphs)
        # `wait` looks for a line of the log, which a higher level would hide.
        flags = [f"--models={manifest}", f"--listen={self.address}", "--log-level=info"]
        lifeline, writer = os.pipe()
        weakref.finalize(self, os.close, writer)
        try:
            self._process = subprocess.Popen(
                [program, *flags, *arguments],
                # LANEWISE_ variables are meant for other servers, and could open a port.
                env={k: v for k, v in os.environ.items() if not k.startswith("LANEWISE_")},
                stdin=lifeline,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                # This keeps Ctrl-C from the server, which must outlast an interrupt in a notebook.
                start_new_session=True,
            )
            started.append(self._process)
            _end_with_this_process(lifeline, self._process.pid)
        finally:
            os.close(lifeline)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> None:
        """Waits until the server is listening. If it cannot start, this raises its reason."""
        assert self._process.stderr is not None
        lines = []
        # The server goes on without its log once this is closed.
        with self._process.stderr as log:
            for line in log:
                if b"listening on unix:" in line:
                    return
                lines.append(line.decode(errors="replace").strip())
        status = self._process.wait()
        self.close()
        if status == _FAILED_START and lines:
            raise InvalidArgumentError(_LOG_PREFIX.sub("", lines[-1], 1))
        kind = InvalidArgumentError if status == _BAD_FLAGS else UnavailableError
        raise kind(f"{_PROGRAM} ended with status {status}: {' '.join(lines[-3:])}")


def _write_manifest(folder: Path, graphs: Mapping[str, Path | bytes]) -> Path:
    models = []
    for name, graph in graphs.items():
        file = graph.absolute() if isinstance(graph, Path) else folder / f"{name}.onnx"
        if isinstance(graph, bytes):
            file.write_bytes(graph)
        models.append({"name": name, "file": str(file), "graph": {}})
    manifest = folder / "models.json"
    manifest.write_text(json.dumps({"models": models}))
    return manifest
