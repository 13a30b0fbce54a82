"""The npm package, packed with the built binary and installed outside the checkout."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.lab import ENVIRONMENT, Lab
from harness.peers import binary

ROOT = Path(__file__).parent.parent.parent


@functools.cache
def modules() -> Path:
    """The `node_modules` of a fresh project that has installed the tarball, made once for a run."""
    folder = Path(tempfile.mkdtemp(prefix="pillion-npm-"))
    atexit.register(shutil.rmtree, folder)
    pack = (os.environ["XTASK"], "pack-npm", "--binary", str(binary("pillion")))
    tarball = os.environ.get("XTASK_TARBALL") or subprocess.check_output(pack, text=True).strip()
    install = ("npm", "install", "--offline", "--no-audit", "--no-fund", "--prefix", ".", tarball)
    subprocess.run(install, cwd=folder, env=ENVIRONMENT, stdout=sys.stderr, check=True)
    return folder / "node_modules"


def project(lab: Lab, **more: str) -> dict[str, str]:
    """Makes the lab's folder a project that uses the package, and gives its scripts' variables."""
    (lab.dir / "node_modules").symlink_to(modules())
    (lab.dir / "package.json").write_text('{"type": "module"}')
    path = f"{modules() / '.bin'}:{ENVIRONMENT['PATH']}"
    return {**ENVIRONMENT, "PATH": path, "PILLION_EMBEDDING_MODEL": "none", **more}
