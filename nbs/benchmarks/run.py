"""`make bench`: execute the benchmark notebooks, one at a time on an otherwise idle machine."""

from argparse import ArgumentParser
from pathlib import Path

import papermill

HERE = Path(__file__).parent.resolve()
NAMES = [notebook.stem for notebook in sorted(HERE.glob("*.ipynb"))]

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--data", type=Path, required=True, help="an MPII folder")
    given = parser.parse_args()
    executed = HERE.parents[1] / "runs" / "benchmarks"
    executed.mkdir(parents=True, exist_ok=True)
    for name in given.names or NAMES:
        source, target = HERE / f"{name}.ipynb", executed / f"{name}.ipynb"
        papermill.execute_notebook(source, target, {"data": str(given.data.resolve())}, cwd=HERE)
    print(HERE.parent / "results" / "benchmarks.csv")
