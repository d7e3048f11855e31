"""Rows beyond the paper's 46. It is an ordinary file of a user's own rows."""

from dataclasses import replace

from noisepose.recipes.consistency import consistent, paired  # noqa: F401 (rows name them)
from noisepose.study.rows import TABLE_ROWS, Row

TYPES = ("g-div", "g-id")

# Both denoisers on the frame and both on the crop, with no denoiser and a blur as controls.
PLACEMENT = [
    Row(f"{where}_{denoiser}_{told}", denoiser=denoiser, sigma_set=told, placement=where)
    for where in ("frame", "crop")
    for denoiser in ("bm3d", "ffdnet", "blur")
    for told in (0.15, 0.3, 0.7)
] + [Row(f"{where}_none", placement=where) for where in ("frame", "crop")]

SELF_TUNED = [
    Row(f"self-{denoiser}_{noise}", test_noise=noise, denoiser=denoiser)
    for denoiser in ("bm3d", "ffdnet")
    for noise in TYPES
]

RECIPES = [
    Row("blind-50", train_noise="mixed", noisy_share=0.5),
    Row("blind-100", train_noise="mixed", noisy_share=1),
    Row("blind-paired", train_noise="mixed", noisy_share=1, loss="questions.py:paired"),
    Row("blind-consistent", train_noise="mixed", noisy_share=1, loss="questions.py:consistent"),
]
RIVALS = [replace(TABLE_ROWS[number - 1], name=f"row-{number}") for number in (1, 14, 15, 29, 30)]


def under(noises: tuple[str, ...], rows: list[Row]) -> list[Row]:
    return [
        replace(r, name=f"{r.name}_{noise}", test_noise=noise) for r in rows for noise in noises
    ]


BLIND = under(TYPES, RECIPES)
UNSEEN = under(("shot", "impulse", "correlated", "jpeg"), RECIPES + RIVALS)
