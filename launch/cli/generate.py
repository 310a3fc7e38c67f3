"""The `generate` command."""

from typing import Annotated

import typer

from longloom.data_shards.sources.folders import one_file
from longloom.data_shards.sources.reading import Reading, parse_columns
from longloom.data_shards.sources.system_outputs.stories import read_prompts
from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import progress, waiting
from longloom.trainer.allocator import keep_freed_memory


def generate(
    model: options.Model,
    prompt: Annotated[str | None, typer.Argument(help="A first sentence, or a writing prompt.")] = None,
    input_file: Annotated[
        str | None,
        typer.Option("--input", metavar="FILE", help="A prompt a line, or any file that prepare reads."),
    ] = None,
    layout: Annotated[
        str | None, typer.Option("--format", help="As for prepare stories. Default: detected.")
    ] = None,
    columns: Annotated[str | None, typer.Option(metavar="NAME", help="The prompts' column.")] = None,
    encoding: options.Encoding = None,
    undo: options.Undo = False,
    allow: options.Allow = None,
    raw: Annotated[bool, typer.Option("--raw", help="Keep the corpus's style, not ordinary prose.")] = False,
    seed: options.Seed = None,
    top_p: options.TopP = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    batch: options.Batch = 32,
    device: options.Device = "auto",
    precision: options.StoryPrecision = "auto",
    compile: options.Compile = False,
    rules: options.Rules = None,
    plugins: options.Plugins = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a story for each prompt, one a line."""
    if (prompt is None) == (input_file is None):
        raise InputError("Give either a PROMPT or --input FILE.")
    chosen = parse_columns(columns, ("prompt",), in_order=("prompt",))
    reading = Reading(layout, encoding, chosen, undo=undo, allow=allow or ())
    prompts = read_prompts(one_file(input_file, reading)) if input_file else [(prompt or "").strip()]
    if not prompts[0]:
        raise InputError("The prompt is empty. Give the story's first sentence.")
    with waiting("Loading the model"):
        from longloom.trainer.tasks.hint.storyteller import Storyteller

        keep_freed_memory()
        teller = Storyteller.load(model, device=device, precision=precision, plugins=plugins or ())
        if compile:
            teller = teller.compiled()
    with progress("Writing", len(prompts)) as update:
        stories = teller.write(
            prompts,
            seed=seed,
            top_p=top_p,
            temperature=temperature,
            max_tokens=max_tokens,
            rules=rules,
            batch=batch,
            raw=raw,
            report=update,
        )
    texts = [story.text for story in stories]
    if as_json:
        print_json(
            {
                "prompts": prompts,
                "texts": texts,
                "sentences": [story.sentences for story in stories],
                "prompt_cut": [story.prompt_cut for story in stories],
                "finished": [story.finished for story in stories],
            }
        )
    else:
        print(*texts, sep="\n")
