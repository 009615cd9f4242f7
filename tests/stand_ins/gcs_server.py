"""A stand-in for the XML API of Google Cloud Storage, which no public emulator serves.

    gcs_server.py HOST KEY_FILE

It has the bucket `kale`, writes a new service account's key to KEY_FILE, and then prints its URL. Like the real server,
it verifies each token's signature, pages its listings, and refuses a part below 5 MiB unless that part is the last.
"""

import base64
import hashlib
import json
import subprocess
import sys
import tempfile
import time
import uuid
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

EMAIL = "kale@test.invalid"
# The real server's pages have up to 1,000 objects, and may have fewer.
PAGE = 2
OBJECTS: dict[str, bytes] = {}
UPLOADS: dict[str, dict[int, bytes]] = {}


class Refusal(Exception):
    """Its arguments are a status and an error's code."""


def element(name: str, *children: str, **texts: object) -> str:
    fields = "".join(f"<{key}>{escape(str(text))}</{key}>" for key, text in texts.items())
    return f"<{name}>{fields}{''.join(children)}</{name}>"


def etag(data: bytes) -> str:
    return f'"{hashlib.md5(data).hexdigest()}"'


@cache
def expiry(token: str) -> float:
    """When a self-signed JWT of the service account expires. An invalid token has expired."""
    signed, _, signature = token.rpartition(".")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(base64.urlsafe_b64decode(signature + "=="))
        verify = ["openssl", "dgst", "-sha256", "-prverify", sys.argv[2] + ".pem", "-signature", file.name]
        if subprocess.run(verify, input=signed.encode(), capture_output=True).returncode:
            return 0
    claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
    return float(claims["exp"]) if claims["iss"] == EMAIL else 0


def listing(query: dict[str, str]) -> str:
    after, prefix = query.get("continuation-token", ""), query.get("prefix", "")
    found = sorted((key, data) for key, data in list(OBJECTS.items()) if key.startswith(prefix) and key > after)
    time_ = "2026-01-01T00:00:00.000Z"
    page = [element("Contents", Key=key, Size=len(data), LastModified=time_) for key, data in found[:PAGE]]
    more = {"NextContinuationToken": found[PAGE - 1][0]} if len(found) > PAGE else {}
    return element("ListBucketResult", *page, **more)


def complete(key: str, parts: dict[int, bytes], body: bytes) -> str:
    named = [(int(part.findtext("PartNumber", "")), part.findtext("ETag")) for part in ElementTree.fromstring(body)]
    if any(number not in parts or etag(parts[number]) != tag for number, tag in named):
        raise Refusal(400, "InvalidPart")
    if any(len(parts[number]) < 5 << 20 for number, _ in named[:-1]):
        raise Refusal(400, "InvalidArgument")
    OBJECTS[key] = b"".join(parts[number] for number, _ in named)
    return element("CompleteMultipartUploadResult", ETag=etag(OBJECTS[key]))


def serve(method: str, key: str, query: dict[str, str], body: bytes) -> bytes:
    if not key and (method, query.get("list-type")) == ("GET", "2"):
        return listing(query).encode()
    if method == "POST" and "uploads" in query:
        upload = uuid.uuid4().hex
        UPLOADS[upload] = {}
        return element("InitiateMultipartUploadResult", UploadId=upload).encode()
    if "uploadId" in query:
        if query["uploadId"] not in UPLOADS:
            raise Refusal(404, "NoSuchUpload")
        if method == "PUT":
            UPLOADS[query["uploadId"]][int(query["partNumber"])] = body
            return b""
        parts = UPLOADS.pop(query["uploadId"])
        return complete(key, parts, body).encode() if method == "POST" else b""
    if method == "PUT":
        OBJECTS[key] = body
        return b""
    found = OBJECTS.pop(key, None) if method == "DELETE" else OBJECTS.get(key)
    if found is None:
        raise Refusal(404, "NoSuchKey")
    return found if method == "GET" else b""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket, _, key = unquote(url.path)[1:].partition("/")
        try:
            if expiry(self.headers.get("Authorization", "").removeprefix("Bearer ")) < time.time():
                raise Refusal(401, "AuthenticationRequired")
            if bucket != "kale":
                raise Refusal(404, "NoSuchBucket")
            status, reply = 200, serve(self.command, key, dict(parse_qsl(url.query, True)), body)
        except Refusal as refusal:
            status, reply = refusal.args[0], element("Error", Code=refusal.args[1]).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("ETag", etag(body or reply))
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    host, file = sys.argv[1:]
    subprocess.run(["openssl", "genrsa", "-out", file + ".pem", "2048"], check=True, capture_output=True)
    private = Path(file + ".pem").read_text()
    Path(file).write_text(json.dumps({"private_key": private, "private_key_id": "1", "client_email": EMAIL}))
    server = ThreadingHTTPServer((host, 0), Handler)
    print(f"http://{host}:{server.server_port}", flush=True)
    server.serve_forever()
