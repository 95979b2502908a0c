"""Servers on loopback: moto's S3 with its checks of signatures on, and one of our own, which can fail in every way."""

import contextlib
import json
import os
import random
import socket
import struct
import subprocess
import sys
import threading
import time
import urllib.request
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

FAULTS = ["503", "429", "reset", "short", "stalled", "silent", "whole", "403", "404", "redirect"]
KEYS_IN_A_PAGE = 7


class Request(NamedTuple):
    path: str
    query: str
    headers: dict
    connection: int
    # Of its answer's body.
    length: int


def etag(content):
    return f'"{zlib.crc32(content):x}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", headers=None, fault=None):
        asked = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Request(self.name, self.query, asked, self.client_address[1], len(body)))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault else body)
        if fault == "stalled":
            self.rfile.read(1)
        self.close_connection = bool(fault)

    def do_GET(self):
        server, (name, _, self.query) = self.server, self.path.partition("?")
        self.name = unquote(name)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
            fault = server.random.choice(server.faults) if server.random.random() < server.rate else None
            server.met.add(fault)
        time.sleep(server.latency)
        with server.lock:
            server.at_once -= 1
        if answer := server.intercept(self):
            self.answer(*answer)
        elif fault in ("503", "403", "404"):
            self.answer(int(fault))
        elif fault == "429":
            self.answer(429, headers={"Retry-After": 1})
        elif fault == "redirect":
            self.answer(307, headers={"Location": self.path})
        elif fault == "silent":
            self.close_connection = not self.rfile.read(1)
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        else:
            self.serve(fault)

    do_PUT = do_POST = do_GET  # noqa: N815

    def serve(self, fault):
        path, broken = self.server.folder / self.name[1:], fault if fault in ("short", "stalled") else None
        if "list-type" in self.query:
            return self.answer(200, self.page(path).encode(), fault=broken)
        if not path.is_file():
            return self.answer(404)
        content = path.read_bytes()
        headers = {"ETag": etag(content)}
        if fault == "whole" or "Range" not in self.headers:
            return self.answer(200, content, headers)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, end = (int(first), int(last) + 1) if first else (max(len(content) - int(last), 0), len(content))
        if start >= len(content):
            return self.answer(416)
        headers["Content-Range"] = f"bytes {start}-{min(end, len(content)) - 1}/{len(content)}"
        return self.answer(206, content[start:end], headers, broken)

    def page(self, bucket):
        asked = {name: value for name, [value] in parse_qs(self.query, keep_blank_values=True).items()}
        prefix, keys = asked["prefix"], (str(path.relative_to(bucket)) for path in bucket.rglob("*") if path.is_file())
        keys = {key for key in keys if key.startswith(prefix)}
        if "delimiter" in asked:
            keys = {key[: key.find("/", len(prefix)) + 1 or None] for key in keys}
        keys = sorted(key for key in keys if key > asked.get("continuation-token", ""))
        shown, entries = keys[: int(asked.get("max-keys", KEYS_IN_A_PAGE))], ""
        for key in shown:
            if key.endswith("/"):
                entries += f"<CommonPrefixes><Prefix>{quote(key)}</Prefix></CommonPrefixes>"
            else:
                content = (bucket / key).read_bytes()
                facts = f"<Size>{len(content)}</Size><ETag>{etag(content)}</ETag>"
                entries += f"<Contents><Key>{quote(key)}</Key>{facts}</Contents>"
        more = f"<NextContinuationToken>{shown[-1]}</NextContinuationToken>" if keys != shown else ""
        facts = f"<EncodingType>url</EncodingType><IsTruncated>{json.dumps(bool(more))}</IsTruncated>"
        return f"<ListBucketResult>{facts}{more}{entries}</ListBucketResult>"


class Server(ThreadingHTTPServer):
    """Serves a folder, each of whose folders is also a bucket. It checks no signature."""

    request_queue_size = 512

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = Path(folder).absolute(), f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.requests, self.lock, self.at_once, self.most_at_once, self.latency = [], threading.Lock(), 0, 0, 0
        # The share of requests that meet one of the faults, and those that have been met.
        self.rate, self.faults, self.random, self.met = 0, FAULTS, random.Random(0), set()
        # May give a request's answer: a status, a body and headers.
        self.intercept = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):  # a client that has had enough hangs up
            super().handle_error(request, address)

    def __exit__(self, *more):
        self.shutdown()
        self.socket.close()

    def take(self, ending=""):
        """The requests since the last call, for paths with this ending."""
        taken, self.requests = self.requests, []
        return [request for request in taken if request.path.endswith(ending)]


MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


class Moto(NamedTuple):
    url: str
    key: str
    secret: str

    def client(self, service):
        import boto3

        keys = {"aws_access_key_id": self.key, "aws_secret_access_key": self.secret}
        return boto3.Session(**keys, region_name="us-east-1").client(service, endpoint_url=self.url)

    def check_signatures(self, checks):
        count = b"0" if checks else b"inf"
        request = urllib.request.Request(f"{self.url}/moto-api/reset-auth", count, {"Content-Type": "text/plain"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@contextlib.contextmanager
def moto(environment):
    """With a user who may do anything. Signatures are not checked until that is turned on."""
    command, pipe = [sys.executable, "-c", MOTO], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        anyone = Moto(f"http://127.0.0.1:{int(process.stdout.readline())}", "none", "none")
        users, rights = anyone.client("iam"), {"Effect": "Allow", "Action": "*", "Resource": "*"}
        users.create_user(UserName="trainer")
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rights]})
        users.put_user_policy(UserName="trainer", PolicyName="all", PolicyDocument=policy)
        keys = users.create_access_key(UserName="trainer")["AccessKey"]
        yield Moto(anyone.url, keys["AccessKeyId"], keys["SecretAccessKey"])


def isolate(monkeypatch, home, endpoint):
    """No credentials but the test's, no proxy, and no address but `endpoint`."""
    for name in [*os.environ]:
        if name.startswith(("AWS_", "RANKWISE_")) or name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RANKWISE_DEADLINE", "60")
    for name in "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT":
        monkeypatch.setenv(name, endpoint)
