"""A cable to a port on loopback, which counts what the client sends and can be cut or frozen."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.sent = 0
        self.cut_after = None
        self.frozen = False
        self._destination = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client):
        with client, socket.create_connection(("127.0.0.1", self._destination)) as server, suppress(OSError):
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if self.frozen:
                    continue
                if source is server:
                    client.sendall(data)
                    continue
                server.sendall(data if self.cut_after is None else data[: self.cut_after - self.sent])
                self.sent += len(data)
                if self.cut_after is not None and self.sent >= self.cut_after:
                    return
