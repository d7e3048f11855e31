"""MoveNet Lightning (Google, Apache-2.0) as an estimator of your own: `--model movenet.py:movenet`.

It needs `ai-edge-litert`, and `movenet_lightning_int8.tflite` in the working folder.
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from noisepose import CropEstimator
from noisepose.pose.skeleton import COCO

SIDE = 192
network = Interpreter("movenet_lightning_int8.tflite")
network.allocate_tensors()
(into,), (out,) = network.get_input_details(), network.get_output_details()


def joints_in(crops):
    found = []
    for crop in (255 * crops).round().byte().permute(0, 2, 3, 1).numpy():
        network.set_tensor(into["index"], crop[None])
        network.invoke()
        y, x, confidence = network.get_tensor(out["index"])[0, 0].T
        found.append(np.c_[SIDE * x - 0.5, SIDE * y - 0.5, confidence])
    return found


movenet = CropEstimator(joints_in, COCO.joints, SIDE, SIDE)
