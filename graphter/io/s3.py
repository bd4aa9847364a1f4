"""Objects in an S3 bucket, behind the few methods of `pathlib.Path` that runs and sweeps use."""

import errno
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from graphter.errors import InputError, UnreachableError

_PATIENT_ATTEMPTS = 10  # with growing pauses, which outlast about a minute's outage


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
        return self._info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self._info().is_file

    def is_dir(self) -> bool:
        return self._info().type.name == "Directory"

    def stat(self) -> Stat:
        info = self._info()
        if not info.is_file:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return Stat(info.size, info.mtime_ns / 1e9)

    def iterdir(self) -> Iterator["S3Path"]:
        return self._entries(recursive=False)

    def rglob(self, name: str) -> Iterator["S3Path"]:
        return (entry for entry in self._entries(recursive=True) if entry.name == name)

    def files(self) -> dict["S3Path", Stat]:
        """At any depth."""
        listed = (info for info in self._listing(recursive=True) if info.is_file)
        return {S3Path(info.path): Stat(info.size, info.mtime_ns / 1e9) for info in listed}

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing, since a bucket has no folders to make."""

    def read_bytes(self) -> bytes:
        with self._bucket.open_input_file(self.key) as stream:
            return stream.read()

    def download(self, target: Path) -> None:
        with self._bucket.open_input_stream(self.key, compression=None) as stream, target.open("wb") as copy:
            shutil.copyfileobj(stream, copy, 32 << 20)

    def write_bytes(self, content: bytes | memoryview) -> None:
        """S3 shows an object only once it is whole."""

        def upload() -> None:
            with self._bucket.open_output_stream(self.key, compression=None) as stream:
                stream.write(content)

        # Ctrl-C reaches only the main thread, where it would close the stream and so publish an empty object.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(upload).result()

    def replace(self, target: Any) -> None:
        self._bucket.move(self.key, target.key)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            self._bucket.delete_file(self.key)

    @property
    def _bucket(self) -> Any:
        return _connect(self.key.partition("/")[0])

    def _info(self) -> Any:
        return self._bucket.get_file_info(self.key)

    def _entries(self, recursive: bool) -> Iterator["S3Path"]:
        return (S3Path(info.path) for info in self._listing(recursive))

    def _listing(self, recursive: bool) -> list[Any]:
        from pyarrow.fs import FileSelector

        return self._bucket.get_file_info(FileSelector(self.key, allow_not_found=True, recursive=recursive))


@cache
def _connect(bucket: str) -> Any:
    """Connect to the server. A wrong address or key fails at once, while later calls wait out a short outage."""
    from pyarrow import fs

    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")

    def with_attempts(attempts: int) -> Any:
        retries = fs.AwsStandardS3RetryStrategy(attempts)
        return fs.S3FileSystem(
            region=region,
            endpoint_override=endpoint,
            request_timeout=30,
            allow_delayed_open=True,
            retry_strategy=retries,
        )

    try:
        region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
        with_attempts(2).get_file_info(fs.FileSelector(f"{bucket}/.graphter", allow_not_found=True))
        if with_attempts(2).get_file_info(bucket).type.name == "NotFound":
            raise OSError("there is no such bucket")
    except OSError as error:
        raise UnreachableError(
            f"s3://{bucket} cannot be read: {error}. Check its name, AWS_ENDPOINT_URL and the AWS credentials."
        ) from None
    return with_attempts(_PATIENT_ATTEMPTS)
