"""`make test-gpu` on a node with no network."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STAND_IN = """
import json, sys
import carried

if "fine-tune" in sys.argv:
    sys.exit("no kernel image")
print(json.dumps({"from": carried.WORD, "arguments": sys.argv[1:]}))
"""


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_it_installs_from_wheels_alone_goes_on_after_a_failure_and_writes_one_file(tmp_path):
    """In a checkout whose command and GPU tests are stand-ins, which need a package from the wheels."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    for folder in ("tests/trainer", "longloom", "wheels"):
        (tmp_path / folder).mkdir(parents=True)
    for script in (ROOT / "tests").glob("gpu_suite.py"):
        shutil.copy(script, tmp_path / "tests")
    (tmp_path / "longloom" / "__init__.py").touch()
    (tmp_path / "longloom" / "__main__.py").write_text(STAND_IN)
    (tmp_path / "tests" / "trainer" / "test_gpu.py").write_text(
        "import pytest\npytestmark = pytest.mark.gpu\n"
        "def test_bad(): assert 0\ndef test_good(): import carried\n"
    )
    with zipfile.ZipFile(tmp_path / "wheels" / "carried-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried.py", "WORD = 'the wheel'")
        wheel.writestr("carried-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: carried\nVersion: 1\n")
        wheel.writestr("carried-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("carried-1.dist-info/RECORD", "")

    done = subprocess.run(["make", "test-gpu", f"PYTHON={sys.executable}"], cwd=tmp_path, capture_output=True)
    cases = json.loads((tmp_path / "gpu-results.json").read_text())["cases"]
    assert done.returncode and not (tmp_path / ".venv").exists()
    assert [name for name, case in cases.items() if not case["passed"]] == [
        "tests",
        "fine-tune",
        "fine-tune-compiled",
    ]
    assert "no kernel image" in cases["fine-tune"]["error"]
    assert cases["tests"]["tests"] == {"test_bad": "failure: assert 0", "test_good": "passed"}
    assert cases["stack"]["figures"]["from"] == "the wheel"
    assert "--device=cuda" in cases["stack"]["figures"]["arguments"]
