"""A scratch folder and the processes started in it, all gone afterwards whatever happens."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
Arg = str | int | float | Path

# Long enough for a heavily loaded machine. Only a failure ever waits this long.
PATIENCE = 60.0

# Settings of the developer's own node must not reach the nodes under test.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PILLION_")}

# Children have process groups of their own, so these signals must unwind the stack as Ctrl-C does.
# A background job starts with SIGINT ignored, and without a handler its children would too.
for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(ending, signal.default_int_handler)


class Lab(ExitStack):
    """Owns a scratch folder, and stops what was started through it in reverse order."""

    def __init__(self) -> None:
        super().__init__()
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pillion-")))
        self.processes: list[Process] = []

    def folder(self, name: str) -> Path:
        """A new, empty folder."""
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.dir))

    def start(
        self, *command: Arg, env: Mapping[str, str] = ENVIRONMENT, cwd: Path | None = None
    ) -> "Process":
        """Starts a program, in the scratch folder by default. `env` is its whole environment."""
        words = [str(word) for word in command]
        process = Process(words, cwd or self.dir, self.folder("log"), env)
        self.callback(process.destroy)
        self.processes.append(process)
        return process

    def run(
        self,
        *command: Arg,
        env: Mapping[str, str] = ENVIRONMENT,
        cwd: Path | None = None,
        timeout: float = PATIENCE,
    ) -> str:
        """Runs a program that must succeed, and gives its stdout."""
        process = self.start(*command, env=env, cwd=cwd)
        code = process.wait(timeout)
        if code != 0:
            raise AssertionError(f"exit code {code}\n{process.report()}")
        return process.stdout

    def report(self) -> str:
        """The end of what each process wrote, to explain a failure."""
        return "\n".join(process.report() for process in self.processes)


class Process:
    """A program in its own process group, with its output in files."""

    def __init__(self, command: list[str], cwd: Path, logs: Path, env: Mapping[str, str]) -> None:
        self.command = command
        self._logs = logs
        with (logs / "stdout").open("wb") as stdout, (logs / "stderr").open("wb") as stderr:
            self._child = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        self.pid = self._child.pid

    @property
    def stdout(self) -> str:
        return (self._logs / "stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return (self._logs / "stderr").read_text(errors="replace")

    def wait_until(self, probe: Callable[[], T | None], what: str) -> T:
        """Like `wait_for`, but fails at once if this process ends."""

        def while_running() -> T | None:
            ended = self._child.poll() is not None
            found = probe()
            if ended and not found:
                raise AssertionError(f"ended while waiting for {what}\n{self.report()}")
            return found

        return wait_for(while_running, f"{what} from {self.command[0]}")

    def wait_for_port(self, port: int) -> None:
        """Waits until something listens on this loopback port."""

        def listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(listening, f"port {port}")

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in self.stdout or text in self.stderr, repr(text))

    def descendants(self) -> list[psutil.Process]:
        return list(psutil.Process(self.pid).children(recursive=True))

    def send(self, number: signal.Signals) -> None:
        """Signals this process alone."""
        self._child.send_signal(number)

    def wait(self, timeout: float | None = PATIENCE) -> int:
        return self._child.wait(timeout)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        """Signals this process alone, and gives the exit code."""
        self._child.send_signal(number)
        return self.wait()

    def destroy(self) -> None:
        """Kills the process, its group, and descendants that have left the group."""
        strays = self.descendants() if self._child.poll() is None else []
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        for stray in strays:
            with suppress(psutil.NoSuchProcess):
                stray.kill()
        self._child.wait()

    def report(self) -> str:
        return f"$ {' '.join(self.command)[:500]}\n{self.stdout[-2000:]}{self.stderr[-4000:]}"


def wait_for(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Polls until `probe` gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.02)
    return found


def free_port() -> int:
    """A loopback port for a program that cannot report the one it gets from port 0."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
