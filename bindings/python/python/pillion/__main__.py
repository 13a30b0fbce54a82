"""The `pillion` command, also as `python -m pillion`."""

import signal
import sys
from pathlib import Path
from typing import NoReturn

from pillion import _native


def main(script: Path | None = None) -> NoReturn:
    """`script` is the installed command, by which Pillion starts itself again."""
    # Undo what the interpreter has set up, for the command's own sake and for its children's.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    _native.command((script or Path(sys.argv[0])).resolve(), sys.argv[1:])


if __name__ == "__main__":
    from importlib.metadata import files

    main(next(Path(file.locate()) for file in files("pillion") or () if file.name == "pillion"))
