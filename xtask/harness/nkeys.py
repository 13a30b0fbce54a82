"""NATS keys, and the tokens that they sign."""

import base64
import binascii
import json
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

# A key's text begins with the letter of its role.
ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


class Key:
    """A new key of an operator (`O`), an account (`A`) or a user (`U`)."""

    def __init__(self, role: str) -> None:
        self._key = Ed25519PrivateKey.generate()
        letter, seed = ALPHABET.index(role), ALPHABET.index("S")
        self.public = _text(bytes([letter << 3]) + self._key.public_key().public_bytes_raw())
        self.seed = _text((seed << 11 | letter << 6).to_bytes(2) + self._key.private_bytes_raw())

    def issue(self, subject: "Key", **claims: Any) -> str:
        """A JWT about `subject`."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iss": self.public, "sub": subject.public, "nats": {"version": 2, **claims}}
        signed = ".".join(_part(json.dumps(part).encode()) for part in (header, body))
        return f"{signed}.{_part(self._key.sign(signed.encode()))}"


def _text(raw: bytes) -> str:
    checked = raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")
    return base64.b32encode(checked).decode().rstrip("=")


def _part(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")
