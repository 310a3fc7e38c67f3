"""Using a model or a metric needs none of the training stack."""

import json
import os
import subprocess
import sys

from tests.processes import ROOT

PROGRAM = """
import json, sys

sys.modules.update(ray=None, deepspeed=None, mlflow=None)  # Importing any of them now fails.
import longloom
from longloom.launch.cli.main import main

model, texts = sys.argv[1:]
print(json.dumps(longloom.load(model).generate("Go.", max_tokens=20)))
for command in (["generate", model, "Go.", "--max-tokens=20"], ["score", texts, "--ref", texts]):
    try:
        main([*command, "--json"])
    except SystemExit as stop:
        assert not stop.code
"""


def test_load_generate_and_score_run_without_ray(exported, tmp_path):
    (tmp_path / "texts.txt").write_text("It rained. The end.")
    command = [sys.executable, "-c", PROGRAM, exported, tmp_path / "texts.txt"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    returned, generated, scored = map(json.loads, done.stdout.splitlines())
    assert generated["texts"] == [returned]
    assert scored["metrics"]["b-1"] == 1
