"""A study that runs in seconds, for tests that need the real thing."""

import subprocess
import sys
from pathlib import Path

SETTINGS = {
    "crop_size": 32,
    "data.figures": 30,
    "data.test_figures": 6,
    **{f"{network}.max_steps": 4 for network in ("hourglass", "hrnet", "own", "ffdnet")},
    **{f"{network}.batch": 4 for network in ("hourglass", "hrnet", "own", "ffdnet")},
    "hourglass.channels": 8,
    "hourglass.depth": 1,
    "hrnet.width": 4,
    "hrnet.exchanges": "1",
    "ffdnet.width": 4,
    "ffdnet.layers": 3,
}
NOISEPOSE = str(Path(sys.executable).with_name("noisepose"))


def run_arguments(out, *arguments, **settings):
    changes = [f"--set={name}={value}" for name, value in (SETTINGS | settings).items()]
    return ["run", "--out", str(out), *changes, *map(str, arguments)]


def noisepose(*arguments, **options):
    command = [NOISEPOSE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def stored(out, kind="predictions"):
    """The bytes of every tensor file of one kind of artefact, by key."""
    files = Path(out, "artefacts", kind).glob("*/*.safetensors")
    return {file.parent.name: file.read_bytes() for file in files}
