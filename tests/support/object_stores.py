"""Fixtures for S3, Google Cloud Storage and Azure emulators on loopback."""

import base64
import logging
import os
import shutil
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from skipstream.storage.azure import AzureBackend
from skipstream.storage.path import StoragePath, get_backend
from tests.support.integration import CHECKOUT, find_free_port, is_listening, wait_until

ACCESS_KEY_ID, SECRET_ACCESS_KEY = "AKIASKIPSTREAMTESTS0", "a-secret-that-must-not-leak"
OBJECT_STORE_NAMES = ("s3", "gcs", "azure")
GCS_BUCKET = "production"
AZURE_ACCOUNT, AZURE_CONTAINER = "skipstreamtests", "production"
AZURE_AUTHORITY = f"{AZURE_CONTAINER}@{AZURE_ACCOUNT}.dfs.core.windows.net"
AZURE_ACCOUNT_KEY = base64.b64encode(SECRET_ACCESS_KEY.encode()).decode()


@pytest.fixture(scope="session")
def s3_server():
    """Moto's server. `intercept(request)` sees each request, and may return a response to it."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug import Request
    from werkzeug.serving import make_server

    moto_app = DomainDispatcherApplication(create_backend_app)
    state = SimpleNamespace(intercept=None, endpoint=None)
    request_lock = threading.Lock()

    def handle_request(environ, start_response):
        intercept = state.intercept
        response = intercept(Request(environ)) if intercept else None
        with request_lock:
            return (response or moto_app)(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, handle_request, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    state.endpoint = f"http://127.0.0.1:{server.port}"
    yield state
    server.shutdown()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """Direct S3 clients to `s3_server`, and return it with a new `bucket` and moto's `backend`."""
    from moto.s3.models import s3_backends

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY)
    s3_server.bucket = StoragePath.parse(f"s3://bucket-{uuid.uuid4().hex}")
    s3_server.backend = s3_backends["123456789012"]["aws"]
    s3_server.backend.create_bucket(s3_server.bucket.authority, "us-east-1")
    yield s3_server
    s3_server.intercept = None
    get_backend.cache_clear()


def build_s3_error(status, code, headers=None):
    from werkzeug import Response

    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return Response(body, status, headers, content_type="application/xml")


@contextmanager
def start_server(command, port, **options):
    """Run `command` for the duration of the block, and yield its endpoint once it listens."""
    with subprocess.Popen(command, **options) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None, f"{command} exited with code {server.returncode}"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="session")
def gcs_endpoint():
    # A subprocess, because Arrow's client holds the GIL during some requests.
    port = find_free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--default-bucket", GCS_BUCKET]
    with start_server(command, port) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def azure_endpoint(tmp_path_factory):
    """The endpoint of Azurite, which is installed on first use."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("Azurite, the Azure Storage emulator, needs Node.js and npm")
    server_script = subprocess.check_output([CHECKOUT / "scripts/azurite"], text=True).strip()
    port = find_free_port()
    command = ["node", "--import", CHECKOUT / "tests/support/azurite_preload.mjs", server_script]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    # The client reuses a connection for up to 60 s, and a closed one costs it a retry.
    command += ["--blobKeepAliveTimeout", "120"]
    environment = {**os.environ, "AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_ACCOUNT_KEY}"}
    directory = tmp_path_factory.mktemp("azurite")
    with start_server(command, port, env=environment, cwd=directory) as endpoint:
        with pytest.MonkeyPatch.context() as patch:
            set_azure_environment(patch, endpoint)
            AzureBackend(AZURE_AUTHORITY).filesystem.create_dir(AZURE_CONTAINER)
        yield endpoint


def set_azure_environment(monkeypatch, endpoint):
    # With an explicit key, no client requests credentials from a metadata server.
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{endpoint}/{AZURE_ACCOUNT}")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", AZURE_ACCOUNT_KEY)
    monkeypatch.setenv("AZURE_ALLOW_HTTP", "true")


@pytest.fixture
def azure_directory(azure_endpoint, monkeypatch):
    set_azure_environment(monkeypatch, azure_endpoint)
    get_backend.cache_clear()
    yield StoragePath.parse(f"abfss://{AZURE_AUTHORITY}/{uuid.uuid4().hex}")
    get_backend.cache_clear()


@pytest.fixture
def gcs_directory(gcs_endpoint, monkeypatch):
    # With an emulator the client is anonymous, and requests no credentials from a metadata server.
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_endpoint)
    yield StoragePath.parse(f"gs://{GCS_BUCKET}/{uuid.uuid4().hex}")
    get_backend.cache_clear()


@pytest.fixture
def s3_directory(s3):
    return s3.bucket / "root"


@pytest.fixture
def local_directory(tmp_path):
    return StoragePath.parse(tmp_path / "root")


@pytest.fixture(params=OBJECT_STORE_NAMES)
def object_store_root(request):
    """As `storage_root`, without the local disk."""
    return request.getfixturevalue(f"{request.param}_directory")


@pytest.fixture(params=["local", *OBJECT_STORE_NAMES])
def storage_root(request):
    """A directory that does not exist yet, on each storage system that has an emulator."""
    return request.getfixturevalue(f"{request.param}_directory")


def list_temporary_files(output):
    """Return the files in the work directory that a finished run should have deleted."""
    kept_names = (
        "timings.json",
        "history.json",
        "inputs.json",
        "previous/",
        "token_cache.json",
        "counts/",
    )
    names = (output / "_skipstream").list_file_sizes()
    return [name for name in names if not name.startswith(kept_names)]


def write_files(directory, names, content=b"x"):
    for name in names:
        with (directory / name).create() as stream:
            stream.write(content)
