"""Leases on each object store. Tests that delay a request use moto, which can intercept it."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from skipstream.errors import RetryableError
from skipstream.orchestration import lock
from tests.support.integration import wait_until
from tests.support.object_stores import ACCESS_KEY_ID

# The second run has a process of its own, as in production. It treats every lease as expired.
TAKEOVER_SCRIPT = """
import sys
from skipstream.orchestration import lock
from skipstream.storage.path import StoragePath
lock.LEASE_SECONDS = -1
work_directory = StoragePath.parse(sys.argv[1])
with lock.acquire_lock(work_directory):
    (work_directory.parent / "model").write_bytes(b"second")
"""
on_s3_only = pytest.mark.parametrize("object_store_root", ["s3"], indirect=True)


@pytest.fixture
def work_directory(object_store_root, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.2)
    return object_store_root / "out/_skipstream"


def take_over_and_publish(work_directory):
    command = [sys.executable, "-c", TAKEOVER_SCRIPT, work_directory.uri]
    subprocess.run(command, check=True, env={**os.environ, "AWS_ACCESS_KEY_ID": "SECONDRUN"})


class RequestDelay:
    """Blocks the first run's requests that satisfy `predicate`, until `resume` is set."""

    def __init__(self, predicate):
        self.predicate = predicate
        self.started, self.resume = threading.Event(), threading.Event()

    def __call__(self, request):
        if ACCESS_KEY_ID in request.headers["Authorization"] and self.predicate(request):
            self.started.set()
            self.resume.wait(60)


def test_lease_expires_without_heartbeat_and_fails_its_owner(work_directory, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1)
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 3600)
    with lock.acquire_lock(work_directory) as check_expired_lease:
        monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.2)
        with lock.acquire_lock(work_directory) as check_lease:
            check_lease()
            with pytest.raises(RetryableError, match="took over"):
                check_expired_lease()


def test_lease_ignores_file_that_is_not_a_lease(work_directory):
    (work_directory / "leases/.keep").write_bytes(b"")
    with lock.acquire_lock(work_directory) as check_lease:
        check_lease()
    assert list(work_directory.list_file_sizes()) == ["leases/.keep"]


@on_s3_only
def test_late_renewal_does_not_restore_a_lost_lease(s3, work_directory):
    with lock.acquire_lock(work_directory) as check_lease:
        s3.intercept = delay = RequestDelay(
            lambda request: request.method in ("POST", "PUT") and "/leases/" in request.path
        )
        assert delay.started.wait(60)
        take_over_and_publish(work_directory)
        assert not (work_directory / "leases").list_file_sizes()
        delay.resume.set()
        wait_until((work_directory / "leases").list_file_sizes)
        with pytest.raises(RetryableError, match="took over"):
            check_lease()
    assert not work_directory.list_file_sizes()


def test_run_cannot_modify_output_after_takeover(work_directory):
    output, staged_file = work_directory.parent, work_directory / "drafts/model"
    with lock.acquire_lock(work_directory):
        staged_file.write_bytes(b"first")
        take_over_and_publish(work_directory)
        for write in [
            lambda: (output / "model").write_bytes(b"first"),
            lambda: staged_file.copy_to(output / "model"),
            lambda: staged_file.move_to(output / "model"),
            (output / "model").delete,
            output.delete_directory,
        ]:
            with ThreadPoolExecutor() as pool, pytest.raises(RetryableError, match="took over"):
                pool.submit(write).result()
    assert (output / "model").read_bytes() == b"second"


@on_s3_only
@pytest.mark.parametrize("stalled_request", ["first", "final"])
def test_write_that_stalls_past_the_lease_does_not_take_effect(s3, work_directory, stalled_request):
    model = work_directory.parent / "model"

    def is_stalled(request):
        is_target = request.path.endswith("/out/model") or stalled_request == "first"
        return request.method in ("POST", "PUT") and "model" in request.path and is_target

    with lock.acquire_lock(work_directory), ThreadPoolExecutor() as pool:
        s3.intercept = delay = RequestDelay(is_stalled)
        write = pool.submit(model.write_bytes, b"first")
        assert delay.started.wait(60)
        take_over_and_publish(work_directory)
        delay.resume.set()
        error = write.exception()
    assert model.read_bytes() == b"second"
    assert isinstance(error, RetryableError) and "took over" in str(error)
    assert not work_directory.list_file_sizes()
