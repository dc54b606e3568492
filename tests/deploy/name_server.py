"""A DNS server on loopback, which gives every name the addresses that a test chooses."""

import contextlib
import socket
import socketserver
import struct
import threading

TYPE_A = b"\x00\x01"


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        question = query[12 : query.index(b"\0", 12) + 5]
        hosts = list(self.server.hosts) if question[-4:-2] == TYPE_A else []
        header = query[:2] + struct.pack(">5H", 0x8580, 1, len(hosts), 0, 0)
        # Each record points back at the question's name, and is of class IN with no time to live.
        records = [struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(h) for h in hosts]
        sender.sendto(header + question + b"".join(records), self.client_address)


@contextlib.contextmanager
def in_background(server):
    """Runs a server from the socketserver module on a background thread."""
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def name_server(hosts):
    """Runs the DNS server and yields its address. The list `hosts` may change while it runs."""
    with in_background(socketserver.UDPServer(("127.0.0.1", 0), Handler)) as server:
        server.hosts = hosts
        yield f"127.0.0.1:{server.server_address[1]}"
