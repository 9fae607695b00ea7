"""A forward proxy on loopback. Whatever host a request names, it goes to that port of 127.0.0.1."""

import http.client
import select
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# A reserved name, which only the proxy can reach.
HOST = "opserve.test"


class ForwardProxy(ThreadingHTTPServer):
    """`lose` counts the POSTs whose replies are still to be dropped, after the server has run them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.clients, self.credentials = [], set(), set()
        self.lose, self.refuses_tunnels = 0, False
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def record(self, target):
        self.server.requests.append(f"{self.command} {target}")
        self.server.clients.add(self.client_address)
        self.server.credentials.add(self.headers["proxy-authorization"])

    def forward(self):
        url = urlsplit(self.path)
        self.record(url.path)
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        upstream = http.client.HTTPConnection("127.0.0.1", url.port)
        upstream.request(self.command, f"{url.path}?{url.query}", body, headers)
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        if self.command == "POST" and self.server.lose:
            self.server.lose -= 1
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for header in reply.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = forward

    def do_CONNECT(self):
        self.record(self.path)
        if self.server.refuses_tunnels:
            self.send_error(403)
            return
        port = int(self.path.rpartition(":")[2])
        # A client that rejects the certificate resets the tunnel.
        with socket.create_connection(("127.0.0.1", port)) as upstream, suppress(ConnectionError):
            self.send_response_only(200)
            self.end_headers()
            other_end = {upstream: self.connection, self.connection: upstream}
            while data := (source := select.select(list(other_end), [], [])[0][0]).recv(65536):
                other_end[source].sendall(data)
        self.close_connection = True
