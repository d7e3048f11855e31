"""Train and measure DiffPose and its baselines on transplanted heatmaps.

python nbs/extras/train_lifter.py banks OUT --lsp LSP --blind FILE --plain FILE
python nbs/extras/train_lifter.py train OUT --mocap FILE --model small-v --steps 6000
python nbs/extras/train_lifter.py publish OUT

Each model needs the regressor at the same steps. Trainings may run side by side. `publish` writes
the tables in nbs/results/, and ships the small-v that validated best.
Neither estimator may have been trained on LSP.
"""

import json
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from noisepose.data.formats.mocap import read_mocap
from noisepose.data.load import load_people
from noisepose.data.people import People
from noisepose.evaluation.estimator import Estimator
from noisepose.evaluation.scores import Score
from noisepose.evaluation.sweep import Condition
from noisepose.models.diffpose import PUBLISHED, SMALL, DiffPose, Regressor
from noisepose.noise.draws import generator_for
from noisepose.noise.gaussian import GDiv, GId
from noisepose.runtime.hardware import cores, default_device
from noisepose.safety.lift_scores import calibrate, measure, over_clips
from noisepose.safety.lifter import SHIPPED, Lifter
from noisepose.safety.lifting import Lift, ViewBatches, Views
from noisepose.safety.transplant import Bank, joined, make_bank
from noisepose.training.loop import train
from noisepose.training.recipes import Schedule

RESULTS = Path(__file__).parents[1] / "results"
ESTIMATORS = ("blind", "plain")
NOISES = {"g-div": GDiv(), "g-id": GId()}
SEEN = (0, 0, 0.02, 0.04, 0.065, 0.1, 0.13, 0.18, 0.23, 0.28, 0.33, 0.38, 0.43, 0.48)
TESTED = (0, 0.05, 0.1, 0.2, 0.3, 0.4)
EDGES = (0.03, 0.075, 0.15, 0.25, 0.35, 0.5)  # of the bands of estimated sigma
BANKS = {  # LSP's people, and the sigmas of each noise
    "train": (slice(0, 650), SEEN),
    "validation": (slice(650, 750), SEEN),
    "calibration": (slice(750, 1000), SEEN),
    "test": (slice(1000, 2000), TESTED),
}
MODELS = {  # the network and its learning rate
    "small-v": (partial(DiffPose, SMALL, "v", copies=4), 2e-3),
    "small-noise": (partial(DiffPose, SMALL, "noise", copies=4), 2e-3),
    "small-v-peak": (partial(DiffPose, replace(SMALL, samples=1), "v", copies=4), 2e-3),
    "regressor": (partial(Regressor, SMALL), 2e-3),
    "published-v": (partial(DiffPose, PUBLISHED, "v", copies=4), 5e-4),
    "published-noise": (partial(DiffPose, PUBLISHED, "noise", copies=4), 5e-4),
}


def conditions(sigmas: tuple[float, ...]) -> list[tuple[str, float]]:
    return [(noise, sigma) for noise in NOISES for sigma in sigmas]


@cache
def estimator(path: Path) -> Estimator:
    return Estimator.load(path, default_device())


def one_thread() -> None:
    torch.set_num_threads(1)


def part_of_bank(paths: list[Path], sigmas: tuple[float, ...], people: People) -> list[np.ndarray]:
    noisy = [Condition(NOISES[n], s, seed) for seed, (n, s) in enumerate(conditions(sigmas))]
    return [part.numpy() for part in make_bank([estimator(p) for p in paths], people, noisy)]


def make_banks(given: Namespace) -> None:
    everyone, paths = load_people(given.lsp).people, [given.blind, given.plain]
    for name, path in zip(ESTIMATORS, paths, strict=True):
        (given.out / f"{name}.fingerprint").write_text(Estimator.load(path).fingerprint)
    with ProcessPoolExecutor(given.workers, get_context("spawn"), one_thread) as pool:
        for name, (rows, sigmas) in BANKS.items():
            people = everyone[rows][:: given.thin]
            groups = [people[at : at + 8] for at in range(0, len(people), 8)]
            parts = pool.map(partial(part_of_bank, paths, sigmas), groups)
            bank = joined([Bank(*map(torch.from_numpy, part)) for part in parts])
            torch.save(tuple(bank), given.out / f"{name}.bank")
            print(name, *bank.pools.shape, flush=True)


def load_bank(out: Path, name: str) -> Bank:
    return Bank(*torch.load(out / f"{name}.bank", default_device())).with_mirrors()


def held_out(mocap: Path, split: str, every: int) -> tuple[Views, np.ndarray]:
    motion = read_mocap(mocap, split)
    poses = torch.from_numpy(motion.poses[::every])
    return Views.of(poses, generator_for(split)), motion.clip[::every]


def fit(given: Namespace) -> None:
    build, rate = MODELS[given.model]
    torch.manual_seed(0)
    network = build().to(default_device())
    batches = ViewBatches(torch.from_numpy(read_mocap(given.mocap, "train").poses), given.batch)
    validation, _ = held_out(given.mocap, "val", 5 * given.thin)
    banks = load_bank(given.out, "train"), load_bank(given.out, "validation")
    schedule = Schedule(
        *("adam", rate, "trapezoid"),
        epochs=10**6,
        max_steps=given.steps,
        batch=given.batch,
        weight_decay=0.2,
        validations=8,
        compile_from=0,
    )
    start = time.perf_counter()
    history = train(network, Lift(*banks, validation), batches, schedule)
    Lifter(network, count=1 if isinstance(network, Regressor) else 200).save(
        file_of(given, "safetensors")
    )
    record = {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "steps": given.steps,
        "batch": given.batch,
        "rate": rate,
        "kept_step": max(history, key=lambda entry: entry["score"])["step"],
        "seconds": round(time.perf_counter() - start),
        "history": history,
    }
    file_of(given, "json").write_text(json.dumps(record))
    print(given.model, record, flush=True)


def file_of(given: Namespace, ending: str) -> Path:
    return given.out / f"{given.model}-{given.steps}.{ending}"


def evaluate(given: Namespace) -> None:
    """Calibrate for each estimator on the validation subjects, and measure on the test subjects."""
    device, tables = default_device(), []
    lifter = Lifter.load(file_of(given, "safetensors"), device)
    calibration_bank, test_bank = load_bank(given.out, "calibration"), load_bank(given.out, "test")
    calibration = Views(*(x.to(device) for x in held_out(given.mocap, "val", given.thin)[0]))
    views, clips = held_out(given.mocap, "test", 8 * given.thin)
    truth, points = (x.to(device) for x in views)
    for index, name in enumerate(ESTIMATORS):
        generator = torch.Generator(device).manual_seed(0)
        shape = (len(calibration.poses),)
        column = torch.randint(len(conditions(SEEN)), shape, generator=generator, device=device)
        chosen = torch.full_like(column, index), column
        heatmaps = calibration_bank.transplant(calibration.points, *chosen, generator)
        kinds = column // len(SEEN)
        whose = (given.out / f"{name}.fingerprint").read_text()
        calibrated = calibrate(lifter, *heatmaps, calibration.poses, kinds, EDGES, generator, whose)
        if name == "blind":
            calibrated.save(file_of(given, "safetensors"))
        for column, (noise, sigma) in enumerate(conditions(TESTED)):
            generator.manual_seed(1)  # every model and condition meets the same donors
            chosen = (torch.full((len(truth),), at, device=device) for at in (index, column))
            heatmaps = test_bank.transplant(points, *chosen, generator)
            frames = pd.DataFrame(measure(calibrated, *heatmaps, truth, generator))
            tables.append(frames.assign(clip=clips, estimator=name, noise=noise, sigma=sigma))
    table = pd.concat(tables).assign(model=given.model)
    table.to_csv(file_of(given, "csv.gz"), index=False, float_format="%.5g")
    print(given.model, table.groupby("estimator")[["mean", "best", "coverage"]].mean(), flush=True)


def summarise(frames: pd.DataFrame) -> pd.DataFrame:
    """Each measure for each condition, and over all of them, where the noise is named `all`."""
    keys, rows = ["estimator", "noise", "sigma"], []
    frames = pd.concat([frames, frames.assign(noise="all", sigma=np.nan)])
    for condition, cell in frames.groupby(keys, dropna=False):
        scores = {
            (model, name): over_clips(own[name].to_numpy(), own["clip"].to_numpy())
            for model, own in cell.groupby("model")
            for name in own.columns.difference([*keys, "model", "clip"])
        }
        baseline = scores["regressor", "mean"].draws
        for model in sorted(set(cell.model)):
            for name in ("mean", "best"):  # percent below the regressor's error, paired by clip
                gain = 100 * (1 - scores[model, name].draws / baseline)
                scores[model, f"{name}_gain"] = Score(gain)
        rows += [(*key, *condition, s.value, s.low, s.high) for key, s in scores.items()]
    table = pd.DataFrame(rows, columns=["model", "measure", *keys, "value", "low", "high"])
    drawn = (table.model == "regressor") & (table.measure == "volume")
    return table[(table.model == "small-v") | (table.noise == "all") | drawn]


def publish(given: Namespace) -> None:
    runs = []
    for file in sorted(given.out.glob("*.json")):
        run = json.loads(file.read_text())
        error = -max(entry["score"] for entry in run.pop("history"))
        runs.append({"model": file.stem.rpartition("-")[0], **run, "validation_mm": error})
    table = pd.DataFrame(runs).drop(columns="seconds")
    table.to_csv(RESULTS / "diffpose-training.csv", index=False, float_format="%.4g")
    scores = [
        summarise(pd.concat(map(pd.read_csv, given.out.glob(f"*-{steps}.csv.gz")))).assign(
            steps=steps
        )
        for steps in sorted(set(table.steps))
    ]
    pd.concat(scores).to_csv(RESULTS / "diffpose.csv", index=False, float_format="%.4g")
    steps = table[table.model == "small-v"].set_index("steps").validation_mm.idxmin()
    Lifter.load(given.out / f"small-v-{steps}.safetensors").save(SHIPPED)


STAGES = {
    "banks": [make_banks],
    "train": [fit, evaluate],
    "evaluate": [evaluate],
    "publish": [publish],
}

if __name__ == "__main__":
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("out", type=Path)
    for option in ("--lsp", "--blind", "--plain", "--mocap"):
        parser.add_argument(option, type=Path)
    parser.add_argument("--model", choices=MODELS, default="small-v")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--workers", type=int, default=min(cores(), 12), help="that make banks")
    parser.add_argument("--thin", type=int, default=1, help="use one in N people and test frames")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    torch.backends.cuda.matmul.allow_tf32 = True
    for stage in STAGES[given.stage]:
        stage(given)
