"""Train the shipped model: python nbs/extras/train_blind.py DATA OUT

DATA holds the folders lsp/, lspet/ and mpii/. It needs `pip install huggingface_hub`.
"""

import sys
from pathlib import Path

from noisepose.evaluation.estimator import SHIPPED, Estimator
from noisepose.study.study import Study

SETTINGS = {
    "data.validation_people": 500,
    "augmentation.rotation": 35,
    "augmentation.shift": 0.06,
    "noise.max_sigma": 0.5,
    "targets.sigma": 1.25,
    "own.tuning": 0,
    "own.epochs": 100,
    "own.max_steps": 4500,
    "own.rate": 2e-3,
    "own.weight_decay": 0.05,
    "own.validations": 9,
    "own.keep": "last",
    "own.flip_test": True,
}


def ship(estimator: Estimator) -> None:
    """Write it into the package, with its convolutions in 16 bits to halve the file."""
    for parameter in estimator.network.parameters():
        if parameter.ndim > 1:
            parameter.data = parameter.data.half()
    estimator.save(SHIPPED)


if __name__ == "__main__":
    data, out = sys.argv[1:]
    row = f"{Path(__file__).with_name('blind.py')}:ROW"
    study = Study(out, data, "small", row, settings=SETTINGS)
    ship(study.trial("blind").estimator(study.store))
