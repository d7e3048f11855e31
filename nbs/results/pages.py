"""How the site's pages show the measured tables in this folder."""

from pathlib import Path

import pandas as pd
from IPython.display import Markdown
from matplotlib import pyplot as plt


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name(f"{name}.csv"), dtype={"setup": str})


def table(frame: pd.DataFrame) -> Markdown:
    cells = [frame.columns, ["---"] * frame.shape[1], *frame.fillna("").to_numpy()]
    return Markdown("\n".join(f"| {' | '.join(map(str, line))} |" for line in cells))


def by_sigma(scores: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """The named setups' scores with their intervals, a column for each sigma."""
    text = [f"{s.score:.1f} ({s.low:.1f} to {s.high:.1f})" for s in scores.itertuples()]
    wide = scores.assign(text=text).pivot(index="setup", columns="sigma", values="text")
    wide = wide.loc[list(names)].rename(index=names, columns="Sigma {:g}".format)
    return wide.reset_index(names="Setup")


def curves(scores: pd.DataFrame, names: dict[str, str], xlabel: str) -> None:
    figure, axes = plt.subplots(figsize=(6.6, 4.4), dpi=85, layout="constrained")
    colours = ["black", "#0072B2", "#D55E00", "#009E73", "#CC79A7"]
    for (setup, label), colour, marker in zip(names.items(), colours, "os^Dv", strict=False):
        line = scores[scores.setup == setup]
        axes.plot(line.sigma, line.score, color=colour, marker=marker, label=label)
        axes.fill_between(line.sigma, line.low, line.high, color=colour, alpha=0.12, linewidth=0)
    axes.set(xlabel=xlabel, ylabel="Joints correct, PCKh@0.5 (%)", ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
