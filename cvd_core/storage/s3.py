"""S3 and compatible servers, configured by the usual AWS settings.

boto3 signs, retries, pages through listings and uploads in parts; Arrow reads ranges. Neither
Arrow's filesystem nor boto3's managed upload can make a put conditional, which publishing needs.
"""

from __future__ import annotations

import os
import posixpath
import re
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

from cvd_core.errors import PublishConflict, StorageAccessError, StorageError
from cvd_core.privacy import keep_libraries_offline
from cvd_core.storage.files import ANY_VERSION, LOST_RACE, MISSING, FileInfo

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.fs

# Together these give up on an unreachable server within a minute.
_ATTEMPTS = 5
_CONNECT_SECONDS = 5
_LARGEST_PUT = 5 * 1024**3
_CONNECTIONS = 32
_PUBLIC_AWS = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com/?")
_PUT_MARK = "cvd-put"
_REFUSED = {
    "403",
    "AccessDenied",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
}


_connecting = Lock()

Item = TypeVar("Item")
Result = TypeVar("Result")


def _client() -> Any:
    # Without the lock, each thread of a pool would build a client and fetch credentials.
    with _connecting:
        return _connect()


@cache
def _connect() -> Any:
    keep_libraries_offline()
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=_CONNECT_SECONDS,
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        max_pool_connections=_CONNECTIONS,
    )
    client = boto3.Session().client("s3", config=config)
    client.meta.events.register("needs-retry.s3.PutObject", _pause_after_collision)
    return client


def _pause_after_collision(response: Any, attempts: int, **_: Any) -> float | None:
    """A 409 says that two writes met, not that the other won. botocore does not retry it."""
    collided = response is not None and response[0].status_code == 409
    return 0.2 * attempts if collided and attempts < _ATTEMPTS else None


def _in_parallel(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_CONNECTIONS) as threads:
        return list(threads.map(request, items))


def _split(location: str) -> tuple[str, str]:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return bucket, key


@contextmanager
def _plain_errors(bucket: str) -> Iterator[None]:
    """Restate botocore's errors, which quote the object's address."""
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    try:
        yield
    except NoCredentialsError:
        raise StorageAccessError(
            f"No AWS credentials were found for s3://{bucket}. Set AWS_PROFILE or the access "
            "keys; to use an EC2 instance role, set AWS_EC2_METADATA_DISABLED=false."
        ) from None
    except ClientError as error:
        raise _restate(error.response["Error"].get("Code", ""), bucket) from None
    except BotoCoreError as error:
        raise StorageError(
            f"Could not reach s3://{bucket} ({type(error).__name__}). Check the network, "
            "the AWS profile and AWS_ENDPOINT_URL."
        ) from None


def _restate(code: str, bucket: str) -> Exception:
    if code in ("404", "NoSuchKey"):
        return FileNotFoundError(MISSING)
    if code == "NoSuchBucket":
        return StorageAccessError(f"The bucket s3://{bucket} does not exist.")
    if code in _REFUSED:
        return StorageAccessError(
            f"s3://{bucket} refused access ({code}). Check the credentials, and that they may "
            "list the folder as well as read or write in it."
        )
    if code == "PreconditionFailed":
        return PublishConflict(LOST_RACE)
    return StorageError(f"s3://{bucket} answered with the error {code}.")


@contextmanager
def _reading(location: str) -> Iterator[None]:
    """S3 answers 403 for a missing object to a role that may list only part of the bucket."""
    bucket, key = _split(location)
    try:
        with _plain_errors(bucket):
            yield
    except StorageAccessError:
        with _plain_errors(bucket):
            first = _client().list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
        if key in (item["Key"] for item in first.get("Contents", [])):
            raise
        raise FileNotFoundError(MISSING) from None


@cache
def _require_bucket(bucket: str) -> None:
    """A HEAD reply is the same for a missing object and a missing bucket, so ask once."""
    from botocore.exceptions import ClientError

    try:
        _client().head_bucket(Bucket=bucket)
    except ClientError as error:
        # A role that is confined to one prefix is refused here, yet may read its objects.
        if error.response["Error"].get("Code") in ("404", "NoSuchBucket"):
            raise _restate("NoSuchBucket", bucket) from None


@cache
def _arrow_filesystem(bucket: str) -> pyarrow.fs.FileSystem:
    import botocore.session
    import pyarrow.fs
    from botocore.utils import get_environ_proxies

    # pyarrow would ask public AWS for the region, whatever endpoint the user has named.
    meta = _client().meta
    region, endpoint = meta.region_name, meta.endpoint_url
    proxy = get_environ_proxies(endpoint).get(endpoint.partition(":")[0])
    if _PUBLIC_AWS.fullmatch(endpoint):
        with suppress(StorageError), _plain_errors(bucket):
            region = _client().head_bucket(Bucket=bucket).get("BucketRegion", region)
        endpoint = None
    return pyarrow.fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        # Arrow finds neither of these by itself, as boto3 does.
        tls_ca_file_path=botocore.session.Session().get_config_variable("ca_bundle") or None,
        proxy_options=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
        connect_timeout=_CONNECT_SECONDS,
        retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
    )


def _prefix(folder: str) -> dict[str, str]:
    bucket, key = _split(folder)
    return {"Bucket": bucket, "Prefix": key.rstrip("/") + "/" if key else ""}


def _listing(**query: str) -> Iterator[FileInfo]:
    bucket = query["Bucket"]
    with _plain_errors(bucket):
        for page in _client().get_paginator("list_objects_v2").paginate(**query):
            for item in page.get("Contents", []):
                if not item["Key"].endswith("/"):
                    location = f"s3://{bucket}/{item['Key']}"
                    yield FileInfo(location, item["Size"], item["ETag"].strip('"'))


def _stat_neighbours(locations: set[str]) -> list[FileInfo]:
    """One page of a folder's listing answers for a thousand objects."""
    # S3 compares prefixes character by character too.
    shared_start = os.path.commonprefix(list(locations))  # noqa: RUF071
    bucket, prefix = _split(shared_start)
    listed = _listing(Bucket=bucket, Prefix=prefix, Delimiter="/")
    return [file for file in listed if file.location in locations]


class S3Storage:
    def stat(self, location: str) -> FileInfo | None:
        bucket, key = _split(location)
        with suppress(FileNotFoundError), _reading(location):
            _require_bucket(bucket)
            if key:
                head = _client().head_object(Bucket=bucket, Key=key)
                # Some servers answer for a folder as if it were an empty object.
                if head["ContentLength"] or not self.is_folder(location):
                    return FileInfo(location, head["ContentLength"], head["ETag"].strip('"'))
        return None

    def stat_many(self, locations: Iterable[str]) -> Iterable[FileInfo]:
        by_folder = defaultdict(set)
        for location in locations:
            by_folder[posixpath.dirname(location)].add(location)
        return chain.from_iterable(_in_parallel(_stat_neighbours, by_folder.values()))

    def is_folder(self, location: str) -> bool:
        with _plain_errors(_split(location)[0]):
            return bool(_client().list_objects_v2(**_prefix(location), MaxKeys=1).get("Contents"))

    def list_files(self, folder: str, recursive: bool, skip: Collection[str]) -> Iterator[FileInfo]:
        skipped = tuple(f"{below}/" for below in skip if below.startswith(f"{folder}/"))
        query = _prefix(folder) | ({} if recursive else {"Delimiter": "/"})
        return (file for file in _listing(**query) if not file.location.startswith(skipped))

    def list_locations(self, folder: str) -> list[str]:
        return [file.location for file in self.list_files(folder, True, ())]

    def read_bytes(self, location: str) -> bytes:
        bucket, key = _split(location)
        with _reading(location):
            return _client().get_object(Bucket=bucket, Key=key)["Body"].read()

    def open_input(self, location: str) -> pa.NativeFile:
        if self.stat(location) is None:
            raise FileNotFoundError(MISSING)
        filesystem, path = self.arrow_filesystem(location)
        try:
            return filesystem.open_input_file(path)
        except OSError:
            raise StorageError(f"Could not open a file in s3://{_split(location)[0]}.") from None

    def arrow_filesystem(self, location: str) -> tuple[pyarrow.fs.FileSystem, str]:
        return _arrow_filesystem(_split(location)[0]), location.removeprefix("s3://")

    @contextmanager
    def publishing(self, location: str, replacing: str | None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="cvd-") as scratch:
            draft = Path(scratch, "draft" + Path(location).suffix)
            yield draft
            if draft.stat().st_size <= _LARGEST_PUT:
                _put(draft, location, replacing)
            elif replacing == ANY_VERSION:
                _put_in_parts(draft, location)
            else:
                raise StorageError(f"{location} would pass the 5 GiB that one S3 put can hold.")

    def delete(self, location: str) -> None:
        bucket, key = _split(location)
        with _plain_errors(bucket):
            _client().delete_object(Bucket=bucket, Key=key)

    def delete_folder(self, folder: str) -> None:
        _in_parallel(self.delete, self.list_locations(folder))


def _put(draft: Path, location: str, replacing: str | None) -> None:
    bucket, key = _split(location)
    mark = uuid.uuid4().hex
    with draft.open("rb") as body:
        try:
            with _plain_errors(bucket):
                options = {"Metadata": {_PUT_MARK: mark}, **_condition(replacing)}
                _client().put_object(Bucket=bucket, Key=key, Body=body, **options)
        # If-Match gets a 404, not a 412, when the object has been deleted meanwhile.
        except (PublishConflict, FileNotFoundError):
            # If a reply was lost, the retried put has lost to its own first attempt.
            if _mark_of(location) != mark:
                raise PublishConflict(LOST_RACE) from None


def _mark_of(location: str) -> str | None:
    bucket, key = _split(location)
    with suppress(FileNotFoundError), _reading(location):
        metadata = _client().head_object(Bucket=bucket, Key=key)["Metadata"]
        # Some servers change the letter case of the names.
        return {name.lower(): value for name, value in metadata.items()}.get(_PUT_MARK)
    return None


def _put_in_parts(draft: Path, location: str) -> None:
    """The object still appears in one step, when its last part is there."""
    bucket, key = _split(location)
    with draft.open("rb") as body, _plain_errors(bucket):
        _client().upload_fileobj(body, bucket, key)


def _condition(replacing: str | None) -> dict[str, str]:
    if replacing is None:
        return {"IfNoneMatch": "*"}
    return {} if replacing == ANY_VERSION else {"IfMatch": f'"{replacing}"'}
