"""Requests to S3. Failures are `OSError`s that quote no address and no credential."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import boto3
from botocore import exceptions
from botocore.config import Config

from streamfm.errors import StreamfmError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

# With the waits between attempts, a silent server costs about 15 seconds.
_CONFIG = Config(connect_timeout=3, read_timeout=4, retries={"mode": "standard", "total_max_attempts": 3})
_URL = re.compile(r"s3://([\w.-]+)(?:/([^?#]*))?", re.IGNORECASE | re.ASCII)

_S3_ERRORS = {
    "NoSuchKey": (errno.ENOENT, "there is no such object"),
    "PreconditionFailed": (errno.EEXIST, "the object has changed"),
    "ConditionalRequestConflict": (errno.EEXIST, "the object is being changed"),
    "NoSuchBucket": (errno.EIO, "there is no such bucket"),
    "AccessDenied": (errno.EACCES, "access is denied"),
    "InvalidAccessKeyId": (errno.EACCES, "the server does not know the access key"),
    "SignatureDoesNotMatch": (errno.EACCES, "the secret key is wrong"),
    "ExpiredToken": (errno.EACCES, "the credentials have expired"),
}
_FAILURES: dict[type[Exception], str] = {
    exceptions.NoCredentialsError: "there are no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret",
    exceptions.PartialCredentialsError: "the AWS credentials are incomplete",
    exceptions.ProfileNotFound: "there is no such AWS profile",
    exceptions.SSLError: "TLS failed; AWS_CA_BUNDLE names a private authority's certificate",
    exceptions.ConnectionError: "the server cannot be reached",
    exceptions.ReadTimeoutError: "the server does not answer",
    exceptions.ConnectionClosedError: "the server closed the connection",
    ValueError: "AWS_ENDPOINT_URL or another AWS setting is malformed",
}


class Bucket:
    """The objects under one prefix of a bucket."""

    def __init__(self, url: str) -> None:
        if not (found := _URL.fullmatch(url)):  # not quoted, as it may hold a password
            raise StreamfmError("an S3 store is s3://BUCKET/PREFIX, with no credentials, port or query")
        self._bucket = found[1]
        self._prefix = "".join(f"{step}/" for step in (found[2] or "").split("/") if step)
        self._clients: dict[int, S3Client] = {}

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def get(self, name: str) -> tuple[bytes, str]:
        """The contents and the ETag."""
        with self._client() as client:
            reply = client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            return reply["Body"].read(), reply["ETag"]

    def put(self, name: str, data: bytes, **condition: Any) -> str:
        """Returns the ETag."""
        with self._client() as client:
            return client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data, **condition)["ETag"]

    def swap(self, name: str, data: bytes, etag: str | None) -> str | None:
        """Write only over that ETag or, with None, only if there is no object. Returns the new ETag, or None.

        None also comes of a write that succeeded, lost its reply, and was tried again.
        """
        try:
            return self.put(name, data, IfMatch=etag) if etag else self.put(name, data, IfNoneMatch="*")
        except (FileExistsError, FileNotFoundError):
            return None

    def sizes(self, prefix: str) -> dict[str, int]:
        """By name, without the prefix."""
        start = f"{self._prefix}{prefix}/"
        with self._client() as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=start, Delimiter="/")
            found = (item for page in pages for item in page.get("Contents", []) if item["Key"] != start)
            return {item["Key"].removeprefix(start): item["Size"] for item in found}

    def delete(self, name: str) -> None:
        with self._client() as client:
            client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def check_conditions(self) -> None:
        """Some servers accept the headers of a conditional write, and write regardless."""
        self.put("probe", b"")
        if self.swap("probe", b"", None) or self.swap("probe", b"", f'"{"0" * 32}"'):
            raise OSError(errno.ENOTSUP, "the server ignores conditional writes, which keep a second learner out")

    @contextmanager
    def _client(self) -> Iterator["S3Client"]:
        try:
            if (process := os.getpid()) not in self._clients:  # a forked child must not share connections
                self._clients[process] = boto3.Session().client("s3", config=_CONFIG)
            yield self._clients[process]
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            raise OSError(*_S3_ERRORS.get(code, (errno.EIO, f"the server answered {code}"))) from None
        except Exception as error:
            # The library's errors have no common base, and can quote a header or the endpoint's password.
            causes = (cause for kind, cause in _FAILURES.items() if isinstance(error, kind))
            raise OSError(errno.EIO, next(causes, f"the request failed with {type(error).__name__}")) from None
