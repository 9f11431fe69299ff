"""Measure the explorer's latency from a key press to the repaint, in JupyterLab under Chromium.

It requires `pip install playwright`, and `chromium` on the PATH.
"""

import argparse
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

from advt_lib.cli import notebooks
from advt_lib.core import paths

# Sets `window.latency` to a promise of the milliseconds from the next key press until the
# explorer's view has changed and been painted.
LATENCY_SCRIPT = """() => {
    window.latency = new Promise(resolve => addEventListener("keydown", () => {
        const start = performance.now();
        const observer = new MutationObserver(() => {
            observer.disconnect();
            requestAnimationFrame(() => resolve(performance.now() - start));
        });
        observer.observe(document.querySelector(".widget-html-content"), {childList: true});
    }, {once: true, capture: true}));
}"""


def find_free_port():
    """Return a TCP port on loopback that is not in use."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until_listening(server, port):
    """Block until the process `server` accepts connections on the loopback `port`, or exits."""
    while server.poll() is None:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)


@contextmanager
def start_jupyterlab(directory):
    """Run a token-protected JupyterLab on loopback.

    Args:
        directory: The server's working directory, which contains `explorer.ipynb`.

    Yields:
        The URL that opens the notebook.
    """
    port, token = find_free_port(), secrets.token_hex()
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={port}",
        "--log-level=ERROR",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(directory / ".config"),
        "ADVT_RUNS": str(paths.get_runs_directory()),
        "ADVT_DATA": str(paths.get_data_directory()),
    }
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=directory, env=environment) as server:
        try:
            wait_until_listening(server, port)
            yield f"http://127.0.0.1:{port}/lab/tree/explorer.ipynb?token={token}"
        finally:
            server.terminate()


def measure_latencies(page):
    """Move the first rank slider on the Playwright `page`, and return each latency in ms."""
    slider = page.locator(".widget-slider", has_text="rank 1").locator(".noUi-handle")
    latencies = []
    for key in (["ArrowRight"] * 5 + ["ArrowLeft"] * 5) * 2:
        page.wait_for_timeout(400)
        page.evaluate(LATENCY_SCRIPT)
        slider.press(key)
        latencies.append(page.evaluate("window.latency"))
    return latencies


def main():
    """Run the explorer notebook, print its latency and save two screenshots."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="mnist-5k")
    parser.add_argument("--model")
    parser.add_argument(
        "--screenshots", type=Path, default=paths.get_runs_directory() / "benchmarks"
    )
    args = parser.parse_args()
    notebook = nbformat.read(notebooks.get_notebook_path("explorer"), 4)
    (parameter_cell,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])
    )
    settings = {"model": args.model, "ray": "off"}
    parameter_cell.source += f"\ndataset, settings = {args.dataset!r}, {settings!r}"
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        nbformat.write(notebook, Path(directory, "explorer.ipynb"))
        with start_jupyterlab(Path(directory)) as url:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1600, "height": 1300})
            page.goto(url)
            page.get_by_text("| Idle").wait_for(timeout=120_000)
            page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
            page.get_by_text("True class").wait_for(timeout=1_200_000)
            latencies = measure_latencies(page)
            print(
                f"{len(latencies)} key presses: median {statistics.median(latencies):.0f} ms, "
                f"maximum {max(latencies):.0f} ms"
            )
            page.screenshot(path=args.screenshots / "explorer_unaware.png")
            attacker_menu = page.locator(".widget-dropdown", has_text="attacker").locator("select")
            attacker_menu.select_option("white-box")
            page.get_by_text("by the white-box attacker").wait_for(timeout=120_000)
            page.screenshot(path=args.screenshots / "explorer_white_box.png")


if __name__ == "__main__":
    main()
