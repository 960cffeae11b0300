"""An index on loopback that shows uv the files which `origins` has decided on.

uv can tie only a direct requirement to an index, and it passes over some failures of one. So it is given
no index of the target's. It asks this one first, and goes on to the main index only after a 404.
"""

import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pypi_simple import DistributionPackage

from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.utils import logins

_POLL_SECONDS = 0.01


def _row(file: DistributionPackage) -> dict[str, object]:
    return {
        "filename": file.filename,
        "url": logins.split(file.url)[0],
        "hashes": {name: value for name, value in file.digests.items() if name == "sha256"},
        "requires-python": file.requires_python,
        "yanked": file.is_yanked,
        "core-metadata": bool(file.has_metadata),
    }


def _page(catalogue: Catalogue, package: str) -> bytes | None:
    if catalogue.origins.is_on_main_alone(package):
        return None
    rows = [_row(file) for listed in catalogue.offered(package).values() for file in listed]
    return json.dumps({"meta": {"api-version": "1.0"}, "name": package, "files": rows}).encode()


@contextmanager
def serving(catalogue: Catalogue) -> Iterator[str]:
    """Gives the index's address. If a page couldn't be made, the block ends with that error."""
    # Other users of the machine can reach the port, but can't guess the path.
    prefix = f"/{secrets.token_hex(16)}/"
    failures: list[Exception] = []
    context = copy_context()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            page, status = None, HTTPStatus.NOT_FOUND
            try:
                if self.path.startswith(prefix):
                    page = context.copy().run(_page, catalogue, self.path.removeprefix(prefix).strip("/"))
            except Exception as error:
                failures.append(error)
                # uv neither repeats the request after this status, nor tries the next index.
                status = HTTPStatus.BAD_REQUEST
            # uv may have ended meanwhile, over another package.
            with suppress(ConnectionError):
                self.send_response(HTTPStatus.OK if page else status)
                self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
                self.send_header("Content-Length", str(len(page or b"")))
                self.end_headers()
                self.wfile.write(page or b"")

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        # uv asks for up to 50 pages at once.
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()
    if failures:
        raise failures[0]
