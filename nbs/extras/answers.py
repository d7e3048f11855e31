"""Write the tables behind the page of open questions: python nbs/extras/answers.py RUNS

RUNS holds the studies that the page's commands make.
"""

import sys
from pathlib import Path

import pandas as pd

from noisepose.evaluation.scores import Score
from noisepose.study.results import Results
from noisepose.study.rows import SIGMAS

RESULTS = Path(__file__).parents[1] / "results"
TYPES = {"g-div": 0, "g-id": 15}  # how much later Table I has the same row under this noise
FIXED = {"ffdnet": (2, 3, 4), "bm3d": (8, 9, 10)}  # under G-div
RECIPES = ("blind-50", "blind-100", "blind-paired", "blind-consistent")
RIVALS = {"row-1": (1, 16), "row-14": (14, 45), "row-15": (15, 46), "row-29": (37, 29)}
RIVALS |= {"row-30": (38, 30)}  # each model's rows under G-div and under G-id
UNSEEN = ("shot", "impulse", "correlated", "jpeg")


def mean(results, row, sigmas=SIGMAS):
    return Score.mean([results.curves[str(row)][sigma] for sigma in sigmas])


def lowest(scores):
    return min(scores, key=lambda score: score.value)


def seeds(studies):
    for seed, results in enumerate(studies):
        for row in ("1", "14"):
            name = f"Row {row}, seed {seed}"
            yield name, "Clean", results.curves[row][0]
            yield name, "Sigma 0.4", results.curves[row][0.4]
            yield name, "Mean over sigma", mean(results, row)


def placement(results):
    for sigma in (0, 0.15, 0.3, 0.7):
        column, told, at = f"Sigma {sigma:g}", max(sigma, 0.15), {}
        for where in ("frame", "crop"):
            for denoiser in ("none", "blur", "ffdnet", "bm3d"):
                row = f"{where}_{denoiser}" + f"_{told}" * (denoiser != "none")
                at[where, denoiser] = results.curves[row][sigma]
                yield f"{where} {denoiser}", column, at[where, denoiser]
        yield "as in the paper", column, at["frame", "bm3d"] - at["crop", "ffdnet"]
        yield "placement", column, at["frame", "ffdnet"] - at["crop", "ffdnet"]
        for where in ("frame", "crop"):
            yield f"both on the {where}", column, at[where, "bm3d"] - at[where, "ffdnet"]


def chosen(results, by, rows):
    """The mean over sigma, with the row that scores best in `by` at each."""
    best = {s: max(rows, key=lambda row: by.curves[row][s].value) for s in SIGMAS}
    return Score.mean([results.curves[row][sigma] for sigma, row in best.items()])


def self_tuning(results, validation):
    for denoiser, fixed in FIXED.items():
        for noise, later in TYPES.items():
            column, rows = f"{denoiser} {noise}", [str(row + later) for row in (1, *fixed)]
            tuned = mean(results, f"self-{denoiser}_{noise}")
            yield "self-tuned", column, tuned
            for told, row in zip(("none", 0.15, 0.3, 0.7), rows, strict=True):
                yield f"over {told}", column, tuned - mean(results, row)
            if validation.curves.keys() >= set(rows):
                yield "over validation", column, tuned - chosen(results, validation, rows)
            yield "over hindsight", column, tuned - chosen(results, results, rows)


def blind(results, validation):
    rows = {name: [f"{name}_{noise}" for noise in TYPES] for name in RECIPES} | RIVALS
    means = {name: [mean(results, row) for row in pair] for name, pair in rows.items()}
    clean = {name: mean(results, pair[0], [0]) for name, pair in rows.items()}
    judged = {name: lowest(mean(validation, row) for row in rows[name]) for name in RECIPES}
    best = max(judged, key=lambda name: judged[name].value)
    for name, (coloured, grey) in means.items():
        yield from [(name, "Clean", clean[name]), (name, "G-div", coloured), (name, "G-id", grey)]
        if name in judged:
            yield name, "Validation", judged[name]
        if name != best:
            gap = f"{best} over {name}"
            yield gap, "Clean", clean[best] - clean[name]
            yield gap, "G-div", means[best][0] - coloured
            yield gap, "G-id", means[best][1] - grey
            yield gap, "Worse type", lowest(means[best]) - lowest(means[name])
    for noise in UNSEEN:
        ours, levels = f"{best}_{noise}", (0.1, 0.2, 0.3, 0.4, 0.5)
        yield best, noise, mean(results, ours, levels)
        for name in RIVALS:
            theirs = mean(results, f"{name}_{noise}", levels)
            yield f"{best} over {name}", noise, mean(results, ours, levels) - theirs


if __name__ == "__main__":
    runs = {folder.name: Results.open(folder) for folder in Path(sys.argv[1]).iterdir()}
    questions = runs["questions"]
    answers = {
        "seeds": seeds([runs[name] for name in ("table", "seed-1", "seed-2")]),
        "placement": placement(runs["placement"]),
        "self-tuning": self_tuning(questions, runs["settings"]),
        "blind": blind(questions, runs["recipes"]),
    }
    lines = [
        (question, row, column, score.value, *score.interval)
        for question, found in answers.items()
        for row, column, score in found
    ]
    table = pd.DataFrame(lines, columns=["question", "row", "column", "score", "low", "high"])
    table.round(2).to_csv(RESULTS / "answers.csv", index=False)
    extra = questions.scores[questions.scores.setup.isin(r.name for r in questions.extra_rows)]
    for name, scores in [("lsp-extra", extra), ("mpii-placement", runs["placement"].scores)]:
        scores.loc[:, :"people"].round(2).to_csv(RESULTS / f"{name}.csv", index=False)
    runs["table"].share(RESULTS / "lsp")
