"""Someone who follows a page of the manual, in an empty folder, with stand-ins for its hosts."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import httpx

from harness.lab import PATIENCE, Lab, Process, free_port
from harness.markdown import blocks
from harness.peers import PROGRAMS, binary
from harness.provider import KEY, Provider, Script

ADDRESS = re.compile(r"(?:https?|nats|tls|postgres)://(?:[^/\s@]*@)?([\w.:-]+)|(0\.0\.0\.0\S*)")


class Reader:
    """Takes the blocks of `page` by a piece of their text. `left` holds those not yet taken.

    Before a block is used, each key of `instead` in it is replaced by its value. A block that then
    still names a host or port that is not the test's own is refused.
    """

    def __init__(self, lab: Lab, page: str, script: Script) -> None:
        self.lab, self.dir = lab, lab.folder("reader")
        self.left = blocks(page)
        self.provider = Provider(lab, script)
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        self.instead = {
            "127.0.0.1:7700": address,
            "localhost:7700": address,
            "https://api.openai.com": self.provider.url,
            "https://api.anthropic.com": self.provider.url,
        }
        self.env = {
            "PATH": f"{binary('pillion').parent}:{os.environ['PATH']}",
            "HOME": str(lab.folder("home")),
            "PILLION_LISTEN": address,
            "PILLION_EMBEDDING_MODEL": "none",
            "OPENAI_BASE_URL": f"{self.provider.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.provider.url,
            "ANTHROPIC_API_KEY": KEY,
        }
        self._exports: list[str] = []

    def take(self, language: str, piece: str) -> str:
        """The first block that is left in `language` and holds `piece`."""
        fits = (it for it in self.left if it.language == language and piece in it.text)
        block = next(fits, None)
        if block is None:
            raise AssertionError(f"the page has no {language} block with {piece!r}")
        self.left.remove(block)
        text = block.text
        for written, ours in self.instead.items():
            text = text.replace(written, ours)
        for address in map("".join, ADDRESS.findall(text)):
            is_ours = any(address in ours for ours in self.instead.values())
            if not (is_ours and address.startswith("127.0.0.1:")):
                raise AssertionError(f"{block.place} needs a stand-in for {address}")
        return text

    def save(self, piece: str, name: str = "pillion.yaml", before: str = "") -> None:
        """Saves a YAML block, after the lines `before`."""
        self.write(name, before + self.take("yaml", piece))

    def follow(self, piece: str, **endings: Mapping[str, Any]) -> list[Process]:
        """Types each command of a shell block, and gives their processes. See `type`."""
        return [self.type(command, **endings) for command in _commands(self.take("sh", piece))]

    def type(
        self,
        command: str,
        until: Mapping[str, str] | None = None,
        codes: Mapping[str, int] | None = None,
    ) -> Process:
        """Runs a command, after the `export`s so far. It must exit with 0.

        One that holds a key of `codes` must exit with that code instead. One that holds a key of
        `until` is left running, once it has printed that text. So is `pillion serve`.
        """
        script = "\n".join([*self._exports, re.sub(r"\s&(\s+#.*)?$", "", command)])
        shell = ("bash", "-euo", "pipefail", "-c", script)
        process = self.lab.start(*shell, env=self.env, cwd=self.dir)
        for piece, text in {"pillion serve": "listening on", **(until or {})}.items():
            if piece in command:
                process.wait_for_output(text)
                return process
        due = next((code for piece, code in (codes or {}).items() if piece in command), 0)
        if (code := process.wait(2 * PATIENCE)) != due:
            raise AssertionError(f"exit code {code}, not {due}\n{process.report()}")
        if command.startswith("export "):
            self._exports.append(command)
        return process

    def says(self, command: str) -> str:
        """What a command of the test's own prints."""
        return self.type(command).stdout

    def serve(self) -> Process:
        """Starts a node on the folder's config, and waits until all its bridges are healthy."""
        node = self.type("pillion serve")

        def healthy() -> bool:
            headers = {"authorization": f"Bearer {self.token()}"}
            listed = httpx.get(f"{self.url}/v1/targets", headers=headers, trust_env=False).json()
            return all(bridge["health"] == "healthy" for bridge in listed["bridges"])

        node.wait_until(healthy, "healthy bridges")
        return node

    def token(self) -> str:
        return (self.dir / ".pillion/admin.token").read_text().strip()

    def last_run(self) -> Any:
        return json.loads(self.says("pillion runs show last --json"))

    def write(self, name: str, text: str) -> Path:
        path = self.dir / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def copy(self, program: str, name: str) -> None:
        shutil.copy(PROGRAMS / program, self.dir / name)

    def install(self, programs: Path) -> None:
        """Puts a folder first on `PATH`."""
        self.env["PATH"] = f"{programs}:{self.env['PATH']}"


def _commands(text: str) -> Iterator[str]:
    """A command goes on past a backslash, and within quotes."""
    command = ""
    for line in text.splitlines():
        command += f"{line}\n"
        try:
            words = shlex.split(command, comments=True)
        except ValueError:
            continue
        if not line.endswith("\\"):
            if words:
                yield command.strip()
            command = ""
    if command:
        raise AssertionError(f"a command does not end: {command}")
