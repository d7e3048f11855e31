import os
import subprocess
import sys

import pytest
import torch
from bm3d_checks import check_denoiser, check_kernels, noisy_scene

from noisepose.denoisers.bm3d import BM3D
from noisepose.errors import InputError

triton = pytest.importorskip("triton")
kernels = pytest.importorskip("noisepose.denoisers.bm3d_triton")
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_interpreter_agrees_with_the_plain_statement():
    # Triton chooses between interpreter and compiler when it is first imported.
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


@pytest.mark.parametrize(
    ("kernel", "constants"),
    [
        (kernels.match_kernel, {"SIZE": 32}),
        (kernels.filter_kernel, {"SIZE": 16, "WIENER": False, "ENERGY_FLOOR": 1.0}),
        (kernels.filter_kernel, {"SIZE": 32, "WIENER": True, "ENERGY_FLOOR": 1e-4}),
    ],
    ids=["match", "threshold", "wiener"],
)
def test_kernels_compile_for_an_h100(kernel, constants):
    types = {"guide": "*i16", "codes": "*i16", "counts": "*u8", "total": "*i64", "weights": "*i64"}
    types |= dict.fromkeys(["height", "width", "limit"], "i32")
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= 227 * 1024  # what an H100 gives one block


def test_missing_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="need a CUDA device"):
        BM3D(kernels="triton")(torch.zeros(1, 3, 8, 8), 0.1)


@cuda
@pytest.mark.parametrize("preset", ["paper", "quality"])
def test_device_agrees_with_the_plain_statement(preset):
    check_kernels(kernels, 46, 51, "cuda")
    check_denoiser(BM3D(preset, kernels="triton"), 33, 44, "cuda")


@cuda
def test_device_gives_the_same_bits_again_and_in_tiles():
    images = noisy_scene(300, 330)[1].cuda()
    whole = BM3D("quality", kernels="triton")(images, 0.1)
    assert torch.equal(BM3D("quality", kernels="triton", tile=96)(images, 0.1), whole)


@cuda
def test_cpu_kernels_return_to_the_device():
    on_cpu = BM3D(kernels="numba")
    images = noisy_scene(20, 20)[1]
    assert torch.equal(on_cpu(images.cuda(), 0.1), on_cpu(images, 0.1).cuda())


if __name__ == "__main__":
    check_kernels(kernels, 8, 26)
    for name in ("paper", "quality"):
        check_denoiser(BM3D(name, kernels="triton"), 10, 11)
