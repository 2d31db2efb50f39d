"""One SeaweedFS process on the loopback interface, and a proxy that makes it misbehave."""

import http.client
import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.broker.server import HOST, free_addresses

BUCKET = "models"
WRITER = {"AWS_ACCESS_KEY_ID": "made-up-writer", "AWS_SECRET_ACCESS_KEY": "made-up-secret-of-the-writer"}
READER = {"AWS_ACCESS_KEY_ID": "made-up-reader", "AWS_SECRET_ACCESS_KEY": "made-up-secret-of-the-reader"}


@contextmanager
def seaweedfs(weed, folder):
    """Gives the address of its S3 API, which takes a while to answer."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for (key, secret), actions in [(WRITER.values(), ["Admin"]), (READER.values(), ["Read", "List"])]
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    listeners = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    addresses = dict(zip(listeners, free_addresses(len(listeners)), strict=True))
    options = (
        f"-dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=32 "
        "-volume.minFreeSpace=0 -s3 -s3.config=s3.json -s3.port.iceberg=0 "
        "-filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    )
    ports = [f"-{name}={address.partition(':')[2]}" for name, address in addresses.items()]
    command = [weed, "server", *options.split(), *ports]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            yield addresses["s3.port"]
        finally:
            process.kill()


class Proxy(ThreadingHTTPServer):
    """Passes each request to `meddle(request, forward)`, which returns the reply, or None to hang up."""

    def __init__(self, target):
        super().__init__((HOST, 0), _Request)
        self.target, self.url = target, f"http://{HOST}:{self.server_port}"
        self.mend()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def mend(self):
        self.meddle = lambda request, forward: forward()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.meddle(self, self.forward)
        self.close_connection = reply is None
        if reply:
            status, etag, body = reply
            self.send_response(status)
            self.send_header("ETag", etag)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = relay

    def forward(self):
        connection = http.client.HTTPConnection(self.server.target)
        connection.request(self.command, self.path, self.body, dict(self.headers))
        with connection.getresponse() as reply:
            return reply.status, reply.getheader("ETag", ""), reply.read()

    def log_message(self, *_):
        pass
