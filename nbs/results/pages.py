"""How the site's pages show the measured tables in this folder."""

import re
from io import BytesIO
from pathlib import Path

import pandas as pd
from IPython.display import Image as Picture
from IPython.display import Markdown, display
from matplotlib import pyplot as plt
from PIL import Image

from noisepose.report.curves import LOOKS
from noisepose.report.page import cut_panels
from noisepose.study.figures import figure
from noisepose.study.results import Results

TABLE = Path(__file__).with_name("lsp")  # the whole table on real photos, as a shared study


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name(f"{name}.csv"), dtype={"setup": str})


def table(frame: pd.DataFrame) -> Markdown:
    cells = [frame.columns, ["---"] * frame.shape[1], *frame.fillna("").to_numpy()]
    text = "\n".join(f"| {' | '.join(map(str, line))} |" for line in cells)
    # An interval goes below its value, in one piece.
    text = re.sub(r" \(([-\d.]+) to ([-\d.]+)\)", r"<br><small>\1&nbsp;to&nbsp;\2</small>", text)
    return Markdown(text.replace("G-", "G\N{NON-BREAKING HYPHEN}"))


def with_intervals(scores: pd.DataFrame, sign: str = "") -> list[str]:
    return [f"{s.score:{sign}.1f} ({s.low:.1f} to {s.high:.1f})" for s in scores.itertuples()]


def by_sigma(scores: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """The named setups' scores with their intervals, a column for each sigma."""
    wide = scores.assign(text=with_intervals(scores))
    wide = wide.pivot(index="setup", columns="sigma", values="text")
    wide = wide.loc[list(names)].rename(index=names, columns="Sigma {:g}".format)
    return wide.reset_index(names="Setup")


def answer(
    question: str,
    corner: str,
    rows: dict[str, str],  # names in answers.csv, and their labels
    columns: dict[str, str] | None = None,  # likewise; all by default
    sign: str = "",  # "+" for differences
) -> Markdown:
    lines = read("answers")
    lines = lines[(lines.question == question) & lines.row.isin(rows)]
    columns = columns or {name: name for name in lines.column.unique()}
    wide = lines.assign(text=with_intervals(lines, sign))
    wide = wide.pivot(index="row", columns="column", values="text").loc[list(rows), list(columns)]
    return table(wide.rename(index=rows, columns=columns).reset_index(names=corner))


def curves(
    scores: pd.DataFrame,
    names: dict[str, str],
    xlabel: str,
    ylabel: str = "Joints correct, PCKh@0.5 (%)",
) -> None:
    """One panel with its legend below, narrow enough to stay legible on a phone."""
    size = (5.4, 3.5 + 0.2 * len(names))
    chart, axes = plt.subplots(figsize=size, dpi=55, layout="constrained")
    for (setup, label), (colour, marker) in zip(names.items(), LOOKS, strict=False):
        line = scores[scores.setup == setup]
        axes.plot(line.sigma, line.score, color=colour, marker=marker, markersize=4, label=label)
        axes.fill_between(line.sigma, line.low, line.high, color=colour, alpha=0.12, linewidth=0)
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(frameon=False, loc="outside lower center")
    plt.show()


def on_lsp() -> pd.DataFrame:
    """The paper's rows and ours, on LSP's test people."""
    return pd.concat([Results.open(TABLE).scores, read("lsp-extra")])


def paper_figures(results: Results, *names: str) -> None:
    """Each panel as a picture of its own, so that a phone shows it at full width."""
    for name in names:
        chart = figure(results, name)
        for panel in cut_panels(BytesIO(chart.render(dpi=100)), len(chart.axes)):
            panel.quantize(96, Image.Quantize.FASTOCTREE).save(small := BytesIO(), "png")
            display(Picture(small.getvalue()))
