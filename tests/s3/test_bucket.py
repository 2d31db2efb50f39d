"""The blobs of an S3 store, and the leases that guard them."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamfm import StreamfmError
from streamfm.snapshots.blobs import StoreLost
from streamfm.snapshots.store import open_blobs
from tests.broker.server import free_addresses
from tests.s3.server import READER


@pytest.fixture
def locked(store):
    """Makes writers, and unlocks them at the end."""
    writers = []

    def lock():
        writers.append(writer := open_blobs(store))
        writer.lock()
        return writer

    yield lock
    for writer in writers:
        writer.unlock()


def test_blobs_are_put_listed_and_deleted(store):
    blobs = open_blobs(f"{store}/")
    assert (str(blobs), blobs.names("marks")) == (store, [])
    for name in "marks/b", "marks/a é+", "marks-old/c":
        blobs.put(name, name.encode())
    assert blobs.names("marks") == ["a é+", "b"]
    assert blobs.get("marks/b") == b"marks/b"
    blobs.delete("marks/b")
    blobs.delete("marks/b")
    with pytest.raises(FileNotFoundError):
        blobs.get("marks/b")


def test_a_listing_goes_past_one_page(store):
    blobs, names = open_blobs(store), [f"{number:04}" for number in range(1001)]
    for name in names:
        blobs.put(f"marks/{name}", b"")
    assert blobs.names("marks") == names


@pytest.mark.parametrize("location", ["gs://models/a", "s3://", "s3://me:hunter2@models/a", "s3://models/a?k=hunter2"])
def test_other_locations_are_refused(location):
    with pytest.raises(StreamfmError, match="s3://BUCKET/PREFIX") as refused:
        open_blobs(location)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_ACCESS_KEY_ID", "hunter2", "does not know the access key"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "secret key is wrong"),
        ("AWS_SECRET_ACCESS_KEY", "", "incomplete"),
        ("AWS_PROFILE", "hunter2", "no such AWS profile"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@{closed}", "cannot be reached"),
        ("AWS_ENDPOINT_URL", "{closed}", "malformed"),
    ],
)
def test_a_failure_is_named_and_is_not_a_missing_blob(store, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value.format(closed=free_addresses(1)[0]))
    with pytest.raises(OSError, match=cause) as failed:
        open_blobs(store).get("parts/a")
    assert not isinstance(failed.value, FileNotFoundError)
    assert "hunter2" not in str(failed.value)


def test_a_missing_bucket_is_not_a_missing_blob():
    with pytest.raises(OSError, match="no such bucket") as failed:
        open_blobs("s3://absent/model").get("parts/a")
    assert not isinstance(failed.value, FileNotFoundError)


def test_a_reader_cannot_lock(store, monkeypatch):
    for name, value in READER.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(PermissionError, match="access is denied"):
        open_blobs(store).lock()


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match"])
def test_a_server_that_ignores_a_condition_is_only_read(store, proxy, ignored):
    proxy.meddle = lambda request, forward: (200, '"1"', b"") if ignored in request.headers else forward()
    blobs = open_blobs(store)
    with pytest.raises(OSError, match="ignores conditional writes"):
        blobs.lock()
    with pytest.raises(OSError, match="ignores conditional writes"), blobs.guard():
        pass
    assert blobs.names("manifests") == []


def test_one_of_several_racing_learners_wins(locked):
    with ThreadPoolExecutor() as pool:
        outcomes = [attempt.exception() for attempt in [pool.submit(locked) for _ in range(4)]]
    assert outcomes.count(None) == 1
    assert all(
        "another learner" in str(error) and f"process {os.getpid()}" in str(error) for error in outcomes if error
    )


def test_a_released_lease_is_taken_without_waiting(locked, monkeypatch):
    monkeypatch.setattr("streamfm.snapshots.lease.EXPIRY_SECONDS", 3600)
    first = locked()
    first.put("manifests/a", b"a")
    first.unlock()
    assert locked().names("manifests") == ["a"]


def test_a_learner_that_lost_its_lease_changes_nothing(locked, short_leases):
    old = locked()
    old.put("manifests/a", b"a")
    new = locked()
    with pytest.raises(StoreLost, match="taken over by process"):
        old.delete("manifests/a")
    old.unlock()
    for name in "manifests/b", "parts/b":
        with pytest.raises(StoreLost):
            old.put(name, b"b")
    new.put("manifests/c", b"c")
    assert (new.names("manifests"), new.names("parts")) == (["a", "c"], [])


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_request_that_arrives_after_a_take_over_changes_nothing(proxy, locked, short_leases, method):
    old, successors = locked(), []
    old.put("manifests/a", b"a")

    def take_over_first(request, forward):
        if request.command == method and "/manifests/" in request.path:
            proxy.mend()
            new = locked()
            successors.append((new, new.names("manifests")))
        return forward()

    proxy.meddle = take_over_first
    if method == "PUT":
        with pytest.raises(StoreLost):
            old.put("manifests/b", b"b")
    else:
        old.delete("manifests/a")
    ((new, inherited),) = successors
    assert new.names("manifests") == inherited == (["a"] if method == "PUT" else [])


@pytest.mark.parametrize("path", ["/lock", "/manifests/a"])
def test_a_lost_reply_loses_neither_lease_nor_commit(proxy, locked, path):
    writer, dropped = locked(), []

    def drop_one_reply(request, forward):
        reply = forward()
        return dropped.append(reply[0]) if request.path.endswith(path) and not dropped else reply

    proxy.meddle = drop_one_reply
    writer.put("manifests/a", b"a")
    assert (dropped, writer.get("manifests/a")) == ([200], b"a")


def test_the_guard_admits_one_at_a_time(store):
    open_blobs(store).put("parts/count", b"0")
    start = threading.Barrier(3)

    def count(_):
        blobs = open_blobs(store)
        start.wait()
        for _ in range(3):
            with blobs.guard():
                blobs.put("parts/count", b"%d" % (int(blobs.get("parts/count")) + 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, range(3)))
    assert open_blobs(store).get("parts/count") == b"9"


def test_retention_that_lost_the_guard_spares_what_was_pinned_meanwhile(store, locked, short_leases):
    learner, command = locked(), open_blobs(store)
    learner.put("manifests/a", b"a")
    with learner.guard():
        with command.guard():
            command.put("marks/a.pinned", b"")
        with pytest.raises(OSError, match="changed meanwhile"):
            learner.delete("manifests/a")
    with learner.guard():
        learner.put("manifests/b", b"b")
    assert learner.names("manifests") == ["a", "b"]
