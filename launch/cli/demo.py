"""The `demo` command: the whole chain, on the bundled sample."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longloom import configs
from longloom.launch.api.train import train_recipe
from longloom.launch.cli.output import JsonFlag, print_json, print_table, results
from longloom.progress import waiting
from longloom.storage.locations import Location
from longloom.storage.outputs import CORPUS, RUN, check_output

if TYPE_CHECKING:
    from longloom.trainer.recipe import Recipe

log = logging.getLogger(__name__)

_SAMPLE = Path(configs.__file__).parent / "demo" / "sample"
_PROMPTS = (
    "Maya wanted to bake a cake for her brother.",
    "Tom found a small dog outside his house.",
    "I missed the last bus on a cold night.",
)


def demo(
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Recipe keys for every stage.")
    ] = None,
    out: Annotated[str, typer.Option(metavar="DIR", help="For its corpora and runs.")] = "runs/demo",
    as_json: JsonFlag = False,
    judges: Annotated[
        bool, typer.Option("--judges", help="Also train the three judges, and use them.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace other corpora in DIR/books and DIR/stories.")
    ] = False,
) -> None:
    """Prepare, post-train, fine-tune, evaluate and sample, from BART-base on a model-written sample."""
    folder = check_output(out, "demo", holds=()).path
    books, stories = (
        check_output(folder / name, "demo", becomes=CORPUS).path for name in ("books", "stories")
    )
    post, fine = (
        check_output(folder / name, "demo", becomes=RUN).path for name in ("post-train", "fine-tune")
    )
    with waiting("Loading the libraries"):
        from longloom.eval.judges import check_judge
        from longloom.launch.api.load import load
        from longloom.launch.api.prepare import prepare
        from longloom.trainer.recipe import ASPECTS
        from longloom.trainer.recipe_files import load_recipe

    post_training = load_recipe("demo/post-train", [*(overrides or []), f"data={books}", f"out={post}"])
    fine_tuning = load_recipe(
        "demo/fine-tune", [*(overrides or []), f"data={stories}", f"out={fine}", f"init={post}"]
    )
    judging = {aspect: _judge_recipe(aspect, overrides or [], folder) for aspect in ASPECTS if judges}
    for aspect, recipe in judging.items():
        setattr(fine_tuning.judges, aspect, recipe.out)
        if aspect not in fine_tuning.evaluation.metrics:
            fine_tuning.evaluation.metrics.append(aspect)
    stages = (f"{number + 1}/{4 + len(judging)}" for number in range(4 + len(judging)))

    log.info("%s Preparing the sample, which is model-written.", next(stages))
    prepare("books", _SAMPLE / "books", out=str(books), overwrite=overwrite)
    prepare("stories", _SAMPLE / "stories.csv", out=str(stories), split="80/10/10", overwrite=overwrite)
    log.info("%s Post-training on the tales, with all three losses.", next(stages))
    train_recipe(post_training)
    for aspect, recipe in judging.items():
        log.info("%s Training the judge of %s on the stories.", next(stages), aspect)
        train_recipe(recipe)
    log.info("%s Fine-tuning on the stories with hint/plus, and evaluating.", next(stages))
    summary = train_recipe(fine_tuning).to_json()
    if judging.keys() - summary["metrics"].keys():  # It was trained and scored before there were judges.
        summary["metrics"] |= _scored_again(fine_tuning)
    log.info("%s Writing stories.", next(stages))
    with waiting("Writing"):
        texts = load(str(fine)).generate(_PROMPTS)
    cards = {aspect: check_judge(recipe.out, aspect) for aspect, recipe in judging.items()}
    if judges:
        summary["judges"] = {
            aspect: {"model": judging[aspect].out, "accuracy": card.accuracy, "held_out": card.held_out}
            for aspect, card in cards.items()
        }

    if as_json:
        print_json(summary | {"prompts": _PROMPTS, "texts": texts})
        return
    print_table(("metric", "value"), summary["metrics"].items())
    if judges:
        results.print()
        rows = [(aspect, card.accuracy, card.held_out) for aspect, card in cards.items()]
        print_table(("judge", "held-out accuracy", "texts"), rows)
        results.print("Chance is 0.5. A judge needs thousands of stories before its scores mean much.")
    for prompt, text in zip(_PROMPTS, texts, strict=True):
        results.print(f"\n> {prompt}\n{text}")
    results.print(
        f'\nNext: longloom generate {fine} "Your first sentence."   or: longloom ui', soft_wrap=True
    )


def _scored_again(recipe: "Recipe") -> dict[str, float | None]:
    from longloom.data_shards.corpus import Corpus
    from longloom.eval.evaluators.kinds import request_of_run
    from longloom.launch.evaluation.stored_model import evaluate
    from longloom.storage.locations import absolute
    from longloom.trainer.plan import Run, resolved
    from longloom.trainer.run_folder import RunFolder

    corpus, run = Corpus(absolute(recipe.data)), RunFolder(absolute(recipe.out))
    step = run.checkpoints.latest().best_step
    request = request_of_run(Run(resolved(recipe, corpus), corpus, run), run.model, step).changed({})
    return evaluate(request, recipe.evaluation.actors, recipe.cluster).metrics


def _judge_recipe(aspect: str, overrides: list[str], out: Location) -> "Recipe":
    """Keys that choose the story model or its evaluation would make no sense for a judge."""
    from longloom.trainer.recipe_files import load_recipe

    others = ("backbone=", "init=", "pretrained=", "evaluation.")
    shared = [key for key in overrides if key == "backbone=random" or not key.startswith(others)]
    own = [f"aspect={aspect}", f"data={out / 'stories'}", f"out={out / f'judge-{aspect}'}"]
    return load_recipe("demo/judge", [*shared, *own])
