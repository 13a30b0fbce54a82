"""The Python wheel, built with maturin and installed outside the checkout."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.lab import ENVIRONMENT, Lab, Process
from harness.peers import PROGRAMS, peer

ROOT = Path(__file__).parent.parent.parent
PACKAGE = ROOT / "bindings/python"

# What xtask builds for each profile.
BUILDS = {
    "debug": "--workspace --bins --examples",
    "release": "--release --bins -p pillion -p driver -p pillion-python",
}


@functools.cache
def environment() -> Path:
    """A fresh virtual environment that holds the wheel and nothing else, made once for a run."""
    folder = Path(tempfile.mkdtemp(prefix="pillion-wheel-"))
    atexit.register(shutil.rmtree, folder)
    wheel = os.environ.get("XTASK_WHEEL") or _build(folder)
    venv = folder / "venv"
    _run(sys.executable, "-m", "venv", venv)
    _run(venv / "bin/pip", "install", "--quiet", "--no-index", wheel)
    return venv


def program(name: str) -> Path:
    """`python` or `pillion` of that environment."""
    return environment() / "bin" / name


def variables(*peers: str, **more: str) -> dict[str, str]:
    """The variables of the activated environment, in which the `peers` can be imported too."""
    libraries = [folder for name in peers for folder in peer(name).glob("lib/*/site-packages")]
    return {
        **ENVIRONMENT,
        "PATH": f"{environment() / 'bin'}:{ENVIRONMENT['PATH']}",
        "PYTHONPATH": ":".join(map(str, libraries)),
        "PILLION_EMBEDDING_MODEL": "none",
        **more,
    }


def start_example(lab: Lab, name: str, *peers: str, **more: str) -> Process:
    """Starts `examples/python/NAME.py`, with `more` variables."""
    script = ROOT / f"examples/python/{name}.py"
    return lab.start(program("python"), script, env=variables(*peers, **more))


def _build(folder: Path) -> Path:
    profile = Path(os.environ["XTASK_BINARIES"]).name
    cargo = {
        "CARGO": str(PROGRAMS / "cargo_for_maturin.sh"),
        "REAL_CARGO": os.environ["CARGO"],
        "BUILD": BUILDS[profile],
    }
    maturin = peer("maturin") / "bin/maturin"
    # This wheel stays on the machine.
    local = ["--compatibility=linux", "--auditwheel=skip", "--compression-method=stored"]
    release = ["--release"] * (profile == "release")
    _run(maturin, "build", "--out", folder, *local, *release, **cargo)
    [wheel] = folder.glob("pillion-*-abi3-*.whl")
    return wheel


def _run(*command: str | Path, **more: str) -> None:
    subprocess.run(command, cwd=PACKAGE, env=ENVIRONMENT | more, stdout=sys.stderr, check=True)
