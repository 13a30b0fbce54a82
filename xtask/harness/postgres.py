"""A PostgreSQL server."""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness.lab import ENVIRONMENT, Lab, free_port
from harness.peers import peer

PASSWORD = "test-only"

# The server refuses to run as root.
NOBODY = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
AS_OWNER = (
    ["setpriv", f"--reuid={NOBODY.pw_uid}", f"--regid={NOBODY.pw_gid}", "--clear-groups"]
    if NOBODY
    else []
)


class Postgres:
    """A server on loopback, ready when the constructor returns. `settings` are as for `-c`.

    `url` is that of an empty database, and `server` lacks the database. `folder` belongs to the
    server's user, and `data` within it holds the cluster.
    """

    def __init__(self, lab: Lab, *settings: str) -> None:
        self._lab, self._names = lab, itertools.count()
        self.settings = list(settings)
        self.port = free_port()
        self.server = f"postgres://pillion:{PASSWORD}@127.0.0.1:{self.port}"
        # The lab's own folder is closed to other users.
        self.folder = Path(lab.enter_context(tempfile.TemporaryDirectory(prefix="pillion-pg-")))
        _hand_over(self.folder)
        self.data = self.folder / "data"
        options = ["--auth=scram-sha-256", f"--pwfile={self.file('password', PASSWORD)}"]
        options += ["--username=pillion", "--encoding=UTF8", "--no-locale", "--no-sync"]
        # A debug build spends a long time on each login at the usual 4,096.
        options += ["--set=scram_iterations=16"]
        lab.run(*AS_OWNER, self.program("initdb"), self.data, *options, cwd=self.folder)
        self.start()
        self.url = self.database()

    def start(self) -> None:
        """Starts the server again on the same port and data, once it has stopped."""
        settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories="]
        options = [word for setting in settings + self.settings for word in ("-c", setting)]
        process = self.process = self._lab.start(
            *AS_OWNER, self.program("postgres"), "-D", self.data, *options, cwd=self.folder
        )
        # Unlike a kill, this gives back the server's shared memory.
        self._lab.callback(process.stop, signal.SIGQUIT)
        process.wait_for_output("ready to accept connections")

    def stop(self, crash: bool = False) -> None:
        """Ends every connection. After a crash, the next start recovers from the log."""
        self.process.stop(signal.SIGQUIT if crash else signal.SIGINT)

    def restart(self, crash: bool = False) -> None:
        self.stop(crash)
        self.start()

    def database(self) -> str:
        """The URL of another empty database."""
        name = f"journal_{next(self._names)}"
        self.sql(f"CREATE DATABASE {name}", f"{self.server}/postgres")
        return f"{self.server}/{name}"

    def sql(self, query: str, url: str | None = None) -> str:
        """What `psql` prints, with no headings."""
        return self._lab.run(self.program("psql"), "-XAt", "-c", query, url or self.url).strip()

    def program(self, name: str) -> Path:
        """One of PostgreSQL's programs."""
        return _programs() / name

    def file(self, name: str, text: str) -> Path:
        """Writes a file that only the server's user can read, such as a key."""
        path = self.folder / name
        path.touch(0o600)
        path.write_text(text)
        _hand_over(path)
        return path


def _hand_over(path: Path) -> None:
    if NOBODY:
        os.chown(path, NOBODY.pw_uid, NOBODY.pw_gid)


@functools.cache
def _programs() -> Path:
    """The peer's programs, or a copy of them if the server's user cannot reach those."""
    home = peer("postgres")
    probe = [*AS_OWNER, "test", "-x", str(home / "bin/postgres")]
    if subprocess.run(probe, env=ENVIRONMENT, check=False).returncode != 0:
        copy = tempfile.mkdtemp(prefix="pillion-pg-")
        atexit.register(shutil.rmtree, copy)
        subprocess.run(["cp", "-a", home / "bin", home / "lib", home / "share", copy], check=True)
        subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
        home = Path(copy)
    return home / "bin"
