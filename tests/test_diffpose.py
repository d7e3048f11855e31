"""The diffusion, the networks and the errors in space."""

import pytest
import torch
from torch import nn

from noisepose.errors import InputError
from noisepose.models.diffpose import DiffPose, Regressor, Size
from noisepose.models.diffusion import Diffusion
from noisepose.models.embedding import Embedding, soft_bins
from noisepose.pose.samples import draw_from, is_lost, pool_of
from noisepose.safety.lifter_scores import aligned_mpjpe, inside_ball, mpjpe

TINY = Size(width=8, layers=1, condition=16, hidden=16)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def oracle(diffusion, clean):
    def predict(noisy, step):
        signal, spread = diffusion.kept[step].sqrt(), (1 - diffusion.kept[step]).sqrt()
        noise = (noisy - signal * clean) / spread
        return noise if diffusion.target == "noise" else signal * noise - spread * clean

    return predict


def test_the_schedule_has_its_known_values():
    kept = Diffusion().kept[[0, 12, 23, 24]].tolist()
    assert kept == pytest.approx([0.99457, 0.46271, 3.881e-3, 3.881e-6], rel=2e-4)


@pytest.mark.parametrize("target", ["v", "noise"])
def test_an_exact_oracle_has_no_loss_and_recovers_the_pose(target):
    diffusion, clean = Diffusion(target), 4 * torch.randn(50, 48, generator=seeded())
    predict = oracle(diffusion, clean)
    assert diffusion.loss(predict, clean) < 1e-8 < 0.1 < diffusion.loss(predict, clean + 1)
    assert torch.allclose(diffusion.sample(predict, (50, 48), seeded()), clean, atol=1e-4)


@pytest.mark.parametrize("target", ["v", "noise"])
def test_with_an_oracle_every_step_has_the_forward_process_s_distribution(target):
    diffusion, seen = Diffusion(target), {}
    predict = oracle(diffusion, torch.tensor(5.0))

    def watched(noisy, step):
        seen[int(step[0])] = noisy
        return predict(noisy, step)

    diffusion.sample(watched, (20_000, 1), seeded())
    for step, kept in enumerate(diffusion.kept.tolist()):
        assert seen[step].mean() == pytest.approx(5 * kept**0.5, abs=0.04)
        assert seen[step].var() == pytest.approx(1 - kept, rel=0.05)


def test_a_target_with_two_modes_is_learnt_with_both():
    torch.manual_seed(0)
    diffusion = Diffusion()
    network = nn.Sequential(
        nn.Linear(2, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 1)
    )

    def predict(noisy, step):
        return network(torch.cat([noisy, step / 6], -1))

    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(400):
        optimiser.zero_grad()
        diffusion.loss(predict, 3 * torch.randn(256, 1).sign()).backward()
        optimiser.step()
    drawn = diffusion.sample(predict, (500, 1))
    assert min(((drawn - mode).abs() < 1).float().mean() for mode in (-3, 3)) > 0.3


def test_an_unknown_objective_is_refused():
    with pytest.raises(InputError, match="noise"):
        Diffusion("nois")


def test_the_bins_follow_the_formula_inside_and_outside_the_crop():
    samples = torch.rand(40, 32, 3, generator=seeded()) * 2.6 - 1.3
    offsets = samples[..., :2, None] - torch.linspace(-1, 1, 64)
    plain = torch.cos(8 * torch.pi * offsets) ** 2 * (offsets.abs() <= 1 / 16)
    wanted = (samples[..., 2:] * plain.flatten(2)).sum(1)
    assert torch.allclose(soft_bins(samples), wanted, atol=1e-4)
    assert torch.equal(soft_bins(torch.tensor([[9.0, -9.0, 1.0]])), torch.zeros(128))


def test_the_order_of_samples_does_not_matter_and_that_of_joints_does():
    embedding, samples = Embedding(16, 8, 1, 16, 0.1).eval(), torch.rand(2, 16, 32, 3)
    shuffled = samples[:, :, torch.randperm(32, generator=seeded())]
    assert torch.allclose(embedding(shuffled), embedding(samples), atol=1e-5)
    assert not torch.allclose(embedding(samples.flip(1)), embedding(samples), atol=1e-2)


@pytest.mark.parametrize("value", [0.0, -1.0, torch.nan])
def test_an_empty_heatmap_is_lost_and_still_gives_finite_poses(value):
    heatmaps = torch.rand(2, 16, 12, 12)
    heatmaps[1, 5] = value
    pools = pool_of(heatmaps)
    assert is_lost(pools[..., 0, 2]).tolist() == [False, True]
    assert DiffPose(TINY).eval()(draw_from(pools, 32)).isfinite().all()


def test_one_sample_is_the_peak_alone():
    pools = torch.rand(3, 16, 128, 3)
    assert torch.equal(draw_from(pools, 1), pools[:, :, :1])


@pytest.mark.parametrize("network", [DiffPose(TINY, copies=2), Regressor(TINY)])
def test_every_weight_learns(network):
    network.loss(torch.rand(4, 16, 32, 3), torch.randn(4, 16, 3)).backward()
    assert [name for name, p in network.named_parameters() if not p.grad.any()] == []


def test_procrustes_undoes_a_similarity_and_refuses_a_reflection():
    truth = torch.randn(20, 16, 3, generator=seeded())
    rotations = torch.linalg.qr(torch.randn(20, 3, 3, generator=seeded(1))).Q
    rotations = rotations * torch.linalg.det(rotations)[:, None, None]
    assert aligned_mpjpe(0.3 * truth @ rotations + 2, truth).max() < 1e-4
    assert aligned_mpjpe(-truth @ rotations, truth).min() > 0.5


def test_the_error_is_measured_from_the_pelvis():
    truth, moved = torch.zeros(16, 3), torch.zeros(16, 3)
    moved[6] = torch.tensor([0.0, 3.0, 4.0])
    assert mpjpe(moved, truth) == pytest.approx(5 * 15 / 16)


def test_the_pelvis_does_not_count_as_covered():
    hypotheses, truth = torch.randn(1, 50, 16, 3), torch.full((1, 16, 3), 99.0)
    hypotheses[:, :, 6] = truth[:, 6] = 0
    assert inside_ball(hypotheses, truth) == 0
