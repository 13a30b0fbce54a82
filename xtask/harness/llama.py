"""llama.cpp with a small local model, SmolLM2-135M-Instruct. It chats, but calls no tool."""

import subprocess
from contextlib import suppress

import httpx

from harness.lab import Lab, free_port
from harness.peers import PROGRAMS, peer


def start_llama(lab: Lab) -> str:
    """Starts the server and gives its URL, without `/v1`. It answers to any model name."""
    tools = peer("gguf")
    model = tools / "smol.gguf"
    if not model.exists():
        subprocess.run([tools / "bin/python", PROGRAMS / "make_gguf.py", model], check=True)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    server = lab.start(
        *(peer("llama-cpp") / "bin/llama-server", "--model", model, "--offline", "--no-ui"),
        *("--host", "127.0.0.1", "--port", port, "--threads", 1, "--ctx-size", 8192),
    )

    def loaded() -> bool:
        with suppress(httpx.TransportError):
            return bool(httpx.get(f"{url}/health", trust_env=False).is_success)
        return False

    server.wait_until(loaded, "its model")
    return url
