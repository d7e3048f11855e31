"""Calibrate the shipped model's regions, then measure them on people who had no part in that.

    python nbs/extras/calibrate.py LSP MPII [--workers 2] [--cache runs/calibrate]

LSP's first 1,000 people choose the method and are calibrated on. Its last 1,000 and MPII's test
people are only scored. It writes the package's calibration and `nbs/results/regions*.csv`.
"""

from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Memory, Parallel, delayed

from noisepose.data.load import load_people
from noisepose.data.survey import survey
from noisepose.evaluation.estimator import Estimator, marks
from noisepose.evaluation.parts import built, find_part
from noisepose.evaluation.scores import Scorer
from noisepose.pose.views import with_midpoints
from noisepose.uncertainty.calibration import (
    LEARNT,
    PEAK,
    SHIPPED_CALIBRATION,
    SPREAD,
    WIDTH,
    Calibration,
    Range,
)
from noisepose.uncertainty.conformal import conformal_bound
from noisepose.uncertainty.coverage import Coverage, cross_fitted
from noisepose.uncertainty.ranking import ANSWERED, ause, error_when_answering
from noisepose.uncertainty.rehearsal import Take, rehearse, varied_takes
from noisepose.uncertainty.sightings import Sightings

RESULTS = Path(__file__).parents[1] / "results"
METHODS = {"peak": PEAK, "spread": SPREAD, "width": WIDTH, "learnt": LEARNT}
TAKES, STRONGEST = 12, 0.9  # for each calibration person; there are as many bands as takes

# Each is a noise, a sigma and the frame's zoom.
SIGMAS = [step / 20 for step in range(17)]
TEST = [(noise, sigma, 1) for noise in ("g-div", "g-id") for sigma in SIGMAS]
RESIZED = [("g-div", sigma, zoom) for zoom in (0.5, 2.5) for sigma in (0, 0.4)]
UNSEEN = [(noise, 0.2, 1) for noise in ("shot", "impulse", "correlated", "jpeg")]
ELSEWHERE = [("g-div", 0, 1), ("g-div", 0.15, 1), ("g-div", 0.4, 1), ("g-id", 0.4, 1)]


def with_all_joints(people):
    """LSP labels no pelvis and no thorax, so they are put where MPII has them."""
    known = np.where(people.labelled[..., None], people.joints, np.float32("nan"))
    joints = with_midpoints(torch.from_numpy(known)).numpy()
    joints, labelled = np.nan_to_num(joints), np.isfinite(joints[..., 0])
    skeleton = replace(people.skeleton, unscored=())
    return replace(people, joints=joints, labelled=labelled, skeleton=skeleton)


def _rehearse(people, takes, fingerprint):
    estimator = Estimator.shipped()
    assert estimator.fingerprint == fingerprint  # it is an argument so that it keys the cache
    return [rehearse(estimator, people[[row]], own) for row, own in enumerate(takes)]


def rehearser(estimator, cache, workers):
    cached = delayed(Memory(cache, verbose=0).cache(_rehearse))

    def see(people, takes):
        """Sightings and labels of everyone's takes, person after person."""
        if not estimator.trained_on.isdisjoint(marks(people, survey(people).digests)):
            raise SystemExit("The shipped model was trained on some of these people.")
        parts = [slice(start, start + 100) for start in range(0, len(people), 100)]
        jobs = (cached(people[part], takes[part], estimator.fingerprint) for part in parts)
        done = [person for part in Parallel(workers)(jobs) for person in part]
        seen, truth = zip(*done, strict=True)
        return Sightings.joined(seen), np.concatenate(truth)

    return see


def in_conditions(see, people, conditions):
    """For each condition, its columns, everyone's sightings and their labels."""
    takes = [Take(built(find_part("noise", noise)[1]), *rest) for noise, *rest in conditions]
    seen, truth = see(people, [takes] * len(people))
    for number, condition in enumerate(conditions):
        rows = slice(number, None, len(takes))
        yield dict(zip(["noise", "sigma", "zoom"], condition, strict=True)), seen[rows], truth[rows]


def errors_of(seen, truth):
    """In sides of the person's square."""
    return np.linalg.norm(truth - seen.joints, axis=2) / seen.side[:, None]


def sizes(regions, seen, truth):
    """The discs against the one radius that would have covered as many of these very joints."""
    errors = errors_of(seen, truth)
    counted = regions.answered & np.isfinite(errors)
    if not counted.any():
        return {}
    inside = regions.hold(truth)
    fixed = np.quantile(errors[counted], inside[counted].mean())
    radii = (regions.radii / seen.side[:, None])[counted]
    joints = counted.any(0)
    return {
        "worst_joint": 100 * (inside.sum(0)[joints] / counted.sum(0)[joints]).min(),
        "radius": 100 * np.median(radii),
        "fixed_radius": 100 * fixed,
        "median_area": np.median(radii**2) / fixed**2,
        "mean_area": np.mean(radii**2) / fixed**2,
    }


def measured(calibration, seen, truth, scorer):
    regions = calibration.regions(seen)
    return Coverage.of(regions, truth, scorer).columns | sizes(regions, seen, truth)


def write(name, lines):
    table = pd.DataFrame(lines).round(3)
    table.to_csv(RESULTS / f"{name}.csv", index=False)
    return table


def choose(seen, truth, groups):
    """The method with the smallest median disc, cross-fitted on the calibration people."""
    lines = [
        {"method": name} | sizes(cross_fitted(seen, truth, groups, cues, TAKES), seen, truth)
        for name, cues in METHODS.items()
    ]
    return write("regions-choice", lines).set_index("method").radius.idxmin()


def score_test_people(see, people, calibrations, seen, truth, groups):
    clean = slice(0, None, TAKES)
    on_clean = {
        name: replace(
            Calibration.fit(seen[clean], truth[clean], groups[clean], cues, bands=1), range=Range()
        )
        for name, cues in METHODS.items()
    }
    errors = errors_of(seen[clean], truth[clean])[:, people.skeleton.scored]
    clean_radius = conformal_bound(errors.ravel(), groups[clean].repeat(errors.shape[1]), 90)

    lines, curves, scorer = [], [], Scorer(people)
    for condition, seen, truth in in_conditions(see, people, TEST):
        errors, learnt = errors_of(seen, truth), calibrations["learnt"]
        orders = {
            "peak": -seen.cues["confidence"],
            "spread": seen.cues["spread"],
            "width": seen.cues["width"],
            "learnt": learnt.head(seen.table(learnt.cues)),
        }
        for name, order in orders.items():
            line = condition | {"method": name}
            score = measured(calibrations[name], seen, truth, scorer)
            lines.append(line | {"calibrated": "noisy"} | score | {"ause": ause(errors, order)})
            blind = measured(on_clean[name], seen, truth, scorer)["coverage"]
            lines.append(line | {"calibrated": "clean", "coverage": blind})
        inside = 100 * (errors <= clean_radius).sum() / np.isfinite(errors).sum()
        lines.append(condition | {"method": "fixed", "calibrated": "clean", "coverage": inside})
        if condition["noise"] == "g-div" and condition["sigma"] in (0, 0.4, 0.8):
            for name, order in (orders | {"best": errors}).items():
                curve = zip(ANSWERED, 100 * error_when_answering(errors, order), strict=True)
                curves += [
                    {"sigma": condition["sigma"], "method": name, "answered": share, "error": error}
                    for share, error in list(curve)[::5]
                ]
    write("regions", lines)
    write("regions-answered", curves)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("lsp", type=Path)
    parser.add_argument("mpii", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=Path("runs/calibrate"))
    given = parser.parse_args()
    estimator, lsp, mpii = (
        Estimator.shipped(),
        *(load_people(d).people for d in (given.lsp, given.mpii)),
    )
    see = rehearser(estimator, given.cache, given.workers)

    people, random = with_all_joints(lsp[~lsp.test]), np.random.default_rng(0)
    takes = [varied_takes(TAKES, STRONGEST, random) for _ in range(len(people))]
    known = *see(people, takes), people.frame.repeat(TAKES)
    calibrations = {name: Calibration.fit(*known, cues, TAKES) for name, cues in METHODS.items()}
    chosen = choose(*known)
    calibrations[chosen].save(SHIPPED_CALIBRATION, estimator)
    print(f"Saved {chosen}, within {calibrations[chosen].range}.", flush=True)

    test = lsp[lsp.test]
    score_test_people(see, test, calibrations, *known)
    changes = [("LSP", test[::4], RESIZED + UNSEEN), ("MPII", mpii[mpii.test], ELSEWHERE)]
    lines = [
        {"data": data, "people": len(people), **condition}
        | measured(calibrations[chosen], seen, truth, Scorer(people))
        for data, people, conditions in changes
        for condition, seen, truth in in_conditions(see, people, conditions)
    ]
    write("regions-elsewhere", lines)


if __name__ == "__main__":
    main()
