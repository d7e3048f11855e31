"""The package's shape."""

import ast
import json
import re
import subprocess
import sys
from configparser import ConfigParser
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
FLOORS = [
    ["errors"],
    ["files"],
    ["units", "weights", "outputs", "runtime"],
    ["images"],
    ["pictures", "live"],
    ["video"],
    ["jobs", "pose", "noise", "models"],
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


def requirements(*groups):
    settings = ConfigParser()
    settings.read(ROOT / "settings.ini", encoding="utf-8")
    lines = "\n".join(settings["DEFAULT"][f"{group}requirements"] for group in groups)
    return [Requirement(line) for line in lines.splitlines() if line]


def test_every_imported_package_is_declared():
    extras = {"ipywidgets": "lab_", "bm3d": "bm3d_", "distributed": "cluster_"}
    extras["transformers"] = "teacher_"
    names = {name for file in (ROOT / "noisepose").rglob("*.py") for name in imported(file)}
    for notebook in ROOT.glob("nbs/experiments/*.ipynb"):  # which the wheel carries
        names |= set(re.findall(r'(?m)^ *"(?:from|import) (\w+)', notebook.read_text("utf-8")))
    # Triton comes with torch wherever it can run, in the one version that this torch takes.
    packages = {name.split(".")[0] for name in names} - {"noisepose", "triton"}
    providers, undeclared = packages_distributions(), []
    for package in packages - sys.stdlib_module_names:
        declared = {canonicalize_name(r.name) for r in requirements("", extras.get(package, ""))}
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, [package]))):
            undeclared.append(package)
    assert {"torch", "yaml", "IPython"} < packages and undeclared == []


def test_every_requirement_has_a_lowest_version():
    everything = requirements("", "lab_", "bm3d_", "cluster_", "teacher_", "dev_")
    assert [
        r.name for r in everything if not {">=", "=="} & {s.operator for s in r.specifier}
    ] == []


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


def test_the_front_page_shows_the_limits_of_the_readme():
    limits = (
        (ROOT / "README.md").read_text("utf-8").partition("## Limits\n")[2].partition("\n## ")[0]
    )
    [shown] = json.loads((ROOT / "nbs/index.ipynb").read_bytes())["cells"][-1]["outputs"]
    assert "".join(shown["data"]["text/markdown"]) == limits.replace("](nbs/", "]("), "run it again"
