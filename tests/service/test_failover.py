"""Servers that die, stall, differ or talk nonsense."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from recordio import RecordIOError, RecordIter
from recordio import transforms as T
from recordio.loading import wire
from recordio.service.jobs import Job, Jobs
from tests.service.support import (
    by_value,
    commands,
    epoch_of,
    fetch,
    impostor,
    metric,
    post,
    serving,
    stall,
    until,
)
from tests.support import numbered

OPTIONS = {"batch_size": 2, "shuffle": True, "transform": T.RandomResizedCrop(1000)}


def test_one_killed_and_one_stalled_in_mid_epoch(folder):
    local = RecordIter(folder / "photos.rec", **OPTIONS)
    with commands(3, folder, "--threads", "1") as (killed, stalled, healthy):
        urls = [killed.url, stalled.url, healthy.url]
        served = RecordIter("photos.rec", service=urls, **OPTIONS)
        for step, (theirs, ours) in enumerate(zip(served, local, strict=True)):
            assert by_value(theirs) == by_value(ours)
            if step == 5:
                # Steps 0 to 5 are one server's reply, so the others may still be making their first.
                assert until(lambda: all(metric(url, "recordio_samples_sent_total") for url in urls))
                killed.kill()
                stall(stalled)

        # One that comes back gets work again.
        stalled.send_signal(signal.SIGCONT)
        healthy.kill()
        served.reset(), local.reset()
        assert by_value(served.next()) == by_value(local.next())

        # Leaving does not wait for a stalled server: it would take this test past an hour.
        patient = RecordIter("photos.rec", service=stalled.url, timeout=20_000, **OPTIONS)
        hasty = RecordIter("photos.rec", service=urls, timeout=1.5, **OPTIONS)
        patient.next()
        stall(stalled)
        patient.close()

        with pytest.raises(RecordIOError, match=r"timeout=1\.5") as raised:
            hasty.next()
        assert all(url in str(raised.value) for url in urls)
        assert f"{stalled.url}: it stalled" in str(raised.value)

        # The place is kept.
        local.set_epoch(0)
        assert hasty.state_dict() == local.state_dict()


def test_copies_that_differ_are_noticed(tmp_path):
    for name, count in (("a", 5), ("b", 6)):
        numbered(tmp_path / name / "x.rec", count)
    with serving(tmp_path / "a") as one, serving(tmp_path / "b") as other:
        with pytest.raises(RecordIOError, match="differs") as raised:
            RecordIter("x.rec", service=[one, other])
        assert one in str(raised.value) and other in str(raised.value)


def relay(url, spoil):
    """Passes requests on to a real server, and lets `spoil` write the replies of batches."""

    def answer(handler):
        status, body, headers = fetch(url, handler.path, handler.body if handler.command == "POST" else None)
        handler.send_response(status)
        handler.send_header("Content-Type", headers["Content-Type"])
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        (spoil if handler.path == wire.BATCHES else type(handler.wfile).write)(handler.wfile, body)

    return impostor(answer)


def drip(out, body):
    for at in range(len(body)):
        out.write(body[at : at + 1])
        time.sleep(0.05)


@pytest.mark.parametrize(
    "spoil",
    [lambda out, body: out.write(body[:-100]), lambda out, body: out.write(b"\xff" * len(body)), drip],
    ids=["cut short", "nonsense", "dripping"],
)
def test_a_spoilt_reply_is_asked_for_elsewhere(folder, url, spoil):
    with relay(url, spoil) as (bad, seen):
        assert epoch_of("photos.rec", service=[bad, url], timeout=4) == epoch_of(folder / "photos.rec")
        assert len(seen) > 1
        with pytest.raises(RecordIOError, match=bad):
            epoch_of("photos.rec", service=bad, timeout=0.5)


def test_something_else_at_the_address():
    with (
        impostor(lambda handler: handler.send_error(404)) as (url, _),
        pytest.raises(RecordIOError, match="not from a recordio server"),
    ):
        RecordIter("a.rec", service=url)


def test_a_server_of_an_earlier_release_is_named():
    def describe(handler):
        body = b"".join(wire.frame({"samples": 5, "plan": {"steps": 1, "end": 5}}))
        handler.send_response(200)
        handler.send_header("Content-Type", wire.MEDIA_TYPE)
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        handler.wfile.write(body)

    with impostor(describe) as (url, _), pytest.raises(RecordIOError, match=f"{url} .* upgrade the server"):
        RecordIter("a.rec", service=url)


def test_a_busy_server_says_so_and_its_clients_wait(folder, monkeypatch):
    entered, release, reply = threading.Event(), threading.Event(), Job.reply

    def held(*arguments):
        entered.set()
        release.wait(60)
        return reply(*arguments)

    monkeypatch.setattr(Job, "reply", held)
    with serving(folder, max_requests=1) as url, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(epoch_of, "photos.rec", service=url, batch_size=8)
        assert entered.wait(60)
        status, message = post(url)
        assert (status, fetch(url, "/healthz")[0]) == (503, 200) and "busy" in message
        release.set()
        assert waiting.result() == epoch_of(folder / "photos.rec", batch_size=8)
        assert metric(url, "recordio_reserved_bytes") == 0


def test_after_an_outage_the_same_iterator_goes_on(folder, url):
    down = threading.Event()
    with relay(url, lambda out, body: down.is_set() or out.write(body)) as (flaky, _):
        served = RecordIter("photos.rec", service=flaky, timeout=3, threads=1, data_shape=(3, 8, 8))
        down.set()
        with pytest.raises(RecordIOError, match=flaky):
            served.next()
        down.clear()
        assert by_value(served.next()) == epoch_of(folder / "photos.rec", data_shape=(3, 8, 8))[0]


def test_opening_one_dataset_holds_up_no_batch_of_another(folder, monkeypatch):
    release, find = threading.Event(), Jobs.find
    monkeypatch.setattr(
        Jobs,
        "find",
        lambda jobs, asked: (asked["dataset"] == ["photos.rec"] or release.wait(60)) and find(jobs, asked),
    )
    with serving(folder) as url, ThreadPoolExecutor(8) as pool:
        slow = [pool.submit(post, url, wire.DESCRIBE, "bytes.rec") for _ in range(8)]
        while metric(url, "recordio_requests_under_way") < 8:
            time.sleep(0.01)
        assert post(url)[0] == 200 and not any(each.done() for each in slow)
        release.set()


def test_a_fault_is_logged_and_tells_the_client_no_path(folder, monkeypatch, caplog):
    def fail(*_):
        raise OSError(5, "Input/output error", "/secret/place")

    monkeypatch.setattr(Job, "reply", fail)
    with serving(folder) as url, pytest.raises(RecordIOError, match="Input/output error") as raised:
        epoch_of("photos.rec", service=url, timeout=20_000)
    assert "secret" not in str(raised.value) and "/secret/place" in caplog.text
