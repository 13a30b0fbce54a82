"""A program on a terminal of its own, as a person would use it."""

import os
import subprocess
import termios
import threading
from contextlib import suppress

from harness.lab import Arg, Lab, wait_for


class Terminal:
    """Starts `command` at home in the lab. `shown` is all that it has written."""

    def __init__(self, lab: Lab, *command: Arg) -> None:
        self.shown = b""
        self._keys, screen = os.openpty()
        termios.tcsetwinsize(screen, (40, 120))
        child = subprocess.Popen(
            ["setsid", "--ctty", "env", "--default-signal", *map(str, command)],
            cwd=lab.dir,
            env={"PATH": os.environ["PATH"], "HOME": str(lab.dir), "TERM": "xterm"},
            stdin=screen,
            stdout=screen,
            stderr=screen,
        )
        os.close(screen)
        lab.callback(os.close, self._keys)
        lab.callback(child.wait)
        # The end of a session's leader hangs up on the rest.
        lab.callback(child.kill)
        threading.Thread(target=self._read, daemon=True).start()

    def type(self, keys: str) -> None:
        os.write(self._keys, keys.encode())

    def wait_for(self, text: str, times: int = 1) -> None:
        try:
            wait_for(lambda: self.shown.count(text.encode()) >= times, repr(text))
        except TimeoutError as error:
            error.add_note(repr(self.shown[-2000:]))
            raise

    def _read(self) -> None:
        with suppress(OSError):
            while output := os.read(self._keys, 65536):
                self.shown += output
                # A full-screen program waits to be told where the cursor is.
                if b"\x1b[6n" in output:
                    self.type("\x1b[1;1R")
