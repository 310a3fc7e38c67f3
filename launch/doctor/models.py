"""Whether the default models are in the hub's cache."""

from collections.abc import Iterator

from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.launch.doctor.findings import Finding, ok, warning
from longloom.trainer.recipe import Recipe


def models() -> Iterator[Finding]:
    from huggingface_hub import try_to_load_from_cache

    for role, name, files in (
        ("backbone", Recipe.backbone, ("config.json", "tokenizer.json", "model.safetensors")),
        ("teacher", DEFAULT_TEACHER, ("modules.json", "model.safetensors")),
    ):
        if all(isinstance(try_to_load_from_cache(name, file), str) for file in files):
            yield ok(role, f"{name} is cached")
        else:
            yield warning(
                role,
                f"{name} is not cached",
                "Its first use fetches it. With no network, copy another machine's HF_HOME, "
                f"or give a folder as the {role}.",
            )
