"""The example with its npm packages, in a scratch folder."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.servers import CACHE, ROOT, program

EXAMPLE = ROOT / "examples" / "vercel-ai"


class App:
    def __init__(self, folder):
        self.folder = folder
        self.node = program("node")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        self.env["PATH"] = os.pathsep.join([str(Path(self.node).parent), *os.get_exec_path()])
        for file in [*EXAMPLE.glob("*.ts"), EXAMPLE / "package.json", EXAMPLE / "tsconfig.json"]:
            shutil.copy(file, folder)
        for file in Path(__file__).parent.glob("*.mjs"):
            shutil.copy(file, folder)
        (folder / "node_modules").symlink_to(self._packages())

    def _packages(self):
        manifest = EXAMPLE / "package.json"
        home = CACHE / "vercel-ai" / hashlib.sha256(manifest.read_bytes()).hexdigest()[:16]
        if not home.exists():
            home.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
                staged = Path(scratch, "app")  # Moved into place whole, so that a broken install is never used.
                staged.mkdir()
                shutil.copy(manifest, staged)
                flags = ["--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
                subprocess.run([program("npm"), "install", *flags], cwd=staged, env=self.env, check=True, timeout=600)
                if not home.exists():
                    staged.rename(home)
        return home / "node_modules"

    def run(self, *arguments, **env):
        done = subprocess.run(
            [self.node, *arguments], cwd=self.folder, env=self.env | env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def play(self, endpoint, *plays, **env):
        """Run each `[scenario, interface, ticket?]` of scenarios.mjs, and return what each one saw."""
        return json.loads(self.run("play.mjs", json.dumps(plays), OTEL_DEADLINE_ENDPOINT=endpoint, **env).stdout)
