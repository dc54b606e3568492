"""A caller that sends a part of a request and then nothing, which gRPC's own clients cannot do."""

import socket
import struct

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
ACK = END_STREAM = 1
END_HEADERS = 4
INITIAL_WINDOW_SETTING = 4


class HalfSent:
    """One HTTP/2 connection. It keeps to the server's flow control."""

    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, port), timeout=120)
        self.incoming = self.socket.makefile("rb")
        self.initial_window = 65535
        # For each stream, the window that the server has granted less the bytes sent. Stream 0 is
        # the whole connection.
        self.granted = {0: 0}
        self.ended = {}  # The last frame of each stream that the server has ended.
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send_frame(SETTINGS, 0, 0, b"")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.incoming.close()
        self.socket.close()

    def send_frame(self, kind, flags, stream, body):
        self.socket.sendall(len(body).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + body)

    def read_frame(self):
        length = int.from_bytes(self.incoming.read(3))
        kind, flags, stream = struct.unpack(">BBI", self.incoming.read(6))
        body = self.incoming.read(length)
        if kind == SETTINGS and not flags & ACK:
            settings = dict(struct.iter_unpack(">HI", body))
            self.initial_window = settings.get(INITIAL_WINDOW_SETTING, self.initial_window)
            self.send_frame(SETTINGS, ACK, 0, b"")
        elif kind == PING and not flags & ACK:
            self.send_frame(PING, ACK, 0, body)
        elif kind == WINDOW_UPDATE:
            self.granted[stream] += int.from_bytes(body)
        elif kind == RESET or (kind == HEADERS and flags & END_STREAM):
            self.ended.setdefault(stream, body)

    def begin(self, rpc, claimed, sent):
        """Starts a request that claims to have `claimed` bytes, and returns its stream's number.

        It sends only `sent` bytes, or fewer if the server ends the stream first.
        """
        stream = 2 * len(self.granted) - 1
        self.granted[stream] = 0
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": f"/lanewise.v1.Lanewise/{rpc}",
            ":authority": "server",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        literals = (
            f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in headers.items()
        )
        self.send_frame(HEADERS, END_HEADERS, stream, "".join(literals).encode())
        piece = struct.pack(">BI", 0, claimed)
        while sent > 0 and stream not in self.ended:
            if min(65535 + self.granted[0], self.initial_window + self.granted[stream]) < len(
                piece
            ):
                self.read_frame()
                continue
            self.send_frame(DATA, 0, stream, piece)
            self.granted[0] -= len(piece)
            self.granted[stream] -= len(piece)
            sent -= len(piece)
            piece = bytes(16384)
        return stream

    def await_end(self, stream):
        while stream not in self.ended:
            self.read_frame()
        return self.ended[stream]
