"""A MinIO server on loopback, behind a proxy that delays each request and counts the bytes that come back."""

from __future__ import annotations

import fcntl
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.fs
import urllib3

DELAY_SECONDS = 0.03
_CHUNK = 1 << 20


class Proxy:
    """For requests without a body, each of which arrives in one piece."""

    def __init__(self, port: int) -> None:
        self._upstream, self._listener = ("127.0.0.1", port), socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.replies: list[int] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client, server = self._listener.accept()[0], socket.create_connection(self._upstream)
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for direction in self._requests, self._responses:
                threading.Thread(target=direction, args=(client, server), daemon=True).start()

    def _requests(self, client: socket.socket, server: socket.socket) -> None:
        with suppress(OSError):
            while request := client.recv(_CHUNK):
                time.sleep(DELAY_SECONDS)
                server.sendall(request)
            server.shutdown(socket.SHUT_RDWR)

    def _responses(self, client: socket.socket, server: socket.socket) -> None:
        """Spliced, because a copy here would take its time from the cores that are being measured."""
        outlet, inlet = os.pipe()
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _CHUNK)
        with suppress(OSError), client, server, open(outlet), open(inlet, "w"):
            while size := os.splice(server.fileno(), inlet, _CHUNK):
                self.replies.append(size)
                while size:
                    size -= os.splice(outlet, client.fileno(), size)


@contextmanager
def serving(folder: Path) -> Iterator[Proxy]:
    """The folder's files in a bucket of the same name. Needs Linux, and `minio` on the PATH."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    keys = {"MINIO_ROOT_USER": "benchmark", "MINIO_ROOT_PASSWORD": "benchmark"}
    environment = os.environ | keys | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with tempfile.TemporaryDirectory() as store:
        command = ["minio", "server", store, "--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", f"{store}/.c"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                patience = urllib3.Retry(30, backoff_factor=0.2, backoff_max=1, status_forcelist=[503])
                urllib3.request("GET", f"http://127.0.0.1:{port}/minio/health/cluster", retries=patience)
                s3 = pyarrow.fs.S3FileSystem(
                    access_key="benchmark",
                    secret_key="benchmark",
                    region="us-east-1",
                    endpoint_override=f"http://127.0.0.1:{port}",
                    allow_bucket_creation=True,
                )
                s3.create_dir(folder.name)
                pyarrow.fs.copy_files(str(folder.resolve()), folder.name, destination_filesystem=s3)
                yield Proxy(port)
            finally:
                server.kill()
