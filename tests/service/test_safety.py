"""The token, other sites' pages, the folder's edge, and the limits."""

import copy
import io
import json
import multiprocessing
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordio import RecordIOError, RecordIter, Writer, limits
from recordio import transforms as T
from recordio.loading import requests, wire
from recordio.service.guard import Guard
from recordio.service.refusals import Refusal
from tests.service.support import epoch_of, fetch, impostor, post, serving
from tests.support import encoded, numbered, picture

TOKEN = "sesame-0123456789"


@pytest.fixture(scope="module")
def locked(folder):
    with serving(folder, token=TOKEN, allowed_hosts=["Data.Example"]) as url:
        yield url


def test_the_token_opens_everything_that_tells_of_data(locked, monkeypatch):
    for path in ("/metrics", "/browse/datasets", "/browse/samples?dataset=photos.rec", "/nowhere"):
        assert fetch(locked, path)[0] == fetch(locked, path, authorization="Bearer é")[0] == 401
    assert (
        fetch(locked, "/metrics", authorization=f"Bearer {TOKEN}")[0] == fetch(locked, "/healthz")[0] == 200
    )
    for token in (None, TOKEN[:-1]):
        with pytest.raises(PermissionError, match="token is missing or wrong"):
            RecordIter("photos.rec", service=locked, token=token)
    monkeypatch.setenv("RECORDIO_TOKEN", TOKEN + "\n")
    assert len(epoch_of("photos.rec", service=locked)) == 2


def test_the_token_is_never_shown(locked):
    batches = RecordIter("photos.rec", service=locked, token=TOKEN)
    batches.next()
    shown = [batches, batches.options, batches.state_dict(), vars(batches), pickle.dumps(batches)]
    assert TOKEN not in repr(shown)
    assert copy.deepcopy(batches).next().size == 21
    child = multiprocessing.get_context("spawn").Process(target=next, args=(batches,))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    for options in (
        {"service": locked.replace("//", f"//me:{TOKEN}@")},
        {"service": f"{locked}/?token={TOKEN}"},
        {"service": locked, "token": f"{TOKEN}\r\nX: y"},
    ):
        with pytest.raises(ValueError) as raised:
            RecordIter("photos.rec", **options)
        assert TOKEN not in str(raised.value)


def test_the_token_follows_no_redirect_or_proxy(monkeypatch):
    with impostor(lambda handler: handler.send_error(500)) as (elsewhere, leaked):

        def redirect(handler):
            handler.send_response(307)
            handler.send_header("Location", elsewhere + handler.path)
            handler.end_headers()

        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, elsewhere)
        monkeypatch.setenv("no_proxy", "")
        with impostor(redirect) as (url, seen), pytest.raises(RecordIOError, match="307"):
            RecordIter("a.rec", service=url, token=TOKEN)
        assert seen[0]["Authorization"] == f"Bearer {TOKEN}" and not leaked


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1", "origin": "http://[::1]:1", "sec_fetch_site": "same-origin"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "other.example@localhost"}, 403),
        ({"host": "192.0.2.1"}, 403),
        ({"host": "["}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"sec_fetch_site": "cross-site"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused(url, headers, status):
    assert fetch(url, "/browse/datasets", **headers)[0] == status


def test_names_can_be_allowed(locked):
    statuses = [
        fetch(locked, "/", host=host)[0] for host in ("data.example:80", "192.0.2.1", "other.example")
    ]
    assert statuses == [200, 200, 403]


def test_without_a_token_only_this_machine_is_served():
    from starlette.requests import Request

    scope = {"type": "http", "headers": [(b"host", b"localhost")]}
    Guard(None, []).check(Request(scope | {"client": ("::ffff:127.0.0.1", 1)}), public=False)
    with pytest.raises(Refusal, match="only its own machine"):
        Guard(None, []).check(Request(scope | {"client": ("192.0.2.1", 1)}), public=False)


def test_nothing_outside_the_folder_is_reached(tmp_path):
    inside, outside = tmp_path / "served [1]", tmp_path / "served [1] not"
    secret, good = numbered(outside / "secret.rec", 3), numbered(inside / "good.rec", 3)
    (inside / "link.rec").symlink_to(secret)
    (inside / "door").symlink_to(outside)
    (inside / "alias.rec").symlink_to(good)
    sidecars = ["x.idx", "x.manifest", "x.rec.journal", "x.idx.new", "property"]
    for at, sidecar in enumerate(sidecars):
        (inside / f"s{at}").mkdir()
        shutil.copy(good, inside / f"s{at}" / "x.rec")
        (inside / f"s{at}" / sidecar).symlink_to(outside / "secret.idx")
    with serving(inside) as url, impostor(lambda handler: handler.send_error(404)) as (web, fetched):
        for name in ("alias.rec", "go*.rec"):
            assert len(epoch_of(name, service=url)) == 1
        for name in (str(secret), str(good), f"../{outside.name}/secret.rec", f"{web}/a.rec", "**/**/a.rec"):
            assert post(url, name=name)[0] == 403
        linked = [
            "link.rec",
            "door",
            "door/secret.rec",
            "door/absent.rec",
            "*/secret.rec",
            "**/s*.rec",
            "*.rec",
            ".",
        ]
        for name in linked + [f"s{at}/x.rec" for at in range(len(sidecars))]:
            status, message = post(url, name=name)
            assert (status, message) == (404, post(url, name="absent")[1].replace("absent", name))
        assert post(url, name="a\0.rec")[0] == 400 and not fetched
        assert not {"link.rec", "door/secret.rec"} & set(
            json.loads(fetch(url, "/browse/datasets")[1])["names"]
        )
        assert fetch(url, "/browse/samples?dataset=link.rec")[0] == 404


def test_a_link_brings_nothing_from_outside(tmp_path):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    good, spoilt = numbered(inside / "good.rec", 3), numbered(inside / "spoilt.rec", 3)
    numbered(outside / "x-00000-of-00002.rec", 3)
    (outside / "hop.rec").symlink_to(good)
    (outside / "hop.idx").write_text("0\t0\n")
    (inside / "spoilt.idx").unlink(missing_ok=True)
    (inside / "spoilt.idx").symlink_to(outside / "hop.idx")
    (inside / "a.rec").symlink_to(spoilt)
    (inside / "b.rec").symlink_to(outside / "hop.rec")
    (inside / "door").symlink_to(outside)
    numbered(inside / "set" / "x-00000-of-00002.rec", 3)
    with serving(inside) as url:
        assert [post(url, name=name)[0] for name in ("a.rec", "b.rec", "d*/x*.rec")] == [404] * 3
        with pytest.raises(RecordIOError, match="set/x-00001-of-00002") as raised:
            RecordIter("set", service=url)
        assert str(tmp_path) not in str(raised.value)


def test_errors_name_files_as_the_client_does(tmp_path):
    (tmp_path / "junk.rec").write_bytes(b"no record at all")
    numbered(tmp_path / "a.rec", 3)
    with serving(tmp_path) as url:
        for options in (
            {"name": "junk.rec"},
            {"name": "a.rec", "weights": [1.0]},
            {"name": "a.rec", "kind": "fields"},
        ):
            body = b"".join(wire.frame({"dataset": [options.pop("name")], "options": options}))
            status, said, _ = fetch(url, wire.DESCRIBE, body)
            assert status in (400, 422) and b".rec" in said and tmp_path.name.encode() not in said


def step(name, **arguments):
    return {"transform": name, **arguments}


GROWING = [step("Pad", padding=700, padding_mode="edge")] * 3


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"batch_size": 10**9}, "batch_size"),
        ({"batch_size": 10**4}, "size in bytes"),
        ({"num_parts": 10**9, "shuffle": "chunks"}, "num_parts"),
        ({"data_shape": [3, 10**5, 10**5]}, "data_shape"),
        ({"data_shape": [3, 8000, 8000]}, "size in bytes"),
        ({"transform": [step("Resize", size=8000)]}, "size in bytes"),
        ({"transform": [step("RandomCrop", size=8, padding=10**6)]}, "padding"),
        ({"transform": [step("RandAugment", num_ops=1000)]}, "num_ops"),
        ({"transform": [step("RandomHorizontalFlip")] * 257}, "number of transforms"),
        ({"transform": [step("RandomOrder", transforms=[step("Pad", padding=1)] * 20)]}, "RandomOrder"),
        ({"transform": [*GROWING, step("CenterCrop", size=8)], "batch_size": 1000}, "enlarges"),
        ({"transform": [step("Resize", size=8000), step("ColorJitter"), step("Resize", size=8)]}, "enlarges"),
        ({"steps": [0] * 1000}, "rows"),
        ({"steps": [0] * 500}, "these steps"),
        ({"epoch": 2**63}, "epoch"),
    ],
)
def test_what_would_take_too_much_is_refused(url, options, named):
    status, message = post(url, **options)
    assert status in (400, 413) and named in message and "limit" in message


def test_the_limit_on_enlarging_holds_in_every_piece_of_a_batch(tmp_path, monkeypatch):
    from recordio.transforms import rendering

    with Writer(tmp_path / "a.rec") as out:
        for n in range(64):
            out.write_image(encoded(picture(n, 40, 400 if n == 61 else 40)), 0)
    monkeypatch.setattr(rendering, "_PIXELS_A_PIECE", 1)  # Pieces that idle threads could take.
    monkeypatch.setattr(limits, "MAX_SERVED_BATCH_BYTES", 64 * 3 * 50_000)
    recipe = [step("Resize", size=100), step("ColorJitter", hue=0.1), step("Resize", size=[8, 8])]
    with serving(tmp_path, threads=16) as url:
        for seed in range(10):
            status, message = post(url, name="a.rec", batch_size=64, seed=seed, transform=recipe)
            assert status == 400 and "enlarges" in message


def test_records_and_chunks_are_limited_by_their_true_size(tmp_path, monkeypatch):
    with Writer(tmp_path / "a.rec") as out:
        for n in range(1000):
            out.write(bytes(100_000 if n == 1 else 100))
    monkeypatch.setattr(limits, "MAX_SERVED_BATCH_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "MAX_SERVED_JOB_BYTES", 1 << 19)
    with serving(tmp_path) as url:
        assert post(url, name="a.rec", shuffle={"size": 10, "open": 2})[0] == 200
        assert "smaller chunks" in post(url, name="a.rec", shuffle={"size": 10**9})[1]
        assert "records to read" in post(url, name="a.rec", weights=np.arange(1000) == 1)[1]


def test_caches_are_bounded(folder, monkeypatch):
    from recordio.service.folder import Folder
    from recordio.service.jobs import Jobs

    monkeypatch.setattr(limits, "MAX_SERVED_DATASETS", 2)
    monkeypatch.setattr(limits, "MAX_SERVED_JOBS", 4)
    jobs = Jobs(Folder(folder), 1)

    def find(name, seed):
        return jobs.find({"dataset": [name], "options": {"seed": seed}})

    first = find("bytes.rec", 0)
    assert find("bytes.rec", 0) is first
    last = [find("bytes.rec", seed) for seed in range(1, 5)][-1]
    assert find("bytes.rec", 0) is not first
    find("./bytes.rec", 0), find("././bytes.rec", 0)
    assert find("bytes.rec", 4).opened is not last.opened


def test_a_request_is_limited_before_it_is_read(url):
    assert fetch(url, wire.BATCHES, b"", content_length=str(1 << 40))[0] == 413
    assert fetch(url, wire.BATCHES, iter([b"chunked"]))[0] == 411
    assert b"limit" in fetch(url, wire.BATCHES, b"".join(wire.frame([0] * 2**20)))[1]


@pytest.mark.parametrize(
    "options",
    [
        {"transform": [step("Lambda", lambd="print")]},
        {"transform": [step("Resize", size=8, other=1)]},
        {"transform": "os.system"},
        {"decode": "print"},
        {"storage_options": {}},
        {"collate": "print"},
        {"steps": [53]},
        {"steps": [-1]},
        {"steps": []},
        {"epoch": None},
    ],
)
def test_only_known_data_is_taken(url, options):
    assert post(url, **options)[0] == 400


def test_a_pickle_is_no_request(url):
    assert fetch(url, wire.BATCHES, pickle.dumps(T.Resize(8)))[0] == 400
    status, body, _ = fetch(url, "/v2/batches", b"")
    assert status == 404 and b"another version" in body and b"a dataset's name" in body


ATOMS = (
    st.none() | st.booleans() | st.integers(-2, 40) | st.floats() | st.sampled_from(["", "gray", "chunks"])
)
VALUES = st.recursive(ATOMS, lambda inner: st.lists(inner, max_size=4), max_leaves=6)


@st.composite
def odd_transforms(draw):
    name = draw(st.sampled_from(list(requests.TRANSFORMS)))
    arguments = list(requests.TRANSFORMS[name].__dataclass_fields__) or ["none"]
    return {
        "transform": [step(name, **draw(st.dictionaries(st.sampled_from(arguments), VALUES, max_size=2)))]
    }


@given(
    st.dictionaries(st.sampled_from(requests.SENT + requests.SENT_OPENING), VALUES, max_size=2)
    | odd_transforms()
)
def test_odd_options_are_the_clients_fault(url, options):
    assert post(url, name="boxes.rec", **{"batch_size": 2} | options)[0] < 500


@given(st.data())
def test_a_damaged_frame_is_a_value_error(data):
    frame = bytearray(b"".join(wire.frame({"small": np.arange(3), "large": np.zeros((2, 20_000), np.uint8)})))
    frame[data.draw(st.integers(0, 60))] = data.draw(st.integers(0, 255))
    frame = frame[: data.draw(st.sampled_from([len(frame), len(frame), 30]))]

    def empty(shape, dtype):
        assert shape[0] <= len(frame)
        return np.empty(shape, dtype)

    try:
        value = wire.read_frame(io.BytesIO(frame).readinto, len(frame), 1000, empty)
    except ValueError:
        return
    assert len(value) == 2
