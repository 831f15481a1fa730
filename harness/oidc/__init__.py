"""An OpenID provider that is not ours: npm's `oidc-provider`, installed once in the user's cache."""

import fcntl
import hashlib
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness.hapi.sandbox import CACHE

SOURCE = Path(__file__).parent


def install():
    manifest = SOURCE / "package.json"
    folder = CACHE / f"oidc-{hashlib.sha256(manifest.read_bytes()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "install.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            shutil.copy(manifest, folder)
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options], cwd=folder, check=True, timeout=300)
            (folder / "installed").touch()
    return folder


@contextmanager
def real_provider():
    """Its issuer, and a function that registers the address of Labcards."""
    command = ["node", SOURCE / "provider.cjs", install()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def register(url):
            print(url, file=process.stdin, flush=True)
            assert "ready\n" in iter(process.stdout.readline, "")

        try:
            yield process.stdout.readline().strip(), register
        finally:
            process.kill()
