"""A real `mlflow server` on loopback, and its comparison page as a real browser draws it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

_SECONDS = 180
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
_BROWSER_FLAGS = (
    "--headless",
    "--window-size=1400,900",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def _get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as reply:
        return reply.read()


class MlflowServer:
    """Its store, artifacts and log are in `folder`. `stop` is a crash, and `start` brings it back."""

    def __init__(self, folder):
        self._folder, self._process = Path(folder).resolve(), None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        assert self._process is None, "The server is running already."
        self._folder.mkdir(parents=True, exist_ok=True)
        command = [
            *(sys.executable, "-m", "mlflow", "server"),
            *("--host", "127.0.0.1", "--port", str(self._port), "--workers", "1"),
            *("--backend-store-uri", f"sqlite:///{self._folder / 'mlflow.db'}"),
            *("--serve-artifacts", "--artifacts-destination", str(self._folder / "artifacts")),
        ]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
        with (self._folder / "server.log").open("ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env=inherited | _SETTINGS, stdout=log, stderr=log
            )
        try:
            self._wait_until_healthy()
        except BaseException:
            self.stop()
            raise

    def _wait_until_healthy(self):
        deadline = time.monotonic() + _SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                return _get(f"{self.url}/health")
            time.sleep(0.2)
        raise RuntimeError(f"MLflow did not start:\n{(self._folder / 'server.log').read_text()[-3000:]}")

    def stop(self):
        process, self._process = self._process, None
        if process is None or process.poll() is not None:
            return
        children = psutil.Process(process.pid).children(recursive=True)
        for member in (process, *children):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
        psutil.wait_procs(children, timeout=3)


@contextmanager
def open_browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    chromedriver = shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("needs chromium and chromedriver on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses root.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        pytest.MonkeyPatch.context() as env,
    ):
        # Given both paths, Selenium Manager does not run. Should that change, it must stay silent.
        env.setenv("SE_OFFLINE", "true")
        env.setenv("SE_AVOID_STATS", "true")
        env.setenv("no_proxy", "127.0.0.1,localhost")
        for flag in (*_BROWSER_FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if is_root else [])):
            options.add_argument(flag)
        with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as browser:
            yield browser


# Plotly drops a line's vertices where it runs straight, so the points are counted in its computed traces.
_DRAWN = """
const chart = [...document.querySelectorAll('.js-plotly-plot')].find(
    chart => chart.querySelectorAll('.scatterlayer .js-line[d]').length >= arguments[0]);
if (!chart) return null;
chart.scrollIntoView({block: 'center'});
return [...chart.querySelectorAll('.scatterlayer .trace')]
    .filter(curve => curve.querySelector('.js-line[d]'))
    .map(curve => [curve.__data__[0].trace.name, curve.__data__.filter(p => Number.isFinite(p.y)).length]);
"""


def compared_curves(url, run_ids, metric, screenshot):
    """Compare the runs and click the metric, as a user would. Gives {run name: points in its curve}."""
    with open_browser() as browser:
        from selenium.webdriver.common.by import By
        from selenium.webdriver.support.ui import WebDriverWait

        runs = [json.loads(_get(f"{url}/api/2.0/mlflow/runs/get?run_id={run}"))["run"] for run in run_ids]
        experiments = sorted({run["info"]["experiment_id"] for run in runs})
        query = f"runs={quote(json.dumps(list(run_ids)))}&experiments={quote(json.dumps(experiments))}"
        wait = WebDriverWait(browser, _SECONDS)
        try:
            browser.get(f"{url}/#/compare-runs?{query}")
            link = f"//a[contains(@href, '/metric') and normalize-space()='{metric}']"
            browser.execute_script(
                "arguments[0].click()", wait.until(lambda b: b.find_element(By.XPATH, link))
            )
            return dict(wait.until(lambda b: b.execute_script(_DRAWN, len(runs))))
        finally:
            browser.save_screenshot(str(screenshot))
