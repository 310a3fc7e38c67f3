"""The `bench` commands of insertion, of sampling and of translating."""

from typing import Annotated

import typer

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.bench.figures import (
    OptionalCorpus,
    RecipeName,
    Steps,
    case_names,
    reporting,
    show,
)
from longloom.launch.cli.output import JsonFlag


def insertion(
    corpus: OptionalCorpus = None,
    cases: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            help="train, decode-sentences, decode. Default: the first two, or with models the second.",
        ),
    ] = "",
    model: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="A trained insertion model, to translate the test split."),
    ] = None,
    left_to_right: Annotated[
        str | None, typer.Option(metavar="RUN", help="The trained model of the same size beside it.")
    ] = None,
    skip_finished: options.SkipFinished = False,
    recipe: RecipeName = "big-bird/wmt19",
    batch: Annotated[int | None, typer.Option(min=1, help="Default: 16 on a CPU, 512 on a GPU.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps, and documents to decode.")] = 5,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = False,
    as_json: JsonFlag = False,
) -> None:
    """Big BIRD's step beside torch.nn.Transformer, and its decoding beside a left-to-right model."""
    if bool(model) != bool(left_to_right):
        raise InputError("Give --model and --left-to-right together.")
    with reporting() as on_progress:
        from longloom.benchmarks.insertion import bench_insertion

        found = bench_insertion(
            Corpus(corpus) if corpus else None,
            case_names(cases or ("decode-sentences" if model else "train,decode-sentences")),
            recipe_name=recipe,
            batch=batch,
            steps=steps,
            device=device,
            precision=precision,
            compile=compile,
            skip_finished=skip_finished,
            models=(model, left_to_right) if model and left_to_right else None,
            on_progress=on_progress,
        )
    show(found, as_json)


def generate(
    model: Annotated[
        str | None,
        typer.Argument(
            help="A trained story model or, with --cases causal, a decoder-only backbone. "
            "Default: the shapes alone of BART-base and SmolLM2-135M."
        ),
    ] = None,
    corpus: OptionalCorpus = None,
    cases: Annotated[
        str,
        typer.Option(metavar="A,B", help="transformers, ctranslate2, causal. Default: those that can run."),
    ] = "",
    prompts: Annotated[int, typer.Option(min=1, help="Stories in a timed step.")] = 96,
    batch: Annotated[int, typer.Option(min=1, help="Stories written at once.")] = 32,
    steps: Steps = 3,
    device: options.Device = "auto",
    precision: options.StoryPrecision = "auto",
    compile: options.Compile = False,
    as_json: JsonFlag = False,
) -> None:
    """Nucleus sampling of stories beside transformers and CTranslate2."""
    with reporting() as on_progress:
        from longloom.benchmarks.generate import bench_generate

        found = bench_generate(
            model,
            Corpus(corpus) if corpus else None,
            case_names(cases) if cases else [],
            prompts=prompts,
            batch=batch,
            steps=steps,
            device=device,
            precision=precision,
            compile=compile,
            on_progress=on_progress,
        )
    show(found, as_json)


def translate(
    model: Annotated[str, typer.Argument(help="A pretrained encoder-decoder.")] = "google-t5/t5-small",
    corpus: OptionalCorpus = None,
    cases: Annotated[
        str, typer.Option(metavar="A,B", help="transformers, ctranslate2. Default: those that can run.")
    ] = "",
    languages: Annotated[
        str | None, typer.Option(metavar="en-de", help="Default: the corpus's, or en-de.")
    ] = None,
    beam: Annotated[int, typer.Option(min=1, max=256, help="The beam size. 1 is greedy.")] = 4,
    sentences: Annotated[
        int, typer.Option(min=1, help="In a timed step. A corpus gives its val split.")
    ] = 96,
    batch: Annotated[
        list[int] | None,
        typer.Option(min=1, help="A batch size for the peers to try. Repeat it for more. Default: three."),
    ] = None,
    steps: Steps = 3,
    device: options.Device = "auto",
    precision: Annotated[
        str, typer.Option(help="fp32, bf16, or on a CPU int8. auto is fp32 on a CPU, which both peers have.")
    ] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """A pretrained translator's beam search beside transformers and CTranslate2."""
    with reporting() as on_progress:
        from longloom.benchmarks.translate import bench_translate

        found = bench_translate(
            model,
            Corpus(corpus) if corpus else None,
            case_names(cases) if cases else [],
            languages=languages,
            beam=beam,
            sentences=sentences,
            batches=batch or [],
            steps=steps,
            device=device,
            precision=precision,
            on_progress=on_progress,
        )
    show(found, as_json)
