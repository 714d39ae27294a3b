"""The lock and the journal on every storage system. Listing is in pipeline/sources."""

import os
import random
import subprocess
import sys

import pytest

from skipstream.errors import RetryableError
from skipstream.orchestration import lock
from skipstream.tables.table import Table
from tests.support.faults import run_until_killed
from tests.tables.test_journal import publish_layout

OLD_LAYOUT = {"embeddings": ["part-00000.parquet"], "subwords": ["part-00000.parquet"]}
NEW_LAYOUT = {"embeddings": ["part-00000.parquet", "part-00001.parquet"], "subwords": None}
EXIT_WITH_LOCK_SCRIPT = """
import os, sys
from skipstream.orchestration.lock import acquire_lock
from skipstream.storage.path import StoragePath
with acquire_lock(StoragePath.parse(sys.argv[1])):
    os._exit(0)
"""


@pytest.fixture
def work_directory(storage_root):
    directory = storage_root / "_skipstream"
    directory.create_directory()
    return directory


def test_lock_rejects_second_run_until_released(work_directory, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.3)
    with lock.acquire_lock(work_directory) as check_lock:
        owner_label = "" if work_directory.is_local else rf" \(process {os.getpid()} on .*\)"
        with (
            pytest.raises(RetryableError, match=f"another run{owner_label} is using"),
            lock.acquire_lock(work_directory),
        ):
            pass
        check_lock()
    with lock.acquire_lock(work_directory) as check_lock:
        check_lock()
    assert set(work_directory.list_file_sizes()) <= {"lock"}


def test_lock_of_exited_process_does_not_block(work_directory, monkeypatch):
    monkeypatch.delattr(lock, "_wait_for_lease_expiry")
    subprocess.run([sys.executable, "-c", EXIT_WITH_LOCK_SCRIPT, work_directory.uri], check=True)
    with lock.acquire_lock(work_directory) as check_lock:
        check_lock()
    assert set(work_directory.list_file_sizes()) <= {"lock"}


def read_versions(output):
    tables = {name: Table.find(output, name) for name in OLD_LAYOUT}
    return {name: table and table.read()["version"].to_pylist() for name, table in tables.items()}


def test_journal_keeps_tables_consistent_after_kill(storage_root, monkeypatch):
    old_versions = {"embeddings": ["old"], "subwords": ["old"]}
    new_versions = {"embeddings": ["new", "new"], "subwords": None}
    # A simulated kill leaves the lease of a live process, which would block the next run.
    monkeypatch.setattr(lock, "LEASE_SECONDS", -1)
    publish_layout(storage_root, OLD_LAYOUT, "old")
    rng, operation_count, has_interrupted_journal = random.Random(0), 4, False
    while run_until_killed(
        lambda: publish_layout(storage_root, NEW_LAYOUT, "new"), operation_count
    ):
        assert read_versions(storage_root) in (old_versions, new_versions)
        if has_interrupted_journal := (storage_root / "_skipstream/journal.json").is_file():
            break
        operation_count += rng.randint(3, 5)
    assert has_interrupted_journal
    publish_layout(storage_root, NEW_LAYOUT, "new")
    assert read_versions(storage_root) == new_versions
    assert not (storage_root / "subwords").list_file_sizes()
    assert not (storage_root / "_skipstream/journal.json").is_file()
