"""The package's shape."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FLOORS = [
    ["errors"],
    ["files"],
    ["units", "weights", "outputs", "runtime"],
    ["images"],
    ["pictures"],
    ["video", "jobs", "pose", "noise", "models"],
    ["denoisers"],
    ["data"],
    ["evaluation"],
    ["uncertainty", "training"],
    ["report"],
    ["tracking"],
    ["safety"],
    ["study", "audits"],
    ["recipes"],
    ["api"],
    ["cli", "explore"],
]
FLOOR = {name: floor for floor, names in enumerate(FLOORS) for name in names}


def imported(file):
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    files = [file for file in (ROOT / "noisepose").rglob("*.py") if file.name[0] != "_"]
    edges = {
        (file.relative_to(ROOT).parts[1].removesuffix(".py"), name.split(".")[1])
        for file in files
        for name in imported(file)
        if name.startswith("noisepose.")
    }
    assert ("study", "training") in edges
    assert [(a, b) for a, b in edges if a != b and FLOOR[a] <= FLOOR[b]] == []


def test_the_light_commands_do_not_import_torch():
    modules = "noisepose.cli.main, noisepose.study.report, noisepose.evaluation.outside"
    code = f"import sys, {modules}, noisepose.cli.check; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_notebooks_hold_no_path_of_the_machine_that_ran_them():
    notebooks = [
        file for file in (ROOT / "nbs").rglob("*.ipynb") if "checkpoints/" not in str(file)
    ]
    paths = (f"{Path.home()}/", "/tmp/", "site-packages")
    assert len(notebooks) > 50
    assert [n.name for n in notebooks if any(p in n.read_text("utf-8") for p in paths)] == []
