"""Enough of Cloud Storage's JSON API for its client, on loopback, with faults to order."""

import base64
import email
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import google_crc32c

PAGE = 7


def crc(content):
    return base64.b64encode(google_crc32c.value(content).to_bytes(4, "big")).decode()


class BucketServer(ThreadingHTTPServer):
    """Holds the one bucket `data`."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects = {}
        self.downloads = []
        self.faults = {}
        """By object name, or "list": what to answer first. A status, "cut" or "corrupt"."""
        self.barrier = None
        """The first downloads wait here, so they must overlap."""
        self.uploads = {}
        """Resumable ones, by name. Their objects appear only once they are complete."""
        self._generations = itertools.count(1)

    def put(self, name, content):
        self.objects[name] = content, next(self._generations)

    def put_folder(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"gs://data/{prefix}"

    def describe(self, name):
        content, generation = self.objects[name]
        facts = {"size": str(len(content)), "generation": str(generation), "crc32c": crc(content)}
        return {"name": name, "bucket": "data", **facts}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        name, query = self.target()
        faults = self.server.faults.get("list" if name == "" else name)
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            self.answer(fault, {"error": {"message": "as ordered"}})
        elif name == "":
            self.answer(200, self.page(query))
        elif name not in self.server.objects:
            self.answer(404, {"error": {"message": "No such object"}})
        elif query.get("alt") == "media":
            self.download(name, fault)
        else:
            self.answer(200, self.server.describe(name))

    def do_POST(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.target()[1].get("uploadType") == "resumable":
            name = json.loads(body)["name"]
            self.server.uploads[name] = b""
            address = f"http://127.0.0.1:{self.server.server_port}/b/data/o/{quote(name, safe='')}"
            self.answer(200, b"", {"Location": address})
            return
        boundary = email.message_from_bytes(head).get_boundary().encode()
        _, metadata, content, _ = body.split(b"--" + boundary)
        name = json.loads(metadata.partition(b"\r\n\r\n")[2])["name"]
        self.server.put(name, content.partition(b"\r\n\r\n")[2][:-2])
        self.answer(200, self.server.describe(name))

    def do_PUT(self):
        name = self.target()[0]
        self.server.uploads[name] += self.rfile.read(int(self.headers["Content-Length"]))
        size = len(self.server.uploads[name])
        if self.headers["Content-Range"].endswith(f"/{size}"):
            self.server.put(name, self.server.uploads.pop(name))
            self.answer(200, self.server.describe(name))
        else:
            self.answer(308, b"", {"Range": f"bytes=0-{size - 1}"})

    def do_DELETE(self):
        del self.server.objects[self.target()[0]]
        self.answer(204, b"")

    def target(self):
        url = urlsplit(self.path)
        found = re.search(r"/b/data/o/?(.*)", url.path)
        return unquote(found[1]) if found else None, dict(parse_qsl(url.query))

    def page(self, query):
        prefix, start = query.get("prefix", ""), int(query.get("pageToken", 0))
        names = {name for name in list(self.server.objects) if name.startswith(prefix)}
        folders = set()
        if query.get("delimiter"):
            below = {name for name in names if "/" in name[len(prefix) :]}
            folders = {name[: name.index("/", len(prefix)) + 1] for name in below}
            names -= below
        everything = sorted(names | folders)
        shown = everything[start : start + PAGE]
        return {
            "items": [self.server.describe(name) for name in shown if name in names],
            "prefixes": [name for name in shown if name in folders],
            **({"nextPageToken": str(start + PAGE)} if everything[start + PAGE :] else {}),
        }

    def download(self, name, fault):
        self.server.downloads.append(name)
        if barrier := self.server.barrier:
            try:
                barrier.wait(10)
                self.server.barrier = None
            except threading.BrokenBarrierError:
                pass
        content, generation = self.server.objects[name]
        headers = {"x-goog-hash": f"crc32c={crc(content)}", "x-goog-generation": generation}
        status = 200
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(span[1]), int(span[2] or len(content) - 1)
            headers["Content-Range"] = f"bytes {start}-{end}/{len(content)}"
            status, content = 206, content[start : end + 1]
        if fault == "corrupt":
            content = content[::-1]
        self.answer(status, content, headers, cut=fault == "cut")

    def answer(self, status, body, headers=None, cut=False):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut
