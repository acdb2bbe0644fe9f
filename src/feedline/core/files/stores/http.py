"""Files behind http:// and https:// URLs. A path here is the whole URL, with its login and query."""

from __future__ import annotations

import base64
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import pyarrow as pa
import urllib3

from feedline.core.files.codecs import HEAD_SIZE
from feedline.core.files.stores.base import ChangedError, Entry, RefusedError, Store, per_process, secrets_in
from feedline.core.once import ProcessLock
from feedline.core.sizes import MIB

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_COPIES = 64
_POOL: dict[str, Any] = {"maxsize": 64, "timeout": urllib3.Timeout(None, 10, 30)}
_REDIRECTS_ONLY = urllib3.Retry(total=None, connect=0, read=0, other=0, redirect=10, respect_retry_after_header=False)


class _Copy:
    """A whole file from a server that ignores Range, in a nameless temporary file: fetched once, not once a range."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        shutil.copyfileobj(response, self._file, MIB)
        self._file.flush()
        self.size = self._file.tell()

    def read(self, start: int, stop: int) -> bytes:
        return os.pread(self._file.fileno(), stop - start, start)


class HttpStore(Store):
    has_folders = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        if unknown := set(options) - {"headers"}:
            raise ValueError(f'storage_options for an HTTP URL takes only "headers", not {sorted(unknown)}.')
        self._headers = dict(options.get("headers") or {})
        self.secrets = tuple(secrets_in(options))
        self._copies: dict[str, _Copy] = {}
        self._copying = ProcessLock()

    def name(self, path: str) -> str:
        url = urlsplit(path)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    def info(self, path: str) -> Entry:
        # A URL that is signed for GET refuses HEAD; asking for the first bytes saves a request besides.
        with self._get(path, 0, HEAD_SIZE) as response:
            entry = Entry(path, tag=_tag(response), head=b"")
            if response.status == 206:
                entry.size, entry.head = _total(response, 0), response.read()
            elif response.status == 200:
                copy = self._keep(path, _Copy(response))
                entry.size, entry.head = copy.size, copy.read(0, HEAD_SIZE)
        if len(entry.head or b"") != min(entry.size, HEAD_SIZE):
            raise OSError("the server sent fewer bytes than were asked for")
        return entry

    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        raise RefusedError("an HTTP server's folders cannot be listed")

    def fetch(self, entry: Entry, start: int, stop: int) -> pa.Buffer:
        copy = self._copies.get(entry.path)
        if copy is None:
            with self._get(entry.path, start, stop) as response:
                if response.status == 416 or _tag(response) != entry.tag:
                    raise ChangedError
                if response.status == 206:
                    if _total(response, start) != entry.size:
                        raise ChangedError
                    return pa.py_buffer(response.read(stop - start))
                with self._copying:
                    copy = self._copies.get(entry.path) or _Copy(response)
                    if copy.size != entry.size:
                        raise ChangedError
                    self._keep(entry.path, copy)
        return pa.py_buffer(copy.read(start, stop))

    def check(self, entry: Entry) -> None:
        """Every response states the file's version, so `fetch` has checked already."""

    def filesystem(self) -> Any:
        raise ValueError("An HTTP URL can only be read. Write to a folder or an object store.")

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_copies": {}}

    def _keep(self, path: str, copy: _Copy) -> _Copy:
        self._copies = dict(list(self._copies.items())[1 - _COPIES :]) | {path: copy}
        return copy

    @contextmanager
    def _get(self, url: str, start: int, stop: int) -> Iterator[urllib3.BaseHTTPResponse]:
        headers = self._headers | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        url, login = _without_login(url, "Authorization")
        headers |= login
        try:
            response = _pool(url).request(
                "GET", url, headers=headers, retries=_REDIRECTS_ONLY, preload_content=False, decode_content=False
            )
        except urllib3.exceptions.MaxRetryError as error:
            lasting = isinstance(error.reason, urllib3.exceptions.ResponseError) or "CERTIFICATE" in str(error.reason)
            raise (RefusedError if lasting else OSError)(str(error.reason)) from None
        try:
            if response.status in (404, 410):
                raise FileNotFoundError(self.name(url))
            if response.status not in (200, 206, 416):
                passing = response.status in (408, 429) or response.status >= 500
                raise (OSError if passing else RefusedError)(f"HTTP status {response.status} {response.reason}")
            yield response
        finally:
            response.close()  # ends the connection only if part of the body is unread
            response.release_conn()


def _without_login(url: str, header: str) -> tuple[str, dict[str, str]]:
    """The URL without its `user:password@`, and the header that carries them instead."""
    if not (login := urlsplit(url).netloc.rpartition("@")[0]):
        return url, {}
    return url.replace(f"{login}@", "", 1), {header: f"Basic {base64.b64encode(unquote(login).encode()).decode()}"}


def _pool(url: str) -> urllib3.PoolManager:
    """The connections for a URL, through the proxy that http_proxy, https_proxy and no_proxy choose."""
    parts = urlsplit(url)
    if not (proxy := getproxies().get(parts.scheme)) or proxy_bypass(parts.netloc):
        return per_process("http", lambda: urllib3.PoolManager(**_POOL))
    address, login = _without_login(proxy if "://" in proxy else f"http://{proxy}", "Proxy-Authorization")
    return per_process(("http", proxy), lambda: urllib3.ProxyManager(address, proxy_headers=login, **_POOL))


def _tag(response: urllib3.BaseHTTPResponse) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")


def _total(response: urllib3.BaseHTTPResponse, start: int) -> int:
    """The file's size, from a response that must begin at `start`."""
    stated = response.headers.get("Content-Range", "")
    match = _CONTENT_RANGE.fullmatch(stated)
    if not match or int(match[1]) != start:
        raise RefusedError(f"the server answered a request for byte {start:,} onwards with the range {stated!r}")
    return int(match[2])
