"""How the DiffPose page shows diffpose.csv."""

import pandas as pd
from matplotlib import pyplot as plt

from noisepose.report.curves import LOOKS

MODELS = {
    "small-v": "Small, v",
    "published-v": "Published size, v",
    "small-noise": "Small, noise",
    "published-noise": "Published size, noise",
    "small-v-peak": "Small, v, peak alone",
    "regressor": "Regressor",
}
MEASURES = {  # the heading, and the digits after the point
    "mean": ("Mean pose (mm)", 0),
    "best": ("Best of 200 (mm)", 0),
    "one": ("One hypothesis (mm)", 0),
    "aligned": ("Mean pose, aligned (mm)", 0),
    "mean_gain": ("Mean pose, below the regressor (%)", 1),
    "best_gain": ("Best of 200, below the regressor (%)", 1),
    "ball": ("Joints in their 90% ball (%)", 0),
    "coverage": ("Whole body in the zone (%)", 1),
    "margin": ("Margin (mm)", 0),
    "volume": ("Zone (m³)", 2),
    "stops": ("Stops (%)", 1),
}


def _text(score) -> str:
    numbers, digits = (score.value, score.low, score.high), MEASURES[score.measure][1]
    if pd.isna(score.value) or (score.model == "regressor" and score.measure in ("best", "ball")):
        return ""
    value, low, high = (f"{number:.{digits}f}" for number in numbers)
    return value if pd.isna(score.low) or low == high else f"{value} ({low} to {high})"


def _wide(scores: pd.DataFrame, rows: str | list[str], measures: list[str]) -> pd.DataFrame:
    texts = scores.assign(text=[_text(score) for score in scores.itertuples()])
    wide = texts.pivot(index=rows, columns="measure", values="text")[measures]
    return wide.rename(columns=lambda measure: MEASURES[measure][0])


def by_model(scores: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
    """Every model behind each estimator, over all conditions."""
    wide = _wide(scores[scores.noise == "all"], ["estimator", "model"], measures)
    wide = wide.reindex(list(MODELS), level="model").rename(index=MODELS)
    return wide.reset_index(names=["Estimator", "Model"])


def by_condition(scores: pd.DataFrame, estimator: str, measures: list[str]) -> pd.DataFrame:
    """The small v model, under each condition."""
    own = scores[(scores.estimator == estimator) & (scores.model == "small-v")]
    own = own[(own.sigma > 0) | (own.noise == "g-div")].replace({"g-div": "G-div", "g-id": "G-id"})
    wide = _wide(own, ["noise", "sigma"], measures)
    return wide.reset_index(names=["Noise", "Sigma"])


def volumes(scores: pd.DataFrame) -> None:
    """The zone's size against the noise."""
    figure, axes = plt.subplots(1, 2, figsize=(7, 3.9), dpi=70, sharey=True, layout="constrained")
    sizes = scores[scores.measure == "volume"].set_index(["noise", "estimator", "model"])
    for ax, noise in zip(axes, ["G-div", "G-id"], strict=True):
        for (colour, marker), estimator in zip(LOOKS, ["plain", "blind"], strict=False):
            for model, name, dashes in [
                ("small-v", "DiffPose", "-"),
                ("regressor", "regressor", ":"),
            ]:
                line = sizes.sort_index().loc[noise.lower(), estimator, model].sort_values("sigma")
                look = {"color": colour, "marker": marker, "linestyle": dashes}
                face = colour if dashes == "-" else "white"
                label = f"{estimator} estimator, {name}"
                ax.plot(line.sigma, line.value, **look, markerfacecolor=face, label=label)
                ax.fill_between(line.sigma, line.low, line.high, color=colour, alpha=0.12, lw=0)
        ax.set(xlabel=f"Sigma of {noise} noise on the frame")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set(ylabel="90% keep-out zone (m³)", ylim=(0, None))
    figure.suptitle("The link from photo to 3D is simulated", fontsize=10)
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, frameon=False, loc="outside lower center", ncols=2)
