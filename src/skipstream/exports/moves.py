"""Atomic moves of exported files, including those that S3 cannot copy in one request."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from skipstream.arrays import ceil_div
from skipstream.errors import require_extra
from skipstream.storage.errors import translate_storage_error
from skipstream.storage.object_stores import S3_MAX_ATTEMPTS, S3Backend
from skipstream.storage.path import StoragePath

log = logging.getLogger(__name__)

# On S3 a rename is a copy, and this is the maximum size of a single copy request.
_S3_MAX_COPY_BYTES = 5 << 30
# S3 allows 10,000 parts, which gives 5 TB.
_S3_PART_BYTES = 512 << 20
_S3_CONCURRENT_PART_COUNT = 8


def check_move_dependencies(target: StoragePath, byte_count: int) -> None:
    """Raise InputError if a file of `byte_count` could not be moved to `target`."""
    if _needs_multipart_copy(target, byte_count):
        require_extra("s3", "boto3")


def _needs_multipart_copy(target: StoragePath, byte_count: int) -> bool:
    return target.scheme == "s3" and byte_count > _S3_MAX_COPY_BYTES


def move_file(source: StoragePath, target: StoragePath) -> None:
    with prepare_move(source, target) as commit_move:
        commit_move()


@contextmanager
def prepare_move(source: StoragePath, target: StoragePath) -> Iterator[Callable[[], None]]:
    """Do the slow part of a move, and yield the function that replaces `target` atomically.

    Arrow has no multipart copy, and completes an upload even after an error, so a copy through
    its streams could leave a truncated `target`. boto3 can abort one.
    """
    byte_count = source.get_info().size or 0
    if not _needs_multipart_copy(target, byte_count):
        yield partial(source.move_to, target)
        return
    require_extra("s3", "boto3")
    import boto3  # type: ignore[import-untyped]
    from botocore.config import Config  # type: ignore[import-untyped]
    from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

    assert isinstance(target.backend, S3Backend)
    config = Config(retries={"mode": "standard", "total_max_attempts": S3_MAX_ATTEMPTS})
    upload: dict[str, Any] = {"Bucket": target.authority, "Key": target.key.lstrip("/")}
    is_complete = False

    def copy_part(index: int) -> dict[str, Any]:
        start = index * _S3_PART_BYTES
        response = client.upload_part_copy(
            CopySource={"Bucket": source.authority, "Key": source.key.lstrip("/")},
            CopySourceRange=f"bytes={start}-{min(start + _S3_PART_BYTES, byte_count) - 1}",
            PartNumber=index + 1,
            **upload,
        )
        return {"PartNumber": index + 1, "ETag": response["CopyPartResult"]["ETag"]}

    def commit_move() -> None:
        nonlocal is_complete
        client.complete_multipart_upload(MultipartUpload={"Parts": parts}, **upload)
        is_complete = True
        # The move has taken effect, and the next export deletes a leftover temporary file.
        with suppress(OSError):
            source.delete()

    try:
        client = boto3.Session().client("s3", region_name=target.backend.region, config=config)
        upload["UploadId"] = client.create_multipart_upload(**upload)["UploadId"]
        with ThreadPoolExecutor(_S3_CONCURRENT_PART_COUNT) as executor:
            parts = list(executor.map(copy_part, range(ceil_div(byte_count, _S3_PART_BYTES))))
        yield commit_move
    except (BotoCoreError, ClientError) as error:
        status = getattr(error, "response", None) and error.response["ResponseMetadata"].get(
            "HTTPStatusCode"
        )
        error_class = PermissionError if status == HTTPStatus.FORBIDDEN else OSError
        raise translate_storage_error(f"could not write {target}", error_class(error)) from error
    finally:
        if "UploadId" in upload and not is_complete:
            try:
                client.abort_multipart_upload(**upload)
            except (BotoCoreError, ClientError) as error:
                log.warning("could not abort the multipart upload to %s: %s", target, error)
