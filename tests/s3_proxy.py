"""A proxy on loopback in front of the S3 server, which spoils the requests that a test picks."""

import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class S3Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None to pass a request on, or S3's (status, code) to answer it with.

    With the code `Lost`, the server does get the request, and only its answer is replaced.
    """

    def __init__(self, server_url, fault):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.server_address_behind, self.fault, self.requests = urlsplit(server_url).netloc, fault, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        status, code = self.server.fault(self.command, self.path) or (None, None)
        if code in (None, "Lost"):
            connection = HTTPConnection(self.server.server_address_behind)
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            headers, content = dict(answer.getheaders()), answer.read()
            connection.close()
        if code:
            headers, content = {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(status or answer.status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
