"""Both explorers, in the JupyterLab that `make lab` starts."""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from jupyter_server.serverapp import list_running_servers
from PIL import Image
from playwright.sync_api import expect
from processes import PATIENCE, descendants, kill, wait_for

ROOT = Path(__file__).parents[2]
expect.set_options(timeout=1000 * PATIENCE)
NO_NETWORK = [
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A server on loopback, with a token and with none of the user's settings."""
    folder, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    shutil.copytree(ROOT / "tests/stored/run", folder / "runs/demo")
    private = {f"JUPYTER_{kind}_DIR": str(folder / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = " ".join(["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", *NO_NETWORK])
    command = ["make", "--old-file=.venv/.dev", "lab", f"LAB_FOLDER={folder}", f"ARGS={options}"]
    environment = os.environ | private | {"JUPYTER_TOKEN": token}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL) as make:
        try:
            runtime = folder / "RUNTIME"
            wait_for(lambda: make.poll() or [*runtime.glob("jpserver-file-to-run-*")], "Jupyter")
            [server] = list_running_servers(runtime)
            yield f"{server['url']}lab/tree/runs/explore.ipynb?token={token}"
        finally:
            kill([*descendants(make.pid), make])


@pytest.fixture(scope="module")
def lab(page, address):
    """The notebook, run as it tells its reader to."""
    page.set_viewport_size({"width": 1440, "height": 1900})  # Lab draws only the cells in view
    page.goto(address)
    page.get_by_text("| Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()
    expect(page.locator("img.widget-image")).to_have_count(2)
    page.get_by_text("| Idle").wait_for()
    return page


def drawn(picture):
    """The pixels that the browser has decoded."""
    return picture.evaluate("""image => {
        const canvas = document.createElement("canvas");
        [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
        canvas.getContext("2d").drawImage(image, 0, 0);
        return image.complete && image.naturalWidth ? canvas.toDataURL() : null;
    }""")


def after(picture, action):
    """Do something, and return the new picture that it must bring."""
    before = wait_for(lambda: drawn(picture), "a picture")
    action()
    return wait_for(lambda: (now := drawn(picture)) != before and now, "a new picture")


def upload(lab, file):
    with lab.expect_file_chooser() as chooser:
        lab.locator("button.widget-upload").click()
    chooser.value.set_files(file)


def test_the_picture_follows_the_slider_and_the_buttons(lab):
    picture, slider = lab.locator("img.widget-image").first, lab.locator(".widget-slider").last
    handle, first = slider.get_by_role("slider"), wait_for(lambda: drawn(picture), "a picture")

    after(picture, lambda: handle.press("ArrowRight"))
    expect(slider).to_contain_text("0.25")
    assert after(picture, lambda: handle.press("ArrowLeft")) == first
    for name in ("G-id", "Blur", "BM3D"):
        after(picture, lab.get_by_role("button", name=name).click)


def test_a_bad_upload_is_explained_and_a_large_one_arrives(lab, tmp_path):
    picture, bad = lab.locator("img.widget-image").first, tmp_path / "<i>$a$.jpg"
    bad.write_text("not a photo")
    upload(lab, bad)
    message = lab.get_by_text("Cannot read <i>$a$.jpg: it is not")
    expect(message).to_be_visible()

    pixels = np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), np.uint8)
    Image.fromarray(pixels).save(large := tmp_path / "large.bmp")
    assert large.stat().st_size > 10 * 2**20  # the server's usual limit
    after(picture, lambda: upload(lab, large))
    expect(lab.locator(".widget-dropdown option:checked").first).to_contain_text("large.bmp")
    expect(message).to_be_hidden()


def test_the_curves_follow_the_ticks(lab):
    picture = lab.locator("img.widget-image").last
    after(picture, lab.get_by_role("checkbox", name="3: FFDNet").click)
    after(picture, lab.get_by_role("checkbox", name="Show the published curves").click)
