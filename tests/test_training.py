from dataclasses import replace

import pytest
import torch
from torch import nn

from noisepose.data.figures import write_figures
from noisepose.data.load import load_people
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.errors import InputError
from noisepose.jobs.store import Checkpoint
from noisepose.models.hourglass import Hourglass
from noisepose.noise.draws import generator_for
from noisepose.noise.gaussian import GDiv
from noisepose.training.batches import Batches, TrainingNoise, ahead
from noisepose.training.loop import train
from noisepose.training.objectives import FindJoints, RemoveNoise
from noisepose.training.patches import Patches, write_patches
from noisepose.training.settings import Augmentation, Schedule, Targets

SCHEDULE = Schedule(max_steps=9, batch=4, validations=3, compile_from=0)
no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    write_figures(folder, train=9, test=1)
    people = load_people(folder).people
    write_patches(folder, people, 32, Augmentation().reach)
    return Batches(Patches(people, [folder]), 32, 4, Augmentation(), TrainingNoise(GDiv(), 0.5))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Dropout(0.1), Hourglass(channels=8, depth=1))


class Scripted:
    """The pose objective, with a fault at one step or given validation scores."""

    replayable = False

    def __init__(self, batches, fault=None, at=None, scores=None):
        self.real, self.calls = FindJoints(batches, Targets()), 0
        self.fault, self.at, self.scores, self.validated = fault, at, scores, []

    def prepare(self, batch):
        return batch

    def loss(self, network, batch):
        self.calls += 1
        return self.real.loss(network, batch) * (self.fault() if self.calls == self.at else 1)

    def validate(self, network, device):
        self.validated.append(weights(network))
        return self.scores.pop(0) if self.scores else self.real.validate(network, device)


def weights(network):
    return torch.cat([value.flatten().float() for value in network.state_dict().values()])


def interrupt():
    raise KeyboardInterrupt


def test_samples_ignore_batch_size_and_threads(batches):
    def images(size, threads):
        steps = ahead(replace(batches, size=size), range(24 // size), threads)
        return torch.cat([batch.images for batch in steps])

    assert images(4, 1).equal(images(3, 2))
    assert len(images(4, 1).flatten(1).unique(dim=0)) == 24
    assert not batches(0).images.equal(replace(batches, seed=1)(0).images)


def test_training_noise_has_its_share_and_range(batches):
    batch = replace(batches, size=3000)(0)
    noisy = batch.sigma > 0
    assert noisy.float().mean().item() == pytest.approx(0.5, abs=0.04)
    assert batch.sigma[noisy].mean().item() == pytest.approx(0.375, abs=0.04)
    assert 0.72 < batch.sigma.max() <= 0.75
    changed = (batch.images - batch.clean / 255).abs().amax((1, 2, 3)) > 1e-6
    assert changed.equal(noisy)


def test_a_sample_can_keep_its_sigma_and_its_black_padding(batches):
    noise = TrainingNoise(GDiv(), redraw_sigma=False, on_padding=False)
    batch = replace(batches, size=40, noise=noise)(0)
    assert len(batch.sigma.unique()) == len(batches.patches)
    padding = (batch.clean == 0).all(1, keepdim=True).expand_as(batch.images)
    assert padding.any() and (batch.images[padding] > 0).float().mean() < 0.05


@pytest.mark.parametrize(
    "schedule", [SCHEDULE, replace(SCHEDULE, optimiser="adam", decay="trapezoid")]
)
@pytest.mark.parametrize("at", [2, 4, 8])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, batches, schedule, at):
    unbroken, resumed, checkpoint = network(), network(), Checkpoint(tmp_path, every=0)
    history = train(unbroken, Scripted(batches), batches, schedule)
    with pytest.raises(KeyboardInterrupt):
        train(network(), Scripted(batches, interrupt, at), batches, schedule, checkpoint)
    rest = Scripted(batches)
    assert train(resumed, rest, batches, schedule, checkpoint) == history
    assert rest.calls == 9 - (at - 1)
    assert weights(resumed).equal(weights(unbroken))


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(tmp_path, batches):
    checkpoint, resumed, rest = Checkpoint(tmp_path, every=0), network(), Scripted(batches)
    with pytest.raises(InputError, match="not finite at step 5"):
        train(network(), Scripted(batches, lambda: torch.nan, 5), batches, SCHEDULE, checkpoint)
    train(resumed, rest, batches, SCHEDULE, checkpoint)
    assert rest.calls == 5 and weights(resumed).isfinite().all()


def test_a_very_small_ffdnet_denoises_and_heeds_its_noise_map(batches):
    torch.manual_seed(0)
    noisy, denoiser = replace(batches, noise=TrainingNoise(GDiv())), FFDNet(32, 4)
    schedule = Schedule("adam", 3e-3, "trapezoid", 999, 600, 4, validations=1, compile_from=0)
    train(denoiser, RemoveNoise(noisy), noisy, schedule)
    clean = next(batches.in_order()).clean / 255
    weak, strong = (GDiv()(clean, sigma, generator_for(0)) for sigma in (0.15, 0.7))

    def error(images):
        return (images - clean).square().mean()

    assert error(denoiser(weak, 0.15)) < 0.7 * error(denoiser(weak, 0.7))
    assert error(denoiser(strong, 0.7)) < 0.7 * error(denoiser(strong, 0.15))
    assert error(denoiser(strong, 0.7)) < 0.2 * error(strong)


@pytest.mark.parametrize(("keep", "index"), [("best", 1), ("last", 2)])
def test_which_weights_are_kept(batches, keep, index):
    trained, objective = network(), Scripted(batches, scores=[10, 30, 20])
    history = train(trained, objective, batches, replace(SCHEDULE, keep=keep))
    assert [entry["step"] for entry in history] == [3, 6, 9]
    assert weights(trained).equal(objective.validated[index])


@no_gpu
@pytest.mark.parametrize("optimiser", ["adam", "rmsprop"])
def test_replayed_steps_equal_launched_ones(batches, optimiser):
    def losses(replay):
        schedule = replace(SCHEDULE, optimiser=optimiser, decay="trapezoid", max_steps=18)
        schedule = replace(schedule, rate=3e-4, replay=replay, mixed_precision=False)
        history = train(network().cuda(), FindJoints(batches, Targets()), batches, schedule)
        return [entry["loss"] for entry in history]

    assert losses("always") == pytest.approx(losses("never"), rel=2e-3)


@no_gpu
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_a_run_resumes_on_any_device(batches, tmp_path, devices):
    def stop():
        raise KeyboardInterrupt

    schedule = replace(SCHEDULE, optimiser="adam", max_steps=18, replay="always")
    stopped, objective = Scripted(batches, stop, at=3), FindJoints(batches, Targets())
    with pytest.raises(KeyboardInterrupt):
        early = replace(schedule, validations=18)
        train(network().to(devices[0]), stopped, batches, early, Checkpoint(tmp_path, 0))
    history = train(network().to(devices[1]), objective, batches, schedule, Checkpoint(tmp_path))
    assert [entry["step"] for entry in history] == [1, 2, 6, 12, 18]
    assert history[-1]["loss"] < history[0]["loss"]


@pytest.mark.parametrize("wrong", [lambda *_: 0.5, lambda *_: torch.ones(())])
def test_a_loss_without_a_gradient_is_refused(batches, wrong):
    with pytest.raises(InputError, match="one number"):
        train(network(), FindJoints(batches, Targets(), own_loss=wrong), batches, SCHEDULE)


@pytest.mark.parametrize(
    ("device", "compile_from"),
    [("cpu", 0), pytest.param("cuda", 0, marks=no_gpu), pytest.param("cuda", 1, marks=no_gpu)],
)
def test_a_network_learns(batches, device, compile_from):
    torch.manual_seed(0)
    schedule = Schedule(
        "adam", 1e-2, max_steps=60, batch=4, validations=3, compile_from=compile_from
    )
    objective = FindJoints(batches, Targets())
    history = train(Hourglass(16, 16, 1, 2).to(device), objective, batches, schedule)
    assert history[-1]["loss"] < 0.8 * history[0]["loss"]
    assert history[-1]["score"] > history[0]["score"]


def test_cudnn_is_tuned_within_a_step_and_not_after_it(batches):
    within = []

    def look():
        within.append(torch.backends.cudnn.benchmark)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(network(), Scripted(batches, look, at=2), batches, SCHEDULE)
    assert within == [True] and not torch.backends.cudnn.benchmark
