import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = ("benchmarks", "configs", "data_shards", "eval", "launch", "trainer")


def test_the_wheel_holds_every_file_under_one_package(tmp_path):
    source = tmp_path / "source"
    for folder in (*FOLDERS, "longloom"):
        shutil.copytree(
            ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    wanted = {
        f"longloom/{p.relative_to(source)}" for f in FOLDERS for p in (source / f).rglob("*") if p.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    names = set(zipfile.ZipFile(next((source / "dist").glob("*.whl"))).namelist())
    assert "longloom/configs/demo/sample/stories.csv" in wanted and wanted <= names
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"longloom"}
