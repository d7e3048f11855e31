"""The figures and tables of the page on regions."""

import pandas as pd
from matplotlib import pyplot as plt

from noisepose.report.curves import LOOKS

NOISES = {"g-div": "G-div", "g-id": "G-id"}
METHODS = {
    "width": "width",
    "learnt": "learnt from all cues",
    "spread": "spread of samples",
    "peak": "peak",
}
NAMES = METHODS | {"fixed": "one fixed radius", "best": "the true error"}


def _panels(titles, xlabel, ylabel):
    figure, axes = plt.subplots(
        1, len(titles), figsize=(7.4, 3.7), dpi=60, sharey=True, layout="constrained"
    )
    for panel, title in zip(axes, titles, strict=True):
        panel.set(title=title, xlabel=xlabel)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel(ylabel)
    return figure, axes


def _line(panel, x, y, method, label=None, dashed=False):
    colour, marker = LOOKS[list(NAMES).index(method)]
    look = {"linestyle": "--", "markerfacecolor": "white"} if dashed else {}
    label = label or NAMES[method]
    panel.plot(x, y, color=colour, marker=marker, markersize=4, label=label, **look)


def _finish(figure, columns):
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, frameon=False, loc="outside lower center", ncols=columns)
    plt.show()


def coverage(scores: pd.DataFrame, shipped: str) -> None:
    """The shipped regions, against regions that were calibrated on clean frames alone."""
    figure, axes = _panels(NOISES.values(), "Sigma on the frame", "Joints in their region (%)")
    for panel, noise in zip(axes, NOISES, strict=True):
        lines = scores[scores.noise == noise].groupby(["method", "calibrated"])
        panel.axhline(90, color="0.6", linewidth=0.8)
        ours = lines.get_group((shipped, "noisy"))
        panel.fill_between(ours.sigma, ours.coverage_low, ours.coverage_high, color="0.85")
        _line(panel, ours.sigma, ours.coverage, shipped, f"{NAMES[shipped]}, by noise level")
        for method in (shipped, "peak", "fixed"):
            line = lines.get_group((method, "clean"))
            _line(panel, line.sigma, line.coverage, method, f"{NAMES[method]}, clean only", True)
    _finish(figure, 2)


def by_method(scores: pd.DataFrame, column: str, ylabel: str) -> None:
    figure, axes = _panels(NOISES.values(), "Sigma on the frame", ylabel)
    for panel, noise in zip(axes, NOISES, strict=True):
        for method in METHODS:
            line = scores.query(
                f"noise == '{noise}' & method == '{method}' & calibrated == 'noisy'"
            )
            _line(panel, line.sigma, line[column], method)
    axes[0].set_ylim(bottom=0)
    _finish(figure, 4)


def answered(curves: pd.DataFrame) -> None:
    titles = [f"G-div {sigma:g}" for sigma in curves.sigma.unique()]
    figure, axes = _panels(titles, "Joints answered (%)", "RMS error (% of the square's side)")
    for panel, (_, lines) in zip(axes, curves.groupby("sigma"), strict=True):
        for method in (*METHODS, "best"):
            line = lines[lines.method == method]
            _line(panel, line.answered, line.error, method, dashed=method == "best")
    axes[0].set_ylim(bottom=0)
    _finish(figure, 5)


def summary(scores: pd.DataFrame) -> pd.DataFrame:
    """The columns that say whether regions can be relied on, as text."""
    return pd.DataFrame(
        {
            "Noise": f"{NOISES.get(s.noise, s.noise)} {s.sigma:g}" if s.sigma else "none",
            "Inside (%)": f"{s.coverage:.1f} ({s.coverage_low:.1f} to {s.coverage_high:.1f})",
            "Worst joint (%)": f"{s.worst_joint:.1f}",
            "Bodies inside (%)": f"{s.body_coverage:.1f}",
            "Don't know (% of joints)": f"{s.dont_know:.1f}",
            "At the edge (% of people)": f"{s.at_edge:.1f}",
            "Median radius (% of the side)": f"{s.radius:.1f}",
        }
        for s in scores.itertuples()
    )


def edges(counts: pd.DataFrame) -> pd.DataFrame:
    """Stops and misses for whole people and for those who are cut off."""
    cases = {
        "whole": "Whole",
        "clipped": "Cut off; box clipped to the frame",
        "past": "Cut off; box past the edge",
        "visible": "Cut off; box around the visible joints",
    }
    shares = {
        "stopped": "Don't know (%)",
        "missed": "Misses (%)",
        "stopped_without": "Don't know, without the rule (%)",
        "missed_without": "Misses, without the rule (%)",
    }
    lines = {"Data": counts.data, "Person": counts.box.map(cases), "Pictures": counts.pictures}
    return pd.DataFrame(lines | {name: counts[key].round(1) for key, name in shares.items()})
