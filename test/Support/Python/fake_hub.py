"""A Hugging Face hub and its file storage, on loopback, with injectable faults."""

import contextlib
import hashlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0" * 20


@dataclass
class Request:
    method: str
    path: str
    authorization: str | None
    range: str | None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        request = Request(
            self.command, self.path, *map(self.headers.get, ("Authorization", "Range"))
        )
        if self.server is hub.storage_server:
            hub.storage_requests.append(request)
            self.send_file(hub.storage_faults.pop(0) if hub.storage_faults else None)
        else:
            hub.requests.append(request)
            self.send_metadata()

    def send_headers(self, status, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def read_file(self):
        path = self.server.hub.directory / self.path.rpartition("/")[2]
        return path.read_bytes() if path.is_file() else None

    def send_metadata(self):
        hub, data = self.server.hub, self.read_file()
        if hub.errors:
            status, code = hub.errors.pop(0)
            self.send_headers(status, {"X-Error-Code": code, "Retry-After": 0})
        elif self.path.startswith("/me/renamed/"):
            self.send_headers(307, {"Location": self.path.replace("renamed", "model")})
        elif data is None:
            self.send_headers(404, {"X-Error-Code": "EntryNotFound"})
        else:
            headers = {
                "Location": f"http://127.0.0.1:{hub.storage_server.server_port}{self.path}",
                "X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"',
                "X-Linked-Size": len(data),
                "X-Repo-Commit": COMMIT,
            }
            self.send_headers(302, headers)

    def send_file(self, fault):
        data, byte_range = self.read_file(), self.headers["Range"]
        if isinstance(fault, int):
            self.send_headers(fault, {"Retry-After": 0})
            return
        if fault == "stall":
            self.send_headers(200, {"Content-Length": len(data)})
            self.rfile.read(1)
            return
        if byte_range and fault != "ignore range":
            start = int(byte_range.removeprefix("bytes=").removesuffix("-"))
            content_range = f"bytes {start}-{len(data) - 1}/{len(data)}"
            data = data[start:]
            self.send_headers(206, {"Content-Length": len(data), "Content-Range": content_range})
        else:
            self.send_headers(200, {"Content-Length": len(data)})
        body = {"disconnect": data[:1000], "corrupt": data[::-1]}.get(fault, data)
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)


class FakeHub:
    """Serves `directory` as me/model. As the real hub does, it redirects to another server."""

    def __init__(self, directory):
        self.directory = directory
        self.requests, self.storage_requests = [], []
        # The (status, X-Error-Code) of the hub's next responses.
        self.errors = []
        # For the storage's next responses: a status, or a fault that `send_file` knows.
        self.storage_faults = []
        self.server, self.storage_server = self.start_server(), self.start_server()
        self.endpoint = f"http://127.0.0.1:{self.server.server_port}"

    def start_server(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return server

    def close(self):
        for server in (self.server, self.storage_server):
            server.shutdown()
            server.server_close()
