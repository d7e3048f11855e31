"""Time VapourSynth's BM3D on one frame, on one thread or a GPU, with the search that our BM3D uses.

It needs an environment of its own, with Python 3.12:

    pip install numpy vapoursynth==77 vapoursynth-bm3dcpu==2.17
    python bm3d_peer.py FRAME.npy SIGMA [--gpu] [--out DENOISED.npy]

For --gpu, install vapoursynth-bm3dcuda==2.17 too.
It prints the seconds that both steps took, without start-up, loading or colour conversion.
"""

import argparse
import time

import numpy as np
import vapoursynth as vs

OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1 / 2, 0, -1 / 2], [1 / 4, -1 / 2, 1 / 4]])


def to_clip(planes):
    """A clip whose every frame holds these (3, H, W) planes."""
    _, height, width = planes.shape
    blank = vs.core.std.BlankClip(width=width, height=height, format=vs.YUV444PS, length=4)
    frame = blank.get_frame(0).copy()
    for index, plane in enumerate(planes):
        np.asarray(frame[index])[:] = plane
    return vs.core.std.ModifyFrame(blank, blank, lambda n, f: frame)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("frame", help="a .npy file: float32 (3, H, W), RGB in 0..1")
    parser.add_argument("sigma", type=float, help="of the noise, in the same unit")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--out", help="a .npy file for the denoised frame")
    arguments = parser.parse_args()
    image = np.load(arguments.frame)
    if image.ndim != 3 or len(image) != 3:
        parser.error(f"the frame must have the shape (3, H, W), not {image.shape}")

    vs.core.num_threads = 1
    noisy = to_clip(np.tensordot(OPPONENT, image, 1))
    # The plug-in takes sigma in 0..255 and multiplies it by 3/4.
    sigmas = 255 * arguments.sigma * 4 / 3 * np.linalg.norm(OPPONENT, axis=1)
    settings = {"sigma": sigmas.tolist(), "block_step": 3, "bm_range": 19, "chroma": True}
    plugin = vs.core.bm3dcuda if arguments.gpu else vs.core.bm3dcpu
    second = plugin.BM3D(noisy, ref=plugin.BM3D(noisy, **settings), **settings)
    for warm_up in range(1, 4 if arguments.gpu else 1):
        second.get_frame(warm_up)

    start = time.perf_counter()
    frame = second.get_frame(0)
    print(time.perf_counter() - start)
    if arguments.out:
        planes = np.stack([np.asarray(plane) for plane in frame])
        np.save(arguments.out, np.tensordot(np.linalg.inv(OPPONENT), planes, 1).astype(np.float32))


if __name__ == "__main__":
    main()
