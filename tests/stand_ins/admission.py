"""A validating webhook for a stand-in, at the first node's port 9443."""

import json
import ssl
import threading
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import kube
from kube import Json

ADDRESS = ("10.244.0.1", 9443)


def serve(faults: Callable[[Json], Iterable[str]]) -> None:
    """Refuses, from now on, each object in which `faults` finds any."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            found = list(faults(request["object"]))
            review["response"] = {"uid": request["uid"], "allowed": not found}
            if found:
                review["response"]["status"] = {"code": 403, "message": ", ".join(found)}
            body = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(kube.RUN / "server.crt", kube.RUN / "server.key")
    server = ThreadingHTTPServer(ADDRESS, Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
