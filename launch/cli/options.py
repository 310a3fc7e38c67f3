"""Arguments that several commands share."""

from typing import Annotated

import typer

from longloom.configs import bundled_recipes
from longloom.data_shards.sources.reading import CHECKS

MODEL_HELP = "A run folder, an exported model or a checkpoint, at a path or in s3://."
Model = Annotated[str, typer.Argument(help=MODEL_HELP)]
TRANSLATOR_HELP = f"{MODEL_HELP} Or a pretrained translator, on the hub or in a folder."
Translator = Annotated[str, typer.Argument(help=TRANSLATOR_HELP)]
Languages = Annotated[
    str | None, typer.Option(metavar="en-de", help="For a pretrained translator. Its own codes will also do.")
]
Beam = Annotated[
    int | None, typer.Option(metavar="N", help="The beam size. Default: the recipe's, or 4 if pretrained.")
]
LengthPenalty = Annotated[
    float | None,
    typer.Option(help="Higher makes a beam prefer longer translations. Default: the recipe's, or 1."),
]
Context = Annotated[
    int | None,
    typer.Option(metavar="N", help="Earlier sentences that each is translated with. Default: the model's."),
]
Seed = Annotated[int | None, typer.Option(help="Default: the recipe's sampling.seed.")]
TopP = Annotated[float | None, typer.Option(help="The nucleus's mass. Default: the recipe's.")]
Temperature = Annotated[float | None, typer.Option(help="0 is greedy. Default: the recipe's.")]
MaxTokens = Annotated[int | None, typer.Option(help="The longest story. Default: the recipe's.")]
Rules = Annotated[
    list[str] | None,
    typer.Option(
        "--rule",
        metavar="RULE",
        help="A decoding rule, such as top-k=50, min-p=0.1, repetition-penalty=1.2, no-repeat-ngram=3, "
        "novelty or your MODULE:NAME; or none. Can be repeated. Default: the recipe's sampling.rules.",
    ),
]
EndPenalty = Annotated[
    float | None,
    typer.Option(
        help="Higher gives longer translations. Default: the model's tuned value, or 0 with another --beam."
    ),
]
MaxIterations = Annotated[int | None, typer.Option(help="The cap on insertion. Default: the recipe's.")]
SkipFinished = Annotated[
    bool,
    typer.Option(
        "--skip-finished", help="Do not ask a slot again once it has ended. Faster than the paper's way."
    ),
]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N records.")]
Batch = Annotated[int, typer.Option(min=1, help="Texts that are worked on together.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Precision = Annotated[str, typer.Option(help="auto, fp32 or bf16.")]
StoryPrecision = Annotated[
    str, typer.Option(help="auto, fp32, bf16, or on a CPU int8 (stories, pretrained translators).")
]
Compile = Annotated[
    bool, typer.Option("--compile", help="Compile the step, and on a GPU replay it as a graph.")
]
Relatedness = Annotated[
    str | None, typer.Option(metavar="JUDGE", help="The trained judge of the metric relatedness.")
]
Order = Annotated[str | None, typer.Option(metavar="JUDGE", help="The trained judge of the metric order.")]
Coherence = Annotated[
    str | None, typer.Option(metavar="JUDGE", help="The trained judge of the metric coherence.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of the files that are not in Unicode. Default: detected.")
]
Undo = Annotated[bool, typer.Option("--undo", help="Join subword pieces, and decode escapes such as &apos;.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="CHECK", help=f"Go on despite a check: {', '.join(CHECKS)}. Can be repeated."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace what is in the way, unless the command reads it.")
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin", metavar="MODULE", help="Your module that the model may import. Can be repeated."
    ),
]


def complete_recipe(incomplete: str) -> list[str]:
    return [name for name in bundled_recipes() if name.startswith(incomplete)]


def _complete_key(incomplete: str) -> list[str]:
    """Of the keys that every recipe has. A task's own would mean waiting for torch."""
    from longloom.keys import keys_of
    from longloom.trainer.recipe import Recipe

    return [f"{name}=" for name in keys_of(Recipe) if name.startswith(incomplete)]


Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...", help="Such as data=CORPUS out=RUN steps=300.", autocompletion=_complete_key
    ),
]
