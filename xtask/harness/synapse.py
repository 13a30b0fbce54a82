"""A real Matrix homeserver on loopback, and its users."""

import json
import uuid
from typing import Any

import httpx

from harness.lab import PATIENCE, Lab, free_port
from harness.peers import peer


def start_synapse(lab: Lab, messages_per_second: float = 1000) -> str:
    """Starts a server with open registration and no federation, and gives its URL."""
    folder, port = lab.folder("synapse"), free_port()
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http"}
    config = {
        "server_name": "localhost",
        "report_stats": False,
        "signing_key_path": "signing.key",
        "macaroon_secret_key": "test-only",
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "bcrypt_rounds": 4,
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "listeners": [{**listener, "resources": [{"names": ["client"]}]}],
        "rc_message": {"per_second": messages_per_second, "burst_count": 10},
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = (peer("synapse") / "bin/python", "-m", "synapse.app.homeserver", "-c", "config.json")
    lab.run(*command, "--generate-keys", cwd=folder)
    lab.start(*command, cwd=folder).wait_for_port(port)
    return f"http://127.0.0.1:{port}"


class User:
    """A newly registered account."""

    def __init__(self, lab: Lab, url: str, name: str) -> None:
        base = f"{url}/_matrix/client/v3"
        self._http = lab.enter_context(
            httpx.Client(base_url=base, timeout=PATIENCE, trust_env=False)
        )
        auth = {"type": "m.login.dummy"}
        account = self.post("/register", username=name, password="test-only", auth=auth)
        self.id: str = account["user_id"]
        self.token: str = account["access_token"]
        self._http.headers["authorization"] = f"Bearer {self.token}"

    def post(self, path: str, **body: object) -> Any:
        return self._http.post(path, json=body).raise_for_status().json()

    def say(self, room: str, text: str, **more: object) -> str:
        """Sends a message, and gives its event id."""
        path = f"/rooms/{room}/send/m.room.message/{uuid.uuid4()}"
        reply = self._http.put(path, json={"msgtype": "m.text", "body": text, **more})
        return str(reply.raise_for_status().json()["event_id"])

    def heard_from(self, room: str, sender: "User") -> list[Any]:
        """The content of each message that `sender` has sent to the room, oldest first."""
        only = json.dumps({"senders": [sender.id], "types": ["m.room.message"]})
        query = {"dir": "f", "limit": "1000", "filter": only}
        page = self._http.get(f"/rooms/{room}/messages", params=query).raise_for_status().json()
        return [event["content"] for event in page["chunk"]]
