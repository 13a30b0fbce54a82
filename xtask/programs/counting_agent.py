"""A web agent that streams numbers. Its text is "PIECES PAUSE SIZE"; its argument is its port."""

import json
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Counting(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        with suppress(ConnectionError):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            pieces, pause, size = request["text"].split()
            self.send_response_only(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for piece in range(int(pieces)):
                self.wfile.write(f'data: {{"delta": "{piece:.>{size}}"}}\n\n'.encode())
                time.sleep(float(pause))
            self.wfile.write(b"data: [DONE]\n\n")


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


Server(("127.0.0.1", int(sys.argv[1])), Counting).serve_forever()
