"""Servers for the tests, on loopback, and small datasets of each kind."""

import contextlib
import http.client
import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import numpy as np
import pytest

from recordio import EncodedImage, Mask, RecordIter, Writer
from recordio.loading import wire
from tests.support import encoded, picture

uvicorn = pytest.importorskip("uvicorn", reason="needs the `serve` extra")

CLASSES = ["cat", "dog", "fox"]


def fill(folder):
    """photos.rec, boxes.rec, fields.rec, masks.rec and bytes.rec."""
    with Writer(folder / "photos.rec", classes=CLASSES) as out:
        for n in range(53):
            image = encoded(picture(n, 60 + n, 70 - n // 2))
            out.write_image(image, n % 3, id=500 + n, extra={"name": f"{n}.jpg"} if n % 2 else None)
    with Writer(folder / "boxes.rec", classes=CLASSES) as out:
        for n in range(11):
            boxes = [[k % 3, 0.1 * k, 0.2 * k, 0.5 + 0.1 * k, 0.5 + 0.2 * k] for k in range(n % 4)]
            out.write_image(encoded(picture(n, 80, 60)), [2, 5, *np.ravel(boxes)])
    with Writer(folder / "fields.rec") as out:
        for n in range(23):
            tokens = np.arange(n % 7 + 1, dtype=np.int32) + n
            wave = np.full(5000, n / 3, np.float16)
            out.write_sample({"tokens": tokens, "wave": wave, "label": n, "text": f"é{n}", "raw": bytes([n])})
    with Writer(folder / "masks.rec") as out:
        for n in range(9):
            pixels = picture(n, 40 + n, 30)
            out.write_sample({"image": EncodedImage(pixels), "mask": Mask(pixels[:, :, 0] // 64), "label": n})
    with Writer(folder / "bytes.rec") as out:
        for n in range(10):
            out.write(b"record" * n)
    return folder


@contextlib.contextmanager
def serving(folder, **options):
    """A server on a thread of this process. Gives its URL."""
    from recordio.service import create_app

    app = create_app(folder, **{"threads": 2} | options)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            assert fetch(url, "/healthz")[0] == 200
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def commands(count, folder, *flags, prelude="", **variables):
    """Several `recordio serve` processes, each with its `url`. Each runs the code in `prelude` first."""
    script = f"{prelude}\nfrom recordio.cli.main import main; main()"
    command = [sys.executable, "-c", script, "serve", folder, "--port", "0", *flags]
    # Loading the kernels would take longer than these tests' work.
    env = os.environ | {"RECORDIO_DECODER": "pillow"} | variables
    with contextlib.ExitStack() as stack:
        processes = []
        for _ in range(count):
            process = subprocess.Popen(
                command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            process.url = (process.stdout.readline() or pytest.fail(process.stderr.read())).split()[-1]
        yield processes


def certificates(folder):
    """The flags that make a server speak HTTPS, and the `ca_file` that trusts it."""
    authority = pytest.importorskip("trustme").CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return ("--tls-cert", folder / "server.pem"), folder / "ca.pem"


def stall(server):
    if not hasattr(signal, "SIGSTOP"):
        pytest.skip("this system has no signal that stops a process")
    server.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)  # A signal takes a moment to arrive.


def until(condition, seconds=20):
    """Whether the condition comes true in time."""
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met


@contextlib.contextmanager
def impostor(answer):
    """An HTTP server that is not ours. Gives its URL, and the list of the requests' headers."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers)
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            with contextlib.suppress(OSError):
                answer(self)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def fetch(url, path, body=None, **headers):
    """The status, the body and the headers."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, named)
        reply = connection.getresponse()
        return reply.status, reply.read(), reply.headers


def post(url, path=wire.BATCHES, name="photos.rec", steps=(0,), epoch=0, **options):
    """A request as a client in another language might write it. Gives the status, and any error's message."""
    request = {"dataset": [name], "options": options, "epoch": epoch, "steps": steps}
    status, body, _ = fetch(url, path, b"".join(wire.frame(request)))
    return status, None if status == 200 else json.loads(body)["message"]


def metric(url, name):
    lines = fetch(url, "/metrics")[1].decode().splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


def by_value(value):
    """A batch, or anything in one, in a form that is equal only if types and bytes are."""
    if hasattr(value, "num_batch_padd"):
        return by_value(vars(value))
    if isinstance(value, np.ndarray | np.generic):
        content = by_value(value.tolist()) if value.dtype == object else value.tobytes()
        return type(value), value.dtype.str, value.shape, content
    if isinstance(value, dict):
        return [(name, by_value(entry)) for name, entry in value.items()]
    return type(value), [*map(by_value, value)] if isinstance(value, list | tuple) else value


def epoch_of(source, **options):
    with RecordIter(source, **options) as batches:
        return [by_value(batch) for batch in batches]
