"""Outages, stalls and bad replies."""

import signal
import subprocess
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from recordio import Reader, RecordIOError
from recordio.storage import retries
from recordio.storage.files import open_file
from recordio.workers import Pool
from tests.records.support import write
from tests.storage.support import start, wait_for


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only by backing off."""
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(retries, "pause", lambda seconds: setattr(clock, "now", clock.now + seconds))
    return clock


@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_is_ridden_out_for_three_minutes(store, url, clock, status):
    store.intercept = lambda _: clock.now < end and (status, {})
    end = clock.now + 179
    reader = open_file(url, store.options)
    end = clock.now + 179
    assert reader.read(8, 4) == (store.folder / "data/a.rec").read_bytes()[8:12]
    began, end = clock.now, clock.now + 1000
    store.requests.clear()
    with pytest.raises(RecordIOError, match=f"a.rec.*{status}"):
        reader.read(8, 4)
    assert clock.now - began == pytest.approx(180)
    assert len(store.requests) < 40


def test_an_upload_rides_out_an_outage(store, clock):
    store.faulty, store.faults = {"PUT"}, [503, 429, "drop"] * 5
    write("s3://data/b.rec", [b"x"], storage_options=store.options)
    assert list(Reader(store.folder / "data/b.rec")) == [b"x"]
    assert not store.faults


def test_an_upload_in_parts_has_no_limit_on_its_count_of_retries(store):
    quick = dict.fromkeys(["init_backoff", "max_backoff"], timedelta(milliseconds=1))
    store.faulty, store.faults = {"POST"}, [503, 429] * 10 + [400]
    with pytest.raises(RecordIOError, match="400 Bad Request"):
        write(
            "s3://data/b.rec",
            [bytes(9 << 20)],
            storage_options=store.options | {"retry_config": {"backoff": quick}},
        )
    assert not store.faults


def test_retry_after_is_obeyed(store, clock):
    file = open_file(f"{store.url}/data/a.rec")
    store.requests.clear()
    store.intercept = lambda _: clock.now < 60 and (429, {"Retry-After": "60"})
    file.read(0, 4)
    assert len(store.requests) == 2


def test_what_will_not_pass_is_not_retried(store, url, clock):
    file = open_file(url, store.options)
    store.faults = [400, 400]
    with pytest.raises(RecordIOError, match="400"):
        file.read(0, 4)
    assert store.faults == [400]


@pytest.mark.parametrize("address", ["s3://misspelt/a.rec", "http://127.0.0.1:9/a.rec"])
def test_a_wrong_address_fails_soon(store, clock, address):
    with pytest.raises(RecordIOError, match=r"a\.rec"):
        open_file(address, store.options | {"endpoint": "http://127.0.0.1:9"})
    assert clock.now < 10


def test_a_store_that_goes_away_is_waited_for(store, url, clock):
    file = open_file(url, store.options)
    store.faults = ["drop"] * 100  # For the connections that are open.
    store.shutdown()
    store.socket.close()
    with pytest.raises(RecordIOError):
        file.read(0, 4)
    assert clock.now > 180


def test_a_wrong_retry_config_is_named():
    with pytest.raises(ValueError, match="max_retry"):
        retries.Retries.of({"max_retry": 1})
    with pytest.raises(TypeError, match="retry_timeout is a timedelta"):
        retries.Retries.of({"retry_timeout": 5})


def test_a_bad_reply_can_be_forgotten(store, url, tmp_path):
    file = open_file(url, store.options | {"cache_dir": tmp_path / "cache"})
    whole = (store.folder / "data/a.rec").read_bytes()
    store.faults = ["flip"]
    assert file.read(0, file.size) == file.read(0, file.size) != whole
    assert file.forget(file.size // 2, 1)
    store.served.clear()
    assert file.read(0, file.size) == whole
    assert [size for _, size in store.served] == [1 << 18]
    assert not open_file(store.folder / "data/a.rec").forget(0, 1)


@pytest.mark.parametrize(
    ("method", "work"),
    [
        ("HEAD", "Reader(url, storage_options=options)"),
        ("GET", "list(Reader(url, storage_options=options))"),
        ("GET", "list(RecordIter(url, 4, shuffle=True, storage_options=options))"),
        ("PUT", "with Writer('s3://data/b.rec', storage_options=options) as out: out.write(b'x')"),
        ("POST", "with Writer('s3://data/b.rec', storage_options=options) as out: out.write(bytes(9 << 20))"),
    ],
)
def test_ctrl_c_ends_a_wait_on_a_stalled_store(store, method, work):
    store.faulty, store.faults = {method}, ["stall"] * 1000
    script = f"""
        import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
        from recordio import Reader, RecordIter, Writer
        url, options = "s3://data/a.rec", {store.options}
        {work}
    """
    with start(script, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: len(store.faults) < 1000)
            process.send_signal(signal.SIGINT)
            # Well short of the 30 s after which the request would fail by itself.
            assert process.communicate(timeout=15)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT


@pytest.mark.parametrize("fault", ["stall", "busy"])
def test_an_abandoned_job_stops_waiting_and_retrying(store, url, fault):
    quick = {"retry_config": {"backoff": {"max_backoff": timedelta(milliseconds=20)}}}
    reader, ended = Reader(url, storage_options=store.options | quick), []

    def job():
        try:
            reader.read_many(range(0, 100, 20))
        finally:
            ended.append(time.monotonic())

    store.faults = [fault] * 10_000
    (threads := Pool(1)).submit(job)
    wait_for(lambda: len(store.faults) < 10_000)
    closed = time.monotonic()
    threads.close()
    wait_for(lambda: ended)
    assert ended[0] - closed < 15
    time.sleep(0.5)
    left = len(store.faults)
    time.sleep(0.3)
    assert len(store.faults) == left
