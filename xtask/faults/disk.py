"""A disk that can be filled."""

import errno
import tempfile
from pathlib import Path

from harness.lab import Lab

MIB = 1 << 20


class Disk:
    """A file system of 256 MiB, in memory, that any user may write to."""

    def __init__(self, lab: Lab) -> None:
        self.path = Path(lab.enter_context(tempfile.TemporaryDirectory(prefix="pillion-disk-")))
        lab.run("mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", self.path)
        lab.callback(lab.run, "umount", "--lazy", self.path)
        self._ballast = self.path / "ballast"

    def fill(self) -> None:
        with self._ballast.open("ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(MIB))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self) -> None:
        self._ballast.unlink()
