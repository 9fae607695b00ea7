"""A loopback proxy in front of Redis that can lose a commit's reply."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        # The reply to the next command that holds these bytes is lost, with its connection.
        self.cut_after = None
        # Whether the proxy then goes down, until `down` is cleared.
        self.stays_down = self.down = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        doomed = threading.Event()
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.target_port)) as server:
            threading.Thread(target=self._relay_replies, args=(server, client, doomed), daemon=True).start()
            while (data := client.recv(1 << 20)) and not self.down:
                if self.cut_after and self.cut_after in data:
                    self.cut_after = None
                    doomed.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _relay_replies(self, server, client, doomed):
        with suppress(OSError):
            while (data := server.recv(1 << 20)) and not doomed.is_set():
                client.sendall(data)
            if doomed.is_set():
                self.down = self.stays_down
            client.shutdown(socket.SHUT_RDWR)

    def stop(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
