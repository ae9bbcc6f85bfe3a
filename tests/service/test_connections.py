"""Clients that stall: they are dropped in time, and meanwhile lock nobody out."""

import contextlib
import http.client
import os
import signal
import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from recordio.loading import wire
from tests.service.support import certificates, commands, epoch_of, fetch, metric, until
from tests.support import numbered

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")

HEAD = b"POST /v1/batches HTTP/1.1\r\nHost: 127.0.0.1\r\n"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n"
# 35 MB, which is more than the kernel buffers.
LARGE = b"".join(
    wire.frame(
        {"dataset": ["photos.rec"], "options": {"data_shape": [3, 600, 600]}, "epoch": 0, "steps": [0]}
    )
)
ASK_FOR_LARGE = HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(LARGE), LARGE)
# What each kind of client sends before it stalls.
STALLS = {
    "nothing": b"",
    "half a head": HEAD + b"X-Slow: ",
    "half a body": HEAD + b"Content-Length: 100000\r\n\r\n",
    "a second head": HEALTH + b"\r\n" + HEAD + b"X-Slow: ",
    "a body after the reply": HEALTH + b"Content-Length: 100000\r\n\r\n",
}
HALF_A_HANDSHAKE = b"\x16\x03\x01\x3f\x00"

SHORT_TIMEOUT = "import recordio.service.app as app; app.CLIENT_TIMEOUT_SECONDS = 1"
FEW_DESCRIPTORS = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"


@pytest.fixture
def connect():
    """Opens a connection and sends some bytes. All are closed after the test."""
    with contextlib.ExitStack() as stack:
        if os.name == "posix":
            import resource

            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(limits[1], 10_240), limits[1]))
            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)

        def opened(url, data=b"", ca_file=None):
            sock = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
            if ca_file:
                sock = ssl.create_default_context(cafile=ca_file).wrap_socket(
                    sock, server_hostname="127.0.0.1"
                )
            stack.enter_context(sock).sendall(data)
            return sock

        yield opened


def sockets_of(server):
    count = 0
    for name in os.listdir(folder := f"/proc/{server.pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            count += os.readlink(f"{folder}/{name}").startswith("socket:")
    return count


def said_nothing(server):
    server.send_signal(signal.SIGTERM)
    return (server.communicate(timeout=30)[1], server.returncode) == ("", 0)


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_stalled_and_trickling_clients_are_dropped(folder, tmp_path, connect, tls):
    flags, ca_file = certificates(tmp_path) if tls else ((), None)
    with commands(1, folder, *flags, prelude=SHORT_TIMEOUT) as (server,):
        assert b"200 OK" in connect(server.url, HEALTH + b"\r\n", ca_file).recv(100)
        idle = sockets_of(server) - 1
        silent, trickling = ([connect(server.url, data, ca_file) for data in STALLS.values()] for _ in "ab")
        del trickling[0]
        silent.append(connect(server.url, ASK_FOR_LARGE, ca_file))
        if tls:
            silent += [connect(server.url), connect(server.url, HALF_A_HANDSHAKE)]
            trickling.append(connect(server.url, HALF_A_HANDSHAKE))
        assert sockets_of(server) > idle

        def all_are_dropped():
            for sock in trickling:
                with contextlib.suppress(OSError):
                    sock.send(b"x")
            return sockets_of(server) <= idle

        assert until(all_are_dropped)
        assert epoch_of("bytes.rec", service=server.url, ca_file=ca_file) == epoch_of(folder / "bytes.rec")
        assert said_nothing(server)


def test_a_slow_reader_is_kept_and_a_trickling_one_is_not(folder, connect):
    with commands(1, folder, prelude=SHORT_TIMEOUT) as (server,):
        slow, trickling = (http.client.HTTPResponse(connect(server.url, ASK_FOR_LARGE)) for _ in "ab")
        slow.begin(), trickling.begin()
        size, received = slow.length, 0
        while part := slow.read(1 << 19):  # Over three times the timeout in all.
            received += len(part)
            trickling.read(1000)
            time.sleep(0.05)
        assert received == size > 30e6
        assert until(lambda: metric(server.url, "recordio_reserved_bytes") == 0)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            trickling.read()


def test_slow_work_is_not_taken_for_a_stalled_client(folder):
    slow_work = "import time, recordio.service.jobs as j; f = j.Job.reply\n"
    slow_work += "j.Job.reply = lambda *given: time.sleep(2.5) or f(*given)"
    with commands(1, folder, prelude=f"{SHORT_TIMEOUT}\n{slow_work}") as (server,):
        assert fetch(server.url, wire.BATCHES, LARGE)[0] == 200


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_a_crowd_of_stalled_clients_locks_nobody_out(tmp_path, connect, tls):
    for shard in range(300):
        numbered(tmp_path / "shards" / f"{shard}.rec", 2)
    flags, ca_file = certificates(tmp_path) if tls else ((), None)
    stalls = [b"", HALF_A_HANDSHAKE] if tls else list(STALLS.values())
    with commands(1, tmp_path, *flags, prelude=FEW_DESCRIPTORS) as (server,):
        crowd = [connect(server.url, stalls[n % len(stalls)]) for n in range(1030)]
        # The timeout is too short for the crowd to have timed out.
        served = epoch_of("shards", service=server.url, ca_file=ca_file, timeout=20, shuffle=True)
        assert served == epoch_of(tmp_path / "shards", shuffle=True)
        assert sockets_of(server) < 128
        for sock in crowd:
            sock.close()
        assert said_nothing(server)


def test_more_clients_than_descriptors_take_turns(folder, connect):
    with commands(1, folder, prelude=FEW_DESCRIPTORS) as (server,), ThreadPoolExecutor(150) as pool:
        epochs = [pool.submit(epoch_of, "bytes.rec", service=server.url, batch_size=2) for _ in range(150)]
        expected = epoch_of(folder / "bytes.rec", batch_size=2)
        assert all(epoch.result() == expected for epoch in epochs)
        assert said_nothing(server)


@pytest.mark.parametrize("stall", [STALLS["half a body"], ASK_FOR_LARGE], ids=["sending", "reading"])
def test_stalled_requests_give_way_when_the_server_is_busy(folder, connect, stall):
    prelude = "import recordio.service.connections as c; c._READ_GRACE_SECONDS = 0.5"
    with commands(1, folder, "--max-requests", "2", prelude=prelude) as (server,):
        connect(server.url, stall), connect(server.url, stall)
        assert until(lambda: metric(server.url, "recordio_requests_under_way") == 2)
        assert epoch_of("photos.rec", service=server.url, timeout=15) == epoch_of(folder / "photos.rec")


def test_headers_are_limited_and_a_body_is_not_counted_as_headers(folder, connect):
    with commands(1, folder) as (server,):
        assert b"over the limit" in connect(server.url, HEAD + b"X-Long: " + b"x" * 66_000).recv(1000)
        assert fetch(server.url, "/healthz", x_long="x" * 60_000)[0] == 200
        assert b"frame" in fetch(server.url, wire.BATCHES, b"\xff" * 5_000_000)[1]
