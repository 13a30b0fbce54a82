"""Fetching the embedding model from a hub that misbehaves."""

import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.knowledge import HINTS, propose
from harness.node import Node


def asked(lab, home, settings, **request):
    """The reply of a node with an empty cache, which must have matched on words alone."""
    caches = {name: str(home) for name in ("HF_HOME", "HF_HUB_CACHE", "HF_ASSETS_CACHE")}
    node = Node(lab, {}, env={**caches, **settings})
    propose(node, {"lint": "Lint needs node 20"})
    body = {"project": "default", "query": "lint", **request}
    reply = node.http.post(HINTS, json=body).raise_for_status().json()
    assert (reply["count"], reply["pending"], reply["matcher"]) == (1, 1, "bm25.v1")
    return reply


def test_a_hub_that_hangs_does_not_hold_up_hints(lab, tmp_path):
    silent = lab.enter_context(socket.create_server(("127.0.0.1", 0)))
    endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
    settings = {"HF_ENDPOINT": endpoint, "HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    assert "still being fetched" in asked(lab, tmp_path, settings)["notice"]


def test_offline_means_no_download(lab, tmp_path):
    assert "HF_HUB_OFFLINE" in asked(lab, tmp_path, {"HF_HUB_OFFLINE": "1"}, wait=50)["notice"]


def test_a_cache_may_be_named_from_home(lab, tmp_path):
    kept = tmp_path / "cache/pillion/own--model"
    kept.mkdir(parents=True)
    for name in ("model.onnx", "tokenizer.json"):
        (kept / name).write_text("not a model")
    settings = {
        "HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
        "PILLION_EMBEDDING_MODEL": "own/model",
    }
    assert str(kept) in asked(lab, "~/cache", settings, wait=50)["notice"]


def test_other_bytes_are_not_kept_and_the_token_stays_with_the_hub(lab, tmp_path):
    tokens, paths = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.append(self.headers["authorization"])
            paths.append(self.path)
            # Like a mirror, it has only the main branch.
            on_hub = 302 if "/resolve/main/" in self.path else 404
            self.send_response(on_hub if self.server is hub else 200)
            self.send_header("location", f"http://127.0.0.1:{store.server_port}/file")
            self.end_headers()
            self.wfile.write(b"other bytes")

    hub, store = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    for server in (hub, store):
        lab.enter_context(server)
        threading.Thread(target=server.serve_forever).start()
        lab.callback(server.shutdown)
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_TOKEN": "made-up"}
    assert "SHA-256" in asked(lab, tmp_path, settings, wait=50)["notice"]
    assert tokens == ["Bearer made-up", "Bearer made-up", None]
    assert re.search("/resolve/[0-9a-f]{40}/", paths[0])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
