"""The notebooks' controls in real JupyterLab: make test-browser

With SEQREC_PROFILE=paper it uses the real data. The screenshot goes to out/explorer.png.
"""

import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from seqrec_lib.runtime.paths import NOTEBOOKS, PROJECT

pytestmark = pytest.mark.browser
MINUTE_MS = 60_000
CACHE_AND_DATA_DIRECTORIES = os.environ.get("SEQREC_CACHE"), os.environ.get("SEQREC_DATA")


@contextmanager
def open_notebook(name, directory):
    """Yield a JupyterLab page in which all cells of the notebook are queued to run."""
    from playwright.sync_api import sync_playwright

    profile = os.environ.get("SEQREC_PROFILE", "quick")
    text = (NOTEBOOKS / name).read_text().replace(r"profile = \"quick\"", rf"profile = \"{profile}\"")
    (directory / name).write_text(text.replace("out = None", "out = 'out'"))
    variables = {f"JUPYTER{kind}_DIR": str(directory / kind) for kind in ("_RUNTIME", "_CONFIG")}
    variables |= {
        name: value
        for name, value in zip(("SEQREC_CACHE", "SEQREC_DATA"), CACHE_AND_DATA_DIRECTORIES, strict=True)
        if value
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--IdentityProvider.token={secrets.token_hex()}",
    ]
    options += ["--expose-app-in-browser", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    lab = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=directory,
        env=os.environ | variables,
        stderr=subprocess.DEVNULL,
    )
    try:
        while not (server_files := list(directory.glob("_RUNTIME/jpserver-*.json"))):
            assert lab.poll() is None
            time.sleep(0.5)
        time.sleep(1)
        server = json.loads(server_files[0].read_text())
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page(
                viewport={"width": 1400, "height": 1000}
            )
            page.set_default_timeout(MINUTE_MS)
            page.goto(f"{server['url']}lab/tree/{name}?token={server['token']}")
            page.get_by_text("| Idle").wait_for()
            page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")
            yield page
    finally:
        lab.terminate()
        lab.wait()


def test_explorer_responds_to_search_and_slider(tmp_path):
    with open_notebook("08_explorer.ipynb", tmp_path) as page:
        search = page.get_by_placeholder("Search titles")
        search.wait_for(timeout=20 * MINUTE_MS)
        explorer = page.locator(".widget-vbox", has=page.locator(".seqrec-lists")).first
        lfm, fused = (
            explorer.locator(".seqrec-lists ol").nth(n).locator("li > span:first-child") for n in (1, 3)
        )
        explorer.get_by_role("button", name="Clear").click()
        explorer.get_by_text("Add an item").or_(page.get_by_text("Add an item")).first.wait_for()
        lists = []
        for query, title in {"toy story": "Toy Story (1995)", "matrix": "Matrix, The (1999)"}.items():
            search.fill(query)
            page.locator(".widget-select option:checked", has_text=title).wait_for()
            page.get_by_role("button", name="Add", exact=True).click()
            explorer.locator("p", has_text=title).wait_for()
            lists.append(fused.all_inner_texts())
        assert lists[0] != lists[1] != lfm.all_inner_texts()
        page.wait_for_timeout(1000)
        assert explorer.get_by_role("checkbox").is_checked()
        (PROJECT / "out").mkdir(exist_ok=True)
        explorer.screenshot(path=PROJECT / "out" / "explorer.png")

        track = explorer.locator(".noUi-base")
        box, heading, seconds = track.bounding_box(), explorer.locator(".seqrec-lists b").last, []
        for share in (0.2, 0.8, 0.4, 0.6, 0.3, 0.001):
            before, start_time = heading.inner_text(), time.perf_counter()
            page.mouse.click(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
            page.wait_for_function(
                "([list, old]) => !list.innerText.includes(old)", arg=[explorer.element_handle(), before]
            )
            seconds.append(time.perf_counter() - start_time)
            page.wait_for_timeout(500)  # the handle ignores clicks during its animation
        assert heading.inner_text().endswith("0.00") and fused.all_inner_texts() == lfm.all_inner_texts()
        print(f"From a click on the slider to the new list: {1000 * statistics.median(seconds):.0f} ms")


def test_show_control_updates_view_in_browser(tmp_path):
    with open_notebook("07_results.ipynb", tmp_path) as page:
        page.get_by_text("| Busy").wait_for()
        page.get_by_text("| Idle").wait_for(timeout=5 * MINUTE_MS)
        page.evaluate("""() => {
            const notebook = window.jupyterapp.shell.currentWidget.content;
            const hasSlider = cell => cell.model.sharedModel.source.includes('Slider');
            notebook.scrollToItem(notebook.widgets.findIndex(hasSlider));
        }""")
        control = page.locator(".widget-vbox")
        control.get_by_text("epoch 1").wait_for()
        before = control.locator("tbody").inner_text()
        control.locator(".noUi-handle").press("ArrowRight")
        control.get_by_text("epoch 2").wait_for()
        assert control.locator("tbody").inner_text() != before
