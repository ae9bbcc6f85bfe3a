"""A served loader beside stalled servers, signals, forks and its own other generators."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from recordio import RecordIOError, RecordIter
from recordio import transforms as T
from tests.service.support import by_value, certificates, commands, epoch_of, impostor, stall, until
from tests.support import needs_posix

# With this timeout, a loader that waited for its server would outlast the test's own deadline.
FOR_EVER = 20_000
OPTIONS = {"batch_size": 2, "transform": T.Resize((16, 16))}


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name == "recordio"}


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_closing_ends_the_requests_to_a_stalled_server(folder, tmp_path, tls):
    flags, ca_file = certificates(tmp_path) if tls else ((), None)
    before = loader_threads()
    with commands(1, folder, *flags) as (server,):
        options = OPTIONS | {"service": server.url, "ca_file": ca_file, "timeout": FOR_EVER, "threads": 1}
        served = RecordIter("photos.rec", **options)
        served.next()
        stall(server)
        with pytest.raises(SystemExit), served, signalled(0.5, sys.exit):
            list(iter(served.next, None))
        assert until(lambda: loader_threads() <= before)


@contextlib.contextmanager
def signalled(seconds, handle):
    previous = signal.signal(signal.SIGUSR1, lambda *_: handle())
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGUSR1))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("when", ["opening", "connecting", "reading"])
def test_ctrl_c_ends_a_program_whose_server_has_stalled(folder, tmp_path, tls, when):
    flags, ca_file = certificates(tmp_path) if tls else ((), None)
    with commands(1, folder, *flags) as (server,):
        script = f"""
import recordio
def reached(point):
    if point == {when!r}:
        print(flush=True), input()
reached("opening")
options = dict(service={server.url!r}, ca_file={ca_file and str(ca_file)!r}, timeout={FOR_EVER})
with recordio.RecordIter("bytes.rec", 1, **options) as batches:
    reached("connecting")
    list(batches)
    reached("reading")
    list(batches)
"""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as program:
            try:
                program.stdout.readline()
                stall(server)
                with pytest.raises(subprocess.TimeoutExpired):
                    program.communicate("\n", timeout=0.7)
                program.send_signal(signal.SIGINT)
                assert program.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
            finally:
                program.kill()


def test_a_reply_whose_headers_trickle_times_out():
    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while True:
            handler.wfile.write(b"x")
            time.sleep(0.02)

    with impostor(trickle) as (url, _), pytest.raises(RecordIOError, match="it stalled"):
        RecordIter("a.rec", service=url, timeout=0.5)


def test_a_refused_connection_is_not_taken_for_a_stall():
    with socket.socket() as unused, pytest.raises(RecordIOError, match=r"can be reached.*refused"):
        unused.bind(("127.0.0.1", 0))
        RecordIter("a.rec", service=f"http://127.0.0.1:{unused.getsockname()[1]}", timeout=FOR_EVER)


def test_one_generators_timeout_or_end_leaves_another_alone(folder):
    expected = epoch_of(folder / "photos.rec", **OPTIONS)
    with commands(1, folder) as (server,):
        served = RecordIter("photos.rec", service=server.url, timeout=2, threads=1, **OPTIONS)
        kept, dropped, failing = (served.batches(0) for _ in range(3))
        got = [next(kept)]
        next(dropped), dropped.close()
        stall(server)
        with pytest.raises(RecordIOError, match="timeout=2"):
            next(failing)
        server.send_signal(signal.SIGCONT)
        assert [by_value(batch) for batch in [*got, *kept]] == expected


@needs_posix
def test_a_child_forked_while_requests_run_has_connections_of_its_own(folder, url):
    script = f"""
import os, signal, sys, threading, recordio
served = recordio.RecordIter("bytes.rec", 1, service={url!r}, threads=4)
def epoch():
    return [batch.data[0][0] for batch in served.batches(0)]
expected, done, wrong = epoch(), False, []
def churn():
    while not done:
        wrong.append(epoch() != expected)
sys.setswitchinterval(1e-5)
(thread := threading.Thread(target=churn)).start()
for n in range(30):
    if not (child := os.fork()):
        signal.alarm(20)
        same = n % 2 or epoch() == expected
        served.close()
        os._exit(not same)
    wrong.append(os.waitpid(child, 0)[1])
done = True
thread.join()
print(len(wrong) > 30, any(wrong), expected[2])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "True False b'recordrecord'\n", result.stderr


def test_a_local_loader_imports_no_http(folder):
    script = f"""
import sys, recordio
list(recordio.RecordIter({str(folder / "photos.rec")!r}))
print(sorted(sys.modules.keys() & {{"urllib3", "http.client", "ssl"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
