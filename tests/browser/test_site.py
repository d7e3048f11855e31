"""The site that `make docs` built: whole, and independent of the network."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

SITE = Path(__file__).resolve().parents[2] / "_docs"
IN_STYLES = re.compile(r"""(?:url\(|@import\s*(?=["']))\s*["']?([^"')]*)""")


def read_pages(site):
    files = sorted(site.rglob("*.html"))
    return {file: BeautifulSoup(file.read_bytes(), "html.parser") for file in files}


def references(site, pages):
    """Each file, an address in it, and whether the browser loads that without a click."""
    for file, page in pages.items():
        for tag in page.select("[href], [src]"):
            yield file, tag.get("src") or tag["href"], tag.name != "a"
        for tag in page.select("style, [style]"):
            yield from ((file, url, True) for url in IN_STYLES.findall(tag.get("style", tag.text)))
    for file in site.rglob("*.css"):
        yield from ((file, url, True) for url in IN_STYLES.findall(file.read_text("utf-8")))


def faults(site, pages):
    anchors = {file: {tag["id"] for tag in page.select("[id]")} for file, page in pages.items()}
    for file, address, loaded in references(site, pages):
        url, place = urlsplit(address), file.relative_to(site)
        if url.netloc and loaded:
            yield f"{place} loads {address}"
        if url.netloc or url.scheme:
            continue
        target = (file.parent / unquote(url.path)).resolve() if url.path else file
        target = target / "index.html" if target.is_dir() else target
        if not (target.is_file() and target.is_relative_to(site)):
            yield f"{place} links to the missing {address}"
        elif url.fragment and target in anchors and unquote(url.fragment) not in anchors[target]:
            yield f"{place} links to the missing anchor {address}"


@pytest.fixture(scope="module")
def pages():
    assert (SITE / "index.html").is_file(), "Build the site first: make docs"
    return read_pages(SITE)


@pytest.fixture(scope="module")
def address():
    handler = partial(SimpleHTTPRequestHandler, directory=SITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_every_kind_of_fault_is_found(tmp_path):
    (tmp_path / "a.css").write_text('@import "//a.invalid/b"; p { background: url(gone.png) }')
    (tmp_path / "index.html").write_text(
        '<a id="here" href="./#here"></a> <a href="https://a.invalid"></a> <a href="#gone"></a>'
        '<a href="gone.html"></a> <script src="https://a.invalid/c.js"></script>'
    )
    assert list(faults(tmp_path, read_pages(tmp_path))) == [
        "index.html links to the missing anchor #gone",
        "index.html links to the missing gone.html",
        "index.html loads https://a.invalid/c.js",
        "a.css loads //a.invalid/b",
        "a.css links to the missing gone.png",
    ]


def test_no_link_is_dead_and_nothing_comes_from_the_network(pages):
    found = sorted(set(faults(SITE, pages)))
    assert not found, "\n".join(found)


def test_the_sidebar_lists_every_page(pages):
    links = pages[SITE / "index.html"].select("#quarto-sidebar a[href]")
    unlisted = pages.keys() - {(SITE / link["href"]).resolve() for link in links}
    assert not unlisted, f"Add to _quarto.yml: {sorted(map(str, unlisted))}"


def test_scripts_run_without_the_network(pages, address, page):
    # Pages with the same scripts behave alike, so one of each kind is opened.
    kinds = {
        frozenset(tag.get("src", tag.text).replace("../", "") for tag in soup("script")): file
        for file, soup in pages.items()
    }
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("requestfailed", lambda request: errors.append(request.url))
    for file in kinds.values():
        page.goto(f"{address}/{file.relative_to(SITE)}", wait_until="networkidle")
    assert errors == []


def test_search_finds_a_page_and_opens_it(address, page):
    page.goto(f"{address}/jobs/keys.html")  # far down the sidebar
    page.locator("#quarto-search .aa-DetachedSearchButton").click()
    page.locator("input.aa-Input").fill("Slurm")
    page.locator("a.search-result-link[href*='tutorials/cluster.html']").first.click()
    page.wait_for_url("**/tutorials/cluster.html*")
    assert "cluster" in page.locator("h1.title").inner_text()


def test_no_page_is_wider_than_a_phone(pages, address, page):
    page.set_viewport_size({"width": 390, "height": 800})

    def width(file):
        page.goto(f"{address}/{file.relative_to(SITE)}")
        return page.evaluate("document.documentElement.scrollWidth")

    assert [str(file.relative_to(SITE)) for file in pages if width(file) > 390] == []
