"""Train the shipped model, or one of its rivals: python nbs/extras/train_blind.py DATA OUT ROW

DATA holds the folders lspet/ and mpii/. ROW is one of those in blind.py, and the model is written
to OUT/ROW.safetensors. It needs `pip install huggingface_hub`.
"""

import argparse
from pathlib import Path

from noisepose.study.study import Study

SETTINGS = {
    "crop_size": 192,
    "data.validation_people": 300,
    "augmentation.rotation": 40,
    "augmentation.scale": 0.3,
    "augmentation.shift": 0.06,
    "targets.sigma": 1.75,
    "own.tuning": 0,
    "own.epochs": 1000,
    "own.batch": 64,
    "own.rate": 2e-3,
    "own.weight_decay": 0.1,
    "own.validations": 10,
    "own.keep": "last",
    "own.flip_test": True,
    "own.replay": "always",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out", "row"):
        parser.add_argument(name)
    parser.add_argument("--steps", type=int, default=15_000)
    given = parser.parse_args()
    rows = f"{Path(__file__).with_name('blind.py')}:ROWS"
    settings = SETTINGS | {"own.max_steps": given.steps}
    study = Study(given.out, given.data, "small", rows, settings=settings)
    estimator = study.trial(given.row).estimator(study.store)
    for parameter in estimator.network.parameters():
        if parameter.ndim > 1:  # convolutions in 16 bits halve the file
            parameter.data = parameter.data.half()
    estimator.save(Path(given.out, f"{given.row}.safetensors"))
