"""Chromium, and a JupyterLab to point it at. Only the slow tests need either."""

import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

from tools.lessons import ROOT
from tools.site.assets import chromium

UNRENDERED = "() => [...document.querySelectorAll('.math:not(:has(.katex))')].map(e => e.innerText)"


@contextlib.contextmanager
def launched():
    if not all(map(importlib.util.find_spec, ("playwright", "jupyterlab", "sphinx"))):
        pytest.fail("The browser tests need `pip install -e '.[site,browser]'`.", pytrace=False)
    from playwright.sync_api import sync_playwright

    # No name resolves, so a request for another host is seen by the test and goes nowhere.
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=flags)


@contextlib.contextmanager
def watched_page(browser, **options):
    """A page, with a list of its errors and one of its requests to other hosts."""
    errors, foreign = [], []

    def on_request(request):
        address = urlsplit(request.url)
        if address.scheme not in ("file", "data", "blob") and address.hostname != "127.0.0.1":
            foreign.append(request.url)

    with browser.new_context(**{"viewport": {"width": 1280, "height": 720}} | options) as context:
        context.set_default_timeout(120_000)
        context.on("request", on_request)
        context.on("weberror", lambda error: errors.append(str(error.error)))
        context.on("console", lambda said: said.type == "error" and errors.append(said.text))
        yield context.new_page(), errors, foreign


@contextlib.contextmanager
def jupyterlab(folder, lessons):
    """Serve copies of `lessons` from `folder`, which also holds all settings and the progress."""
    (folder / "notebooks").mkdir()
    for lesson in lessons:
        shutil.copy(lesson, folder / "notebooks")
    places = {
        "TUTORIAL_OPS_PROGRESS": "progress.json",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
    }
    environment = {name: str(folder / place) for name, place in places.items()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={folder / 'notebooks'}"),
        "--LabApp.expose_app_in_browser=True",
        # These three would ask other hosts.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            command, env=os.environ | environment | {"PYTHONPATH": str(ROOT)}, stderr=log
        )
    try:
        yield _address(server, folder)
    finally:
        server.terminate()  # it stops its kernels
        try:
            server.wait(60)
        except subprocess.TimeoutExpired:
            server.kill()


def _address(server, folder):
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError, ValueError):
            info = json.loads((folder / "runtime" / f"jpserver-{server.pid}.json").read_text())
            return f"http://127.0.0.1:{info['port']}/lab/tree/{{}}?token={info['token']}"
        time.sleep(0.2)
    pytest.fail(f"JupyterLab did not start:\n{(folder / 'server.log').read_text()}")
