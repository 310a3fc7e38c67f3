"""The `demo` command: the whole chain, on the bundled sample."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from longloom import configs
from longloom.launch.output import JsonFlag, print_json, print_table, results

log = logging.getLogger(__name__)

_SAMPLE = Path(configs.__file__).parent / "demo" / "sample"
_PROMPTS = (
    "Maya wanted to bake a cake for her brother.",
    "Tom found a small dog outside his house.",
    "I missed the last bus on a cold night.",
)


def demo(
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Recipe keys for both stages.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For its corpora and runs.")] = Path("runs/demo"),
    as_json: JsonFlag = False,
) -> None:
    """Prepare, post-train, fine-tune, evaluate and sample, from BART-base on a model-written sample."""
    from longloom.data_shards.prepare import prepare_books, prepare_stories
    from longloom.launch.training import train
    from longloom.trainer.recipe_files import load_recipe

    books, stories, post, fine = (out / name for name in ("books", "stories", "post-train", "fine-tune"))
    post_training = load_recipe("demo/post-train", [*(overrides or []), f"data={books}", f"out={post}"])
    fine_tuning = load_recipe(
        "demo/fine-tune", [*(overrides or []), f"data={stories}", f"out={fine}", f"init={post}"]
    )

    log.info("1/4 Preparing the sample, which is model-written.")
    prepare_books([_SAMPLE / "books"], books)
    prepare_stories([_SAMPLE / "stories.csv"], stories, split="80/10/10")
    log.info("2/4 Post-training on the tales, with all three losses.")
    train(post_training)
    log.info("3/4 Fine-tuning on the stories, while an actor evaluates.")
    summary = train(fine_tuning)
    log.info("4/4 Writing stories.")
    from longloom.trainer.decoding.storyteller import Storyteller

    texts = Storyteller.load(fine).generate(_PROMPTS)

    if as_json:
        print_json(summary | {"prompts": _PROMPTS, "texts": texts})
        return
    print_table(("metric", "value"), summary["metrics"].items())
    for prompt, text in zip(_PROMPTS, texts, strict=True):
        results.print(f"\n> {prompt}\n{text}")
    results.print(
        f'\nNext: longloom generate {fine} "Your first sentence."   or: longloom ui', soft_wrap=True
    )
