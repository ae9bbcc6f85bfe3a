"""Object stores on loopback: a real SeaweedFS, and a web server that can be slow or rude."""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from collections import namedtuple
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

BUCKET = "s3://data"
_PORTS = ["master.port", "volume.port", "filer.port", "s3.port"]
_KEYS = {"access_key_id": "made-up", "secret_access_key": "made-up-secret"}

Request = namedtuple("Request", "method path headers port")


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def seaweed(folder):
    """Start SeaweedFS in `folder`, and give the storage options for BUCKET."""
    obstore = pytest.importorskip("obstore")
    weed = shutil.which("weed") or pytest.skip("SeaweedFS (`weed`) is not on PATH")
    names = [*_PORTS, *(f"{name}.grpc" for name in _PORTS)]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    credentials = {"accessKey": _KEYS["access_key_id"], "secretKey": _KEYS["secret_access_key"]}
    identity = {"name": "test", "credentials": [credentials], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        *(weed, f"-logdir={folder}", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=32"),
        *("-s3", "-s3.ip.bind=127.0.0.1", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"),
        *(f"-{name}.localSocket={folder / name}" for name in ("filer", "s3")),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    options = {"endpoint": f"http://127.0.0.1:{ports['s3.port']}", "region": "us-east-1", **_KEYS}
    store = obstore.store.from_url(
        BUCKET, client_options={"allow_http": True}, retry_config={"max_retries": 0}, **options
    )
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 90
        while True:
            try:
                store.put("ready", b"")  # An administrator's first write makes the bucket.
                break
            except (obstore.exceptions.BaseError, FileNotFoundError) as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"SeaweedFS did not start: {error}\n{(folder / 'log').read_text()[-2000:]}")
                time.sleep(0.1)
        yield options
    finally:
        process.kill()
        process.wait()


class WebServer(ThreadingHTTPServer):
    """Serves a folder with ranges, and is S3 enough for `options`: a bucket is a folder in it.

    Each request whose method is in `faulty` takes the next of `faults`: "drop", "cut", "flip", "busy",
    "stall" or a status. `intercept` may answer a request with a status and headers.
    """

    request_queue_size = 128

    def __init__(self, folder, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay = folder, delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.etags, self.ranges, self.missing = [], True, True, 404
        self.options = {"endpoint": self.url, "region": "us-east-1", **_KEYS}
        self.faulty, self.intercept = {"GET"}, lambda request: None
        self.requests = []  # The method, path, headers and client's port of each.
        self.served = []  # The name and length of each body.
        self.busy = self.most_at_once = 0
        self.lock, self.stopping = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        with server.lock:
            fault = server.faults.pop(0) if server.faults and self.command in server.faulty else None
            server.requests.append(Request(self.command, self.path, self.headers, self.client_address[1]))
            server.busy += 1
            server.most_at_once = max(server.most_at_once, server.busy)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.stopping.wait(60 if fault == "stall" else server.delay)
        with server.lock:
            server.busy -= 1
        url = urlsplit(self.path)
        path = server.folder / unquote(url.path[1:])
        self.close_connection = fault in ("drop", "cut", "stall")
        if fault in ("drop", "stall"):
            return
        if fault == "busy" or isinstance(fault, int):
            self._reply(503 if fault == "busy" else fault, 0, {})
        elif answer := server.intercept(self):
            self._reply(answer[0], 0, answer[1])
        elif self.command == "PUT":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(body)
            self._reply(200, 0, {"ETag": '"put"'})
        elif self.command == "DELETE":
            path.unlink(missing_ok=True)
            self._reply(204, 0, {})
        elif "delete" in parse_qs(url.query, keep_blank_values=True):
            [key] = re.findall("<Key>(.*?)</Key>", body.decode())
            (path / key).unlink(missing_ok=True)
            result = f"<DeleteResult><Deleted><Key>{key}</Key></Deleted></DeleteResult>".encode()
            self._reply(200, len(result), {})
            self.wfile.write(result)
        elif "list-type" in parse_qs(url.query):
            self._reply(403, 0, {})  # Nobody may list.
        elif path.is_file():
            self._send(path, fault)
        else:
            self._reply(server.missing, 0, {})

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _send(self, path, fault):
        status = path.stat()
        start, end, headers = 0, status.st_size, {"Last-Modified": self.date_time_string(status.st_mtime)}
        if self.server.etags:
            headers["ETag"] = f'"{hashlib.sha1(repr((end, status.st_mtime_ns)).encode()).hexdigest()}"'
        if self.headers.get("If-Match") not in (None, headers.get("ETag")):
            return self._reply(412, 0, {})
        if self.server.ranges and "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, end = int(first), min(end, int(last) + 1)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{status.st_size}"
        self._reply(206 if "Content-Range" in headers else 200, end - start, headers)
        if self.command == "GET" and (count := (end - start) // (2 if fault == "cut" else 1)):
            self.server.served.append((path.name, end - start))
            with open(path, "rb") as file:
                if fault == "flip":
                    data = bytearray(os.pread(file.fileno(), count, start))
                    data[count // 2] ^= 1
                    self.wfile.write(data)
                else:
                    self.connection.sendfile(file, start, count)

    def _reply(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
