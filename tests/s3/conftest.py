import os
import shutil
import uuid
from contextlib import suppress

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from streamfm.snapshots import lease
from tests.commands import eventually
from tests.s3.server import BUCKET, WRITER, Proxy, seaweedfs


def point_at(url, monkeypatch):
    """Leaves the library no way to find real credentials, or any other server."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull)
    for name, value in (WRITER | files | {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A client of a running server that has the bucket."""
    if not (weed := shutil.which("weed")):
        give_up = pytest.fail if os.environ.get("STREAMFM_REQUIRE_S3") == "1" else pytest.skip
        give_up("SeaweedFS's `weed` is not on PATH")
    with seaweedfs(weed, tmp_path_factory.mktemp("seaweedfs")) as address:
        with pytest.MonkeyPatch.context() as monkeypatch:
            point_at(f"http://{address}", monkeypatch)
            client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))

        def ready():
            with suppress(BotoCoreError, ClientError):
                client.create_bucket(Bucket=BUCKET)
            with suppress(BotoCoreError, ClientError):
                # A new server takes one write at once, and then holds up the next for some 15 seconds.
                return [client.put_object(Bucket=BUCKET, Key=f"ready{n}", Body=b"ready") for n in range(5)]

        eventually(ready)
        yield client


@pytest.fixture(autouse=True)
def store(s3, monkeypatch):
    point_at(s3.meta.endpoint_url, monkeypatch)
    return f"s3://{BUCKET}/team/{uuid.uuid4().hex}"


@pytest.fixture
def proxy(s3, store, monkeypatch):
    with Proxy(s3.meta.endpoint_url.removeprefix("http://")) as proxy:
        point_at(proxy.url, monkeypatch)
        yield proxy


@pytest.fixture
def short_leases(monkeypatch):
    """This process soon takes over, and renews only when it writes, as if it were paused in between."""
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)
