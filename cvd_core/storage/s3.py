"""S3 and compatible servers, configured by the usual AWS settings."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
_REFUSED = {
    "403",
    "AccessDenied",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
}


@cache
def _client() -> Any:
    keep_libraries_offline()
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": _ATTEMPTS}
    config = Config(connect_timeout=_CONNECT_SECONDS, retries=retries, max_pool_connections=32)
    return boto3.Session().client("s3", config=config)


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
        return StorageAccessError(f"s3://{bucket} refused access ({code}). Check the credentials.")
    if code in ("PreconditionFailed", "ConditionalRequestConflict"):
        return PublishConflict(LOST_RACE)
    return StorageError(f"s3://{bucket} answered with the error {code}.")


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
    import pyarrow.fs

    # pyarrow would ask public AWS for the region, whatever endpoint the user has named.
    meta = _client().meta
    region, endpoint = meta.region_name, meta.endpoint_url
    if endpoint.endswith(".amazonaws.com") and ".vpce." not in endpoint:
        with suppress(StorageError), _plain_errors(bucket):
            region = _client().head_bucket(Bucket=bucket).get("BucketRegion", region)
        endpoint = None
    return pyarrow.fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE") or None,
        connect_timeout=_CONNECT_SECONDS,
        retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
    )


def _prefix(folder: str) -> dict[str, str]:
    bucket, key = _split(folder)
    return {"Bucket": bucket, "Prefix": key.rstrip("/") + "/" if key else ""}


class S3Storage:
    def stat(self, location: str) -> FileInfo | None:
        bucket, key = _split(location)
        with suppress(FileNotFoundError), _plain_errors(bucket):
            _require_bucket(bucket)
            if key:
                head = _client().head_object(Bucket=bucket, Key=key)
                # Some servers answer for a folder as if it were an empty object.
                if head["ContentLength"] or not self.is_folder(location):
                    return FileInfo(location, head["ContentLength"], head["ETag"].strip('"'))
        return None

    def is_folder(self, location: str) -> bool:
        with _plain_errors(_split(location)[0]):
            return bool(_client().list_objects_v2(**_prefix(location), MaxKeys=1).get("Contents"))

    def list_files(self, folder: str, recursive: bool, skip: Collection[str]) -> Iterator[FileInfo]:
        bucket = _split(folder)[0]
        skipped = tuple(f"{below}/" for below in skip if below.startswith(f"{folder}/"))
        query = _prefix(folder) | ({} if recursive else {"Delimiter": "/"})
        with _plain_errors(bucket):
            for page in _client().get_paginator("list_objects_v2").paginate(**query):
                for item in page.get("Contents", []):
                    location = f"s3://{bucket}/{item['Key']}"
                    if not location.endswith("/") and not location.startswith(skipped):
                        yield FileInfo(location, item["Size"], item["ETag"].strip('"'))

    def list_locations(self, folder: str) -> list[str]:
        return [file.location for file in self.list_files(folder, True, ())]

    def read_bytes(self, location: str) -> bytes:
        bucket, key = _split(location)
        with _plain_errors(bucket):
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
        bucket, key = _split(location)
        with tempfile.TemporaryDirectory(prefix="cvd-") as scratch:
            draft = Path(scratch, "draft" + Path(key).suffix)
            yield draft
            if draft.stat().st_size > _LARGEST_PUT:
                raise StorageError(f"{location} would pass the 5 GiB that one S3 put can hold.")
            try:
                with draft.open("rb") as body, _plain_errors(bucket):
                    _client().put_object(Bucket=bucket, Key=key, Body=body, **_condition(replacing))
            except FileNotFoundError:
                # If-Match gets a 404, not a 412, when the object has been deleted meanwhile.
                raise PublishConflict(LOST_RACE) from None

    def delete(self, location: str) -> None:
        bucket, key = _split(location)
        with _plain_errors(bucket):
            _client().delete_object(Bucket=bucket, Key=key)

    def delete_folder(self, folder: str) -> None:
        for location in self.list_locations(folder):
            self.delete(location)


def _condition(replacing: str | None) -> dict[str, str]:
    if replacing is None:
        return {"IfNoneMatch": "*"}
    return {} if replacing == ANY_VERSION else {"IfMatch": f'"{replacing}"'}
