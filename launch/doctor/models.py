"""Whether the default models are in the hub's cache."""

from collections.abc import Iterator

from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.launch.doctor.findings import Finding, ok, warning
from longloom.storage.hub import BACKBONE_FILES, TEACHER_FILES, cached_folder
from longloom.trainer.recipe import Recipe


def models() -> Iterator[Finding]:
    for role, name, files in (
        ("backbone", Recipe.backbone, BACKBONE_FILES),
        ("teacher", DEFAULT_TEACHER, TEACHER_FILES),
    ):
        if cached_folder(name, files):
            yield ok(role, f"{name} is cached")
        else:
            yield warning(
                role,
                f"{name} is not cached",
                "Its first use fetches it. With no network, copy another machine's HF_HOME, "
                f"or give a folder as the {role}.",
            )
