"""Who we are to a store, in this process, in its forks and in its pickles."""

import copy
import json
import multiprocessing
import pickle
import re
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from recordio import Dataset, Reader, RecordIOError, RecordIter
from recordio.storage.credentials import Credentials
from recordio.storage.files import open_file
from recordio.storage.options import StorageOptions
from tests.records.support import fork, names, succeeds, write
from tests.storage.support import run
from tests.stores import WebServer

URL = "s3://data/a.rec"


def signer(request):
    """The key and region that a request was signed with."""
    return re.search(r"Credential=([^/]+)/\d+/([^/]+)/", request.headers["Authorization"]).groups()


@pytest.mark.parametrize("given", [{}, {"client_options": {"timeout": "20s"}}, {"allow_http": True}])
def test_the_environments_proxy_is_kept(store, monkeypatch, given):
    with WebServer(store.folder) as proxy:
        monkeypatch.setenv("AWS_PROXY_URL", proxy.url)
        monkeypatch.setenv("AWS_USER_AGENT", "job-7")
        write("s3://data/b.rec", [b"x"], storage_options=store.options | given)
        assert list(Reader("s3://data/b.rec", storage_options=store.options | given)) == [b"x"]
        assert not store.requests
        assert {request.headers["User-Agent"] for request in proxy.requests} == {"job-7"}


def test_mxnets_session_token_is_sent(store, monkeypatch):
    for name, value in (store.options | {"session_token": "made-up-token"}).items():
        monkeypatch.setenv(f"S3_{name.upper()}", value)
    open_file(URL)
    assert store.requests[0].headers["X-Amz-Security-Token"] == "made-up-token"


@pytest.fixture
def profiles(store, tmp_path):
    (folder := tmp_path / ".aws").mkdir()
    keys = {"Version": 1, "AccessKeyId": "from-program", "SecretAccessKey": "made-up"}
    (folder / "keys.py").write_text(f"print({json.dumps(keys)!r})")
    (folder / "credentials").write_text(
        "".join(
            f"[{name}]\naws_access_key_id = {name}-key\naws_secret_access_key = made-up\n"
            for name in ("default", "work")
        )
    )
    (folder / "config").write_text(
        f"[default]\nregion = eu-west-1\nendpoint_url = {store.url}\n"
        "[profile work]\nregion = eu-north-1\nservices = own\n"
        f"[services own]\ns3 =\n  endpoint_url = {store.url}\n"
        f"[profile program]\ncredential_process = {sys.executable} {folder / 'keys.py'}\n"
    )


KEYS = {"AWS_ACCESS_KEY_ID": "env-key", "AWS_SECRET_ACCESS_KEY": "made-up"}


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({}, {}, ("default-key", "eu-west-1")),
        ({"AWS_PROFILE": "work"}, {}, ("work-key", "eu-north-1")),
        ({"AWS_PROFILE": "program"}, {}, ("from-program", "us-east-1")),
        ({"AWS_PROFILE": "work", "AWS_REGION": "us-west-2"}, {}, ("work-key", "us-west-2")),
        (KEYS | {"AWS_PROFILE": "work"}, {}, ("env-key", "eu-north-1")),
        (KEYS, {"profile": "work"}, ("work-key", "eu-north-1")),
        ({"AWS_PROFILE": "absent"}, {"access_key_id": "own", "secret_access_key": "x"}, ("own", "us-east-1")),
    ],
)
def test_profiles_rank_as_in_awss_tools(store, profiles, monkeypatch, variables, options, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    file = open_file(URL, options | {"endpoint": store.url})
    assert succeeds(fork(lambda: file.read(0, 4)))
    assert [signer(request) for request in store.requests] == [expected] * 2


def test_a_profile_may_name_the_endpoint(store, profiles):
    from recordio.storage.settings import resolve

    for options in ({}, {"profile": "work"}):
        assert resolve("s3://data", StorageOptions(options))[0].config["endpoint"] == store.url
    with pytest.raises(ValueError, match="profile absent"):
        open_file(URL, {"endpoint": store.url, "profile": "absent"})


class Provider:
    """Has a lock, as botocore's credentials do, and so cannot be pickled."""

    def __init__(self, lifetime):
        self.lock, self.lifetime, self.calls = threading.Lock(), lifetime, 0
        self.config = {"region": "eu-west-3"}

    def __call__(self):
        self.calls += 1
        expiry = datetime.now(UTC) + timedelta(seconds=self.lifetime)
        return {"access_key_id": f"key{self.calls}", "secret_access_key": "made-up", "expires_at": expiry}


def test_a_fork_renews_credentials_and_keeps_its_client(store):
    provider = Provider(3600)
    file = open_file(URL, {"endpoint": store.url, "credential_provider": provider})
    whole = file.read(0, 20)
    assert provider.calls == 1
    store.requests.clear()

    def work():
        first = [file.read(at, 1) for at in range(10)]
        later = time.time() + 3500
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: later)
            provider.lifetime += 3500
            return b"".join(first + [file.read(at, 1) for at in range(10, 20)]) == whole

    assert succeeds(fork(work))
    assert list(map(signer, store.requests)) == [("key1", "eu-west-3")] * 10 + [("key2", "eu-west-3")] * 10
    assert len({request.port for request in store.requests}) <= 4


@pytest.mark.parametrize(("scheme", "address"), [("gs", "base_url"), ("az", "endpoint")])
def test_the_other_clouds_take_a_provider_in_a_fork(store, scheme, address):
    options = {address: store.url, "allow_http": True} | ({"account_name": "me"} if scheme == "az" else {})
    options["credential_provider"] = lambda: {"token": "made-up", "expires_at": None}
    reader = Reader(f"{scheme}://data/a.rec", storage_options=options)
    assert succeeds(fork(lambda: list(reader) == store.records))
    assert {request.headers["Authorization"] for request in store.requests} == {"Bearer made-up"}


def test_a_provider_may_fail_while_its_last_answer_holds(monkeypatch):
    credentials = Credentials(provider := Provider(3600))
    first, now = credentials.current(), time.time()
    provider.lifetime = None
    monkeypatch.setattr(time, "time", lambda: now + 3500)
    assert credentials.current() == first and provider.calls == 2
    monkeypatch.setattr(time, "time", lambda: now + 3601)
    with pytest.raises(TypeError):
        credentials.current()


@pytest.mark.parametrize("first", ["import recordio", "pass"])
def test_a_fork_is_safe_when_the_program_used_obstore_first(store, first):
    script = f"""
        import os, signal
        from obstore.store import from_url
        {first}
        options = {store.options}
        own = from_url("s3://data", client_options={{"allow_http": True}}, **options)
        own.head("a.rec")
        if not (child := os.fork()):
            signal.alarm(60)
            import recordio
            os._exit(len(list(recordio.Reader({URL!r}, storage_options=options))))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), own.head("a.rec")["path"])
    """
    assert run(script) == "100 a.rec"


def test_a_fork_outlives_its_helper(store):
    from recordio.storage import relay

    reader = Reader(URL, storage_options=store.options)

    def work():
        reader[0]
        [(_, helper)] = relay._helpers.values()
        helper.kill()
        return reader[1] == store.records[1]

    assert succeeds(fork(work))


def test_writing_needs_no_right_to_list(store):
    store.missing = 403
    write("s3://data/new/b.rec", [b"old"], storage_options=store.options)
    assert names(store.folder / "data/new")[:3] == ["b.idx", "b.manifest", "b.rec"]
    with pytest.raises(FileExistsError):
        write("s3://data/new/b.rec", [b"new"], storage_options=store.options)
    write("s3://data/new/b.rec", [b"new"], overwrite=True, storage_options=store.options)
    assert list(Dataset("s3://data/new/b.rec", storage_options=store.options)) == [b"new"]
    assert names(store.folder / "data/new") == ["b.idx", "b.manifest", "b.rec"]


def test_what_cannot_be_seen_is_not_overwritten(store):
    store.intercept = lambda request: request.command == "HEAD" and (403, {})
    with pytest.raises(PermissionError, match="right to read"):
        write(URL, [b"new"], storage_options=store.options)
    assert list(Reader(store.folder / "data/a.rec")) == store.records


def test_every_kind_of_secret_is_left_out():
    secret = dict.fromkeys(
        [
            *("aws_secret_access_key", "SESSION_TOKEN", "token", "sse_customer_key_base64", "account_key"),
            *("sas_key", "client_secret", "service_account_key", "bearer_token", "credential_provider"),
        ],
        "hush",
    )
    public = {"region": "r", "skip_signature": False, "web_identity_token_file": "f", "sse_kms_key_id": "k"}
    nested = {"proxy_url": "http://me:hush@proxy:1", "default_headers": {"Authorization": "hush"}}
    options = StorageOptions(secret | public | {"client_options": nested, "config": secret})
    assert "hush" not in repr(options)
    restored = pickle.loads(pickle.dumps(options))
    assert restored == public | {"client_options": {"proxy_url": "http://proxy:1"}, "config": {}}
    assert copy.deepcopy(options) == options


@pytest.mark.parametrize("kind", [Reader, Dataset, RecordIter])
def test_a_pickle_takes_its_keys_from_the_environment(store, monkeypatch, kind):
    opened = kind(URL, storage_options=store.options)
    pickled = pickle.dumps(opened)
    assert b"made-up" not in pickled
    assert len(list(copy.deepcopy(opened))) == len(opened)
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    store.requests.clear()
    assert len(list(pickle.loads(pickled))) == len(opened)
    assert set(map(signer, store.requests)) == {("env-key", "us-east-1")}


def test_a_pickle_with_no_keys_says_so(store):
    reader = Reader(URL, storage_options=store.options | {"retry_config": {"max_retries": 0}})
    with pytest.raises(RecordIOError, match="leaves out the secrets"):
        pickle.loads(pickle.dumps(reader))[0]


def test_a_pool_of_processes_gets_the_keys(store):
    with multiprocessing.get_context("spawn").Pool(1) as processes:
        assert processes.apply(list, [Reader(URL, storage_options=store.options)]) == store.records


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pytorchs_workers_get_the_keys(store, method):
    data = pytest.importorskip("torch.utils.data")
    dataset = Dataset(URL, storage_options=store.options)
    loader = data.DataLoader(dataset, 25, num_workers=1, multiprocessing_context=method, collate_fn=list)
    assert [sample for batch in loader for sample in batch] == store.records
    assert set(map(signer, store.requests)) == {("made-up", "us-east-1")}
