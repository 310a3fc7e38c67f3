import zipfile

from tests.processes import FOLDERS, build_wheel, copy_checkout


def test_the_wheel_holds_every_file_under_one_package(tmp_path):
    source = copy_checkout(tmp_path / "source")
    wanted = {
        f"longloom/{p.relative_to(source)}" for f in FOLDERS for p in (source / f).rglob("*") if p.is_file()
    }
    wanted = {name for name in wanted if "/benchmarks/scripts/" not in name}  # They are run from a checkout.
    names = set(zipfile.ZipFile(build_wheel(source)).namelist())
    assert "longloom/configs/demo/sample/stories.csv" in wanted and wanted <= names
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"longloom"}
