"""Objects in an S3 bucket, behind the few methods of `pathlib.Path` that runs and sweeps use."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from graphter.errors import InputError, UnreachableError

_PATIENT_ATTEMPTS = 10  # with growing pauses, which outlast about a minute's outage
_MAY_NOT_LIST = "S3 answered AccessDenied"
_clients: dict[str, Any] = {}  # by bucket


class Stat(NamedTuple):
    st_size: int
    st_mtime: float


@dataclass(frozen=True, order=True)
class S3Path:
    """A file or folder in S3, with the methods of `pathlib.Path` that we need."""

    key: str  # bucket/folder/name

    @classmethod
    def parse(cls, uri: str, setting: str) -> "S3Path":
        """Read an s3:// address. No message repeats `uri`, which may hold a password."""
        scheme, _, key = uri.partition("://")
        parts = [part for part in key.split("/") if part]
        if scheme.lower() != "s3" or not parts or {".", ".."} & set(parts):
            raise InputError(f"{setting} is an address that cannot be used. Give a folder, or s3://BUCKET/FOLDER.")
        if ":" in parts[0] or "@" in parts[0] or "?" in key:
            raise InputError(
                f"{setting} is an address with credentials or options, which would be saved. Give s3://BUCKET/FOLDER, "
                "and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        return cls("/".join(parts))

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.key.rpartition("/")[0])

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        try:
            return bool(self.stat())
        except FileNotFoundError:
            return False

    def is_dir(self) -> bool:
        with self._errors():
            return self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)["KeyCount"] > 0

    def stat(self) -> Stat:
        with self._errors(of_an_object=True):
            found = self._client.head_object(**self._address)
        return Stat(found["ContentLength"], found["LastModified"].timestamp())

    def iterdir(self) -> Iterator["S3Path"]:
        for page in self._pages(Delimiter="/"):
            yield from self._files_in(page)
            yield from (self._sibling(each["Prefix"].rstrip("/")) for each in page.get("CommonPrefixes", []))

    def rglob(self, pattern: str) -> Iterator["S3Path"]:
        """Yield the files at any depth whose names match."""
        return (file for file in self.files() if fnmatchcase(file.name, pattern))

    def files(self) -> dict["S3Path", Stat]:
        """At any depth."""
        return {file: stat for page in self._pages() for file, stat in self._files_in(page).items()}

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing, since a bucket has no folders to make."""

    def read_bytes(self) -> bytes:
        """One request gives one version of the object, even while it is being replaced."""
        with self._errors(of_an_object=True):
            return self._client.get_object(**self._address)["Body"].read()

    def download(self, target: Path) -> None:
        with self._errors(of_an_object=True), target.open("wb") as copy:
            shutil.copyfileobj(self._client.get_object(**self._address)["Body"], copy, 32 << 20)

    def write_bytes(self, content: bytes | memoryview) -> None:
        """S3 shows an object only once it is whole."""
        with self._errors():
            self._client.put_object(**self._address, Body=bytes(content))

    def replace(self, target: Any) -> None:
        with self._errors(of_an_object=True):
            self._client.copy_object(**target._address, CopySource=self._address)
        self.unlink()

    def unlink(self, missing_ok: bool = False) -> None:
        """Delete the object. S3 does not mind if there is none."""
        with self._errors():
            self._client.delete_object(**self._address)

    @property
    def _bucket(self) -> str:
        return self.key.partition("/")[0]

    @property
    def _address(self) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self.key.partition("/")[2]}

    @property
    def _prefix(self) -> str:
        return f"{self.key}/".partition("/")[2]

    def _sibling(self, key: str) -> "S3Path":
        return S3Path(f"{self._bucket}/{key}")

    def _files_in(self, page: dict[str, Any]) -> dict["S3Path", Stat]:
        objects = (each for each in page.get("Contents", []) if not each["Key"].endswith("/"))
        return {self._sibling(each["Key"]): Stat(each["Size"], each["LastModified"].timestamp()) for each in objects}

    def _pages(self, **options: str) -> Iterator[dict[str, Any]]:
        with self._errors():
            yield from self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix, **options
            )

    @property
    def _client(self) -> Any:
        """Connect to the server. A wrong address or key fails at once, while later calls wait out a short outage."""
        if self._bucket not in _clients:
            try:
                with self._errors():
                    _new_client(2).list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            except PermissionError as error:
                if error.strerror != _MAY_NOT_LIST:  # a key that may only read single objects is a right one
                    raise self._unreachable(error) from None
            except (OSError, ValueError) as error:
                raise self._unreachable(error) from None
            _clients[self._bucket] = _new_client(_PATIENT_ATTEMPTS)
        return _clients[self._bucket]

    def _unreachable(self, error: Exception) -> UnreachableError:
        return UnreachableError(
            f"s3://{self._bucket} cannot be read: {getattr(error, 'strerror', None) or error}. "
            "Check its name, AWS_ENDPOINT_URL and the AWS credentials."
        )

    @contextmanager
    def _errors(self, of_an_object: bool = False) -> Iterator[None]:
        """Raise the OSError that a disk would."""
        from botocore.exceptions import BotoCoreError, ClientError

        missing = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        if of_an_object and not self._prefix:  # a bucket is no file
            self._client  # noqa: B018 (it checks the address)
            raise missing
        try:
            yield
        except ClientError as error:
            code, status = error.response["Error"]["Code"], error.response["ResponseMetadata"]["HTTPStatusCode"]
            if of_an_object and (status == 404 or (status == 403 and self._is_missing())):
                raise missing from None
            raise OSError(errno.EACCES if status == 403 else errno.EIO, f"S3 answered {code}", str(self)) from None
        except BotoCoreError as error:
            raise OSError(errno.EIO, str(error), str(self)) from None

    def _is_missing(self) -> bool:
        """Ask a listing, since to keys that are limited to a prefix, S3 calls a missing object forbidden."""
        key = self._address["Key"]
        for prefix in (key, self._prefix):  # the second, if this is that prefix itself
            with suppress(PermissionError), self._errors():
                found = self._client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, MaxKeys=1)
                return key not in [each["Key"] for each in found.get("Contents", [])]
        return False


def _new_client(attempts: int) -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": attempts}
    config = Config(connect_timeout=10, read_timeout=30, retries=retries, max_pool_connections=16)
    return boto3.Session(region_name=os.environ.get("AWS_REGION")).client("s3", config=config)
