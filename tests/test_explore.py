import subprocess
import sys
from datetime import datetime
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from matplotlib.patches import Circle
from PIL import ExifTags, Image
from skimage.data import brick, camera
from traitlets import Bunch

from noisepose.errors import InputError
from noisepose.evaluation.estimator import Estimator
from noisepose.explore.photo import PhotoExplorer
from noisepose.explore.picture import Photo
from noisepose.explore.study import StudyExplorer
from noisepose.uncertainty.calibration import Calibration

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def estimator():
    return Estimator.shipped()


@pytest.fixture
def explorer(estimator):
    return PhotoExplorer(estimator=estimator, calibration=Calibration.shipped(estimator))


def png(pixels, orientation=1):
    exif, file = Image.Exif(), BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(file, "PNG", exif=exif)
    return file.getvalue()


def upload(explorer, name, content):
    facts = {"type": "", "size": len(content), "last_modified": datetime.now()}
    explorer.upload.value = (Bunch(name=name, content=memoryview(content), **facts),)
    return explorer.picture.value


def test_the_picture_follows_every_control(explorer):
    seen = [explorer.picture.value]
    for control, name, value in [
        (explorer.sigma, "value", 0.4),
        (explorer.noise, "label", "G-id"),
        (explorer.denoiser, "label", "Blur"),
        (explorer.denoiser, "label", "BM3D"),
        (explorer.across, "value", (20, 80)),
        (explorer.down, "value", (0, 100)),
    ]:
        setattr(control, name, value)
        seen.append(explorer.picture.value)
    assert len(set(seen)) == 7 and not explorer.message.value


def regions(explorer):
    """The number of discs, and the reason for "don't know"."""
    chart = explorer.chart()
    return len(chart.axes[-1].findobj(Circle)), "".join(text.get_text() for text in chart.texts)


def test_regions_are_drawn_only_where_they_were_calibrated(estimator, shared):
    photo = shared / "lsp/images/im1101.jpg"
    explorer = PhotoExplorer(photo)
    explorer.across.value = explorer.down.value = 10, 90  # LSP's photos leave little room
    assert regions(explorer) == (len(estimator.skeleton.joints), "")
    explorer.denoiser.label = "Blur"
    assert regions(explorer) == (0, "Don't know: the regions were calibrated without a denoiser.")
    other = Path(__file__).parent / "stored/estimator.safetensors"
    assert "no calibration" in regions(PhotoExplorer(photo, other))[1]


def test_a_person_too_small_for_the_calibration_is_not_known(explorer):
    upload(explorer, "small.png", png(Photo.portrait().pixels[::20, ::20]))
    discs, why = regions(explorer)
    assert discs == 0 and why.startswith("Don't know: the person is smaller")


def test_a_phone_photo_is_turned_upright_and_earlier_photos_stay(explorer):
    pixels, first = Photo.portrait().pixels[:400], explorer.picture.value
    upright = upload(explorer, "image.png", png(pixels))
    assert upright != first
    assert upload(explorer, "image.png", png(np.rot90(pixels))) != upright
    assert upload(explorer, "image.png", png(np.rot90(pixels), orientation=6)) == upright
    assert len(explorer.choice.options) == 5
    explorer.choice.value = "Grace Hopper"
    assert explorer.picture.value == first


@pytest.mark.parametrize("content", [b"", b"?", png(Photo.portrait().pixels)[:999]], ids=len)
def test_a_bad_upload_is_named_and_changes_nothing(explorer, content):
    before = explorer.picture.value
    assert upload(explorer, "../<b>.jpg", content) == before
    assert ">Cannot read ../&lt;b&gt;.jpg: " in explorer.message.value
    explorer.sigma.value = 0.4
    assert explorer.picture.value != before and not explorer.message.value


def test_odd_photos_and_boxes_are_drawn_or_explained(explorer):
    for box in [(50, 50), (120, 200)]:
        explorer.down.value = box
        assert "box holds too little" in explorer.message.value
    explorer.denoiser.label = "BM3D"
    for shape in [(1, 1, 3), (3, 4000, 3), (300, 3, 3)]:
        upload(explorer, "thin.png", png(np.full(shape, 99, np.uint8)))
        assert "box holds too little" in explorer.message.value
    for pixels in [np.full((40, 30), 40_000, np.uint16), np.zeros((12, 12, 4), np.uint8)]:
        before = explorer.picture.value
        assert upload(explorer, "odd.png", png(pixels)) != before and not explorer.message.value


@pytest.mark.parametrize("size", [100, 1000])
def test_the_box_stays_on_the_person_in_the_close_up(size):
    pixels = np.zeros((size, 2 * size, 3), np.uint8)
    pixels[size // 5 : size // 2, size : size + size // 5] = 255
    part, box = Photo(pixels, (50, 20, 60, 50)).close_up()
    y, x = np.nonzero(part[..., 0] > 127)
    assert max(part.shape) <= 256
    np.testing.assert_allclose(
        box, [x.min() - 0.5, y.min() - 0.5, x.max() + 0.5, y.max() + 0.5], atol=0.5
    )


def test_a_folder_is_listed_and_a_damaged_photo_shows_no_other(estimator, tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        PhotoExplorer(tmp_path, estimator)
    (tmp_path / "a.png").write_bytes(png(Photo.portrait().pixels))
    (tmp_path / "b.png").write_bytes(b"?")
    explorer = PhotoExplorer(tmp_path, estimator)
    assert explorer.picture.value and explorer.picture.layout.visibility == "visible"
    explorer.choice.value = "b.png"
    explorer.sigma.value = 0.4
    assert "b.png: it is not" in explorer.message.value
    assert explorer.picture.layout.visibility == "hidden"


def test_a_fault_in_your_own_denoiser_is_shown(estimator):
    explorer = PhotoExplorer(estimator=estimator, denoisers={"Mine": lambda images, sigma: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        explorer.denoiser.label = "Mine"
    assert "ZeroDivisionError" in explorer.message.value


def test_rows_of_a_study_are_compared():
    explorer = StudyExplorer(STORED / "run")
    seen = [explorer.picture.value]
    for control in (explorer.rows["3"], explorer.published):
        control.value = not control.value
        seen.append(explorer.picture.value)
    assert len(set(seen)) == 3
    explorer.rows["1"].value = False
    assert "Choose from 1 to" in explorer.message.value


def test_without_the_extra_the_install_command_is_named():
    code = "import sys; sys.modules['ipywidgets'] = None; import noisepose.explore.study"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install ipywidgets jupyterlab" in failed.stderr.splitlines()[-1]


def test_the_people_in_an_upload_are_found_and_can_be_chosen(explorer):
    upload(explorer, "two.png", png(np.hstack([camera(), camera()[:, ::-1]])))
    assert [label for label, _ in explorer.person.options] == ["1 of 2", "2 of 2"]
    assert explorer.across.value[1] < 50 and explorer.down.value[1] > 100  # room for his legs
    first, explorer.person.index = explorer.picture.value, 1
    assert explorer.across.value[0] > 50 and explorer.picture.value != first
    upload(explorer, "wall.png", png(brick()))
    assert explorer.person.label == "Nobody was found"


def test_the_drawn_figure_shows_regions(explorer, estimator):
    explorer.choice.value = "A drawn figure"
    assert regions(explorer) == (len(estimator.skeleton.joints), "")
