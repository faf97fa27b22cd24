"""A real S3 server on loopback: SeaweedFS, with its gateway as a process that can be killed apart from the store."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

ENDPOINT, BUCKET = "http://127.0.0.1:8333", "surveys"
KEY_ID, SECRET = "AKIATESTONLY", "test-only-secret"
START_S = 300


def settings():
    """The environment for a client: explicit keys, the endpoint on loopback, and none of the user's own settings."""
    if not os.environ.get("LIZARDSEG_ISOLATED"):
        raise RuntimeError("run this under .ci/isolated")
    kept = {key: value for key, value in os.environ.items() if "AWS_" not in key and "proxy" not in key.lower()}
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": ENDPOINT}
    no_files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"), os.devnull)
    return kept | keys | no_files | {"AWS_EC2_METADATA_DISABLED": "true"}


class Seaweed:
    def __init__(self, folder):
        self._folder, self._gateway = folder, None
        config = Config(signature_version="s3v4", retries={"total_max_attempts": 1})
        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        self.client = botocore.session.Session().create_client("s3", endpoint_url=ENDPOINT, config=config, **keys)
        user = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
        anyone = {"name": "anonymous", "actions": ["Read:public"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user, anyone]}))

    def weed(self, *arguments):
        with (self._folder / "weed.log").open("a") as log:
            return subprocess.Popen(["weed", *arguments], cwd=self._folder, env=settings(), stdout=log, stderr=log)

    def start_gateway(self):
        options = ["-filer=127.0.0.1:8888", "-config=s3.json", "-ip.bind=127.0.0.1", "-localSocket=s3.sock"]
        self._gateway = self.weed("s3", *options)
        _until_it_works(self.client.list_buckets)

    def kill_gateway(self):
        if self._gateway:
            self._gateway.kill()
            self._gateway.wait()

    def put(self, key, path, bucket=BUCKET):
        """Returns the address."""
        _until_it_works(lambda: self.client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes()))
        return f"s3://{bucket}/{key}"

    def signed(self, key, seconds=600):
        return self.client.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key}, seconds)


def _until_it_works(request):
    deadline = time.monotonic() + START_S
    while True:
        try:
            return request()
        except (BotoCoreError, ClientError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


@contextmanager
def running_seaweed(folder):
    server = Seaweed(folder)
    options = ["-ip=127.0.0.1", "-dir=.", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=32"]
    store = server.weed("server", *options, "-master.peers=none", "-filer", "-filer.localSocket=filer.sock")
    try:
        server.start_gateway()
        for bucket in (BUCKET, "public"):
            _until_it_works(lambda bucket=bucket: server.client.create_bucket(Bucket=bucket))
        yield server
    finally:
        server.kill_gateway()
        store.kill()
        store.wait()
