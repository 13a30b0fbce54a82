"""An AAuth provider, a model and an MCP server, on which PyPI's `aauth` checks every signature.

Arguments: PORT PORT. The first has the provider and the model, and the second the MCP server, which
wants bodies covered and hands out an access token. Each signed request is printed as a JSON line.
`FAULT` in the environment names something for the provider to get wrong. With `STRICT`, a
signature must be spelt as RFC 9421 says, and is then respelt in the base64url that `aauth` reads.
"""

import base64
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import aauth
from aauth.metadata.resource import generate_resource_metadata
from aauth_signing.tokens.common import encode_jwt, parse_jwt

PROVIDER = f"http://127.0.0.1:{sys.argv[1]}"
FAULT = os.environ.get("FAULT")
LIFETIME = int(os.environ.get("LIFETIME", "3600"))
AGENT = "aauth:tester@provider.example"
KEY, PUBLIC = aauth.generate_ed25519_keypair()
JWK = aauth.public_key_to_jwk(PUBLIC, kid="one")
ALWAYS = ["@method", "@authority", "@path", "signature-key"]

enrolled: set[str] = set()
tokens: list[str] = []
printing = threading.Lock()

Reply = tuple[int, Any, dict[str, str]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        status, body, headers = self.answer(
            self.rfile.read(int(self.headers.get("content-length", 0)))
        )
        text = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "content-type": "application/json"}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_DELETE = do_POST

    def answer(self, raw: bytes) -> Reply:
        is_mcp = self.headers["host"].endswith(f":{sys.argv[2]}")
        if self.path == "/.well-known/aauth-agent.json":
            return 200, {"issuer": "https://other.example" if FAULT == "issuer" else PROVIDER}, {}
        if self.path == "/.well-known/aauth-resource.json":
            metadata = generate_resource_metadata(
                "https://tools.example", additional_signature_components=["content-digest"]
            )
            return (200, metadata, {}) if is_mcp else (404, {}, {})
        key = aauth.parse_signature_key(self.headers.get("signature-key", "sig=none"))
        digest = is_mcp or key["scheme"] == "hwk"
        body = json.loads(raw or "{}")
        valid = self.verify(raw, ALWAYS + ["content-digest"] * digest)
        seen = {"path": self.path, "valid": valid, "key": key, "body": body}
        with printing:
            print(json.dumps({**seen, "authorization": self.headers["authorization"]}), flush=True)
        if not valid:
            return 401, {}, {}
        if is_mcp:
            return self.mcp(body)
        if self.path == "/v1/chat/completions":
            return 200, completion(body, key["params"]["jwt"]), {}
        return provide(self.path, body, key["params"])

    def verify(self, raw: bytes, covered: list[str]) -> bool:
        headers = {name.lower(): value for name, value in self.headers.items()}
        signed = [
            headers.get(name, "") for name in ("signature-input", "signature", "signature-key")
        ]
        if os.environ.get("STRICT"):
            if not signed[1].endswith("==:"):
                return False
            signature = base64.b64decode(signed[1].split(":")[1], validate=True)
            signed[1] = aauth.build_signature_header(signature)
        url = f"http://{headers['host']}{self.path}"
        try:
            return bool(
                aauth.verify_signature(
                    self.command,
                    url,
                    headers,
                    raw,
                    *signed,
                    jwks_fetcher=lambda *_: {"keys": [JWK]},
                    required_components=covered,
                )
            )
        except aauth.SignatureError:
            return False

    def mcp(self, asked: Any) -> Reply:
        if self.path == "/mcp":
            return 307, {}, {"location": "/mcp/"}
        if FAULT == "person":
            return 401, {}, {"aauth-requirement": 'requirement=auth-token; resource-token="a.b.c"'}
        if self.command != "POST" or "id" not in asked:
            return 202 if self.command == "POST" else 405, {}, {}
        info = {"name": "tools", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        result = {
            "initialize": hello,
            "tools/list": {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": str(time.time())}]},
        }.get(asked["method"])
        reply = {"jsonrpc": "2.0", "id": asked["id"]}
        if result is None:
            return 400, {**reply, "error": {"code": -32601, "message": "no such method"}}, {}
        return 200, {**reply, "result": result}, {"aauth-access": "granted"}

    def log_message(self, *_: Any) -> None:
        pass


def provide(path: str, body: Any, jwk: dict[str, str]) -> Reply:
    if path == "/enroll":
        # The enrolment token is good once.
        if enrolled or body.get("enrollment_token") != "one-time-token":
            return 403, {"error": "unknown enrolment token"}, {}
        enrolled.add(jwk["x"])
        return 200, {"agent": AGENT}, {}
    if jwk["x"] not in enrolled:
        return 403, {"error": "not enrolled"}, {}
    now = int(time.time())
    claims: dict[str, Any] = {
        "iss": PROVIDER,
        "sub": AGENT,
        "dwk": "aauth-agent.json",
        "jti": str(len(tokens)),
    }
    claims |= {"iat": now, "exp": now + LIFETIME, "cnf": {"jwk": JWK if FAULT == "key" else jwk}}
    tokens.append(encode_jwt(claims, KEY, "one", "aa-agent+jwt"))
    return 200, {"agent_token": tokens[-1]}, {}


def completion(asked: Any, token: str) -> Any:
    """Asks for the tool once, and with short-lived tokens until it is shown a renewed one."""
    turns = sum(message["role"] == "tool" for message in asked["messages"])
    message: dict[str, Any] = {"role": "assistant", "content": "signed and delivered"}
    if turns == 0 or (LIFETIME < 60 and parse_jwt(token)[1]["jti"] == "0"):
        time.sleep(0.25)
        tool = {"name": asked["tools"][0]["function"]["name"], "arguments": f'{{"n":{turns}}}'}
        call = {"id": f"call_{turns}", "type": "function", "function": tool}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    reason = "tool_calls" if "tool_calls" in message else "stop"
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}


if __name__ == "__main__":
    tools, provider = (
        ThreadingHTTPServer(("127.0.0.1", int(at)), Handler) for at in sys.argv[:0:-1]
    )
    threading.Thread(target=tools.serve_forever, daemon=True).start()
    provider.serve_forever()
