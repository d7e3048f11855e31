"""Simulated runs, for testing reports without training anything.

Predictions are labels plus random errors, sized so that scores roughly follow the published table.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from noisepose.data.people import People
from noisepose.evaluation.predictions import Predictions
from noisepose.evaluation.scores import median_pose
from noisepose.jobs.store import Store
from noisepose.pose.skeleton import MPII
from noisepose.study.record import Record
from noisepose.study.rows import PRINTED_SIGMAS, PUBLISHED, SIGMAS, STUDY_ROWS


def simulated_people(count, per_frame=1):
    rng = np.random.default_rng(0)
    return People(
        MPII,
        Path("frames"),
        frame=np.array([f"{number // per_frame}.jpg" for number in range(count)]),
        joints=rng.normal(rng.uniform(40, 160, (16, 2)), 17, (count, 16, 2)).astype(np.float32),
        labelled=np.ones((count, 16), bool),
        centre=np.full((count, 2), 100, np.float32),
        side=np.full(count, 200, np.float32),
        head=np.full(count, 20, np.float32),
        test=np.ones(count, bool),
    )


def simulate(rows=None, sigmas=SIGMAS, people=100, extra=(), **fields):
    """A record of the whole study, and predictions by key for `rows` and `extra` at `sigmas`."""
    test, rng = simulated_people(people), np.random.default_rng(1)
    planned = tuple(
        replace(row, placement=row.placement or ("frame" if row.denoiser == "bm3d" else "crop"))
        for row in (*STUDY_ROWS, *extra)
    )
    levels = tuple(sorted({*SIGMAS, *sigmas}))
    keys = {row.name: [f"{n}-{sigma:.4f}" for sigma in levels] for n, row in enumerate(planned)}
    shared_error = rng.normal(size=test.joints.shape)
    predictions = {}
    for row in planned:
        if rows is not None and row.name not in [*rows, *(own.name for own in extra)]:
            continue
        curve = PUBLISHED.get(row.name.removeprefix("hrnet-"), PUBLISHED["2"])
        error = 0.98 * shared_error + 0.2 * rng.normal(size=shared_error.shape)
        for sigma in sigmas:
            share = np.interp(sigma, PRINTED_SIGMAS, list(curve.values())) / 100
            spread = 10 / np.sqrt(-2 * np.log(1 - share))  # Rayleigh: `share` lies within 10 px
            predictions[keys[row.name][levels.index(sigma)]] = Predictions(
                (test.joints + spread * error).astype(np.float32),
                np.full((people, 16), share, np.float32),
            )
    record = Record(
        profile="simulated",
        settings={"seed": 0, "placement": "paper"},
        departures=["Nothing was trained: the predictions are simulated."],
        data={"Data": "random points", "Test people": people},
        comparable=False,
        rows=planned,
        sigmas=levels,
        keys=keys,
        test=test,
        floor=median_pose(test, test),
        provenance={"Made by": "the tests' simulator"},
        failures={},
    )
    return replace(record, **fields), predictions


def write_run(folder, **options):
    """Store a simulated run as `noisepose run` would."""
    record, predictions = simulate(**options)
    record.save(folder)
    for key, made in predictions.items():
        Store(folder / "artefacts").make("predictions", key, made.save)
    return record
