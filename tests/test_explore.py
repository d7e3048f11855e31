from datetime import datetime
from pathlib import Path

from traitlets import Bunch

from noisepose.explore import explore_photo, explore_study


def test_the_picture_follows_every_control():
    upload, sigma, noise, denoiser, message, picture = explore_photo().children
    seen = [picture.value]
    for control, name, value in [
        (sigma, "value", 0.4),
        (noise, "index", 1),
        (denoiser, "index", 1),
    ]:
        setattr(control, name, value)
        seen.append(picture.value)
    assert len(set(seen)) == 4

    file = Bunch(name="<b>.jpg", type="", size=1, content=b"?", last_modified=datetime.now())
    upload.value = (file,)
    assert "&lt;b&gt;.jpg" in message.value and picture.value == seen[-1]


def test_rows_of_a_study_are_compared():
    names, published, _, picture = explore_study(Path(__file__).parent / "stored/run").children
    seen = [picture.value]
    names.value = ("1", "3")
    seen.append(picture.value)
    published.value = True
    assert len({*seen, picture.value}) == 3
