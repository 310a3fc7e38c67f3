"""The `generate` command."""

import sys
from contextlib import nullcontext
from functools import partial
from typing import Annotated

import typer

from longloom.data_shards.sources.folders import one_file
from longloom.data_shards.sources.reading import Reading, parse_columns
from longloom.data_shards.sources.system_outputs.stories import read_prompts
from longloom.data_shards.text.sentences import split_sentences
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
    n: Annotated[int, typer.Option("-n", min=1, metavar="N", help="Stories for each prompt.")] = 1,
    beginning: Annotated[
        str | None,
        typer.Option(
            "--continue",
            metavar="TEXT",
            help="The story starts with this. Without a PROMPT, its first sentence is the prompt.",
        ),
    ] = None,
    sentences: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Exactly N sentences, counting those of --continue."),
    ] = None,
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
    teacher: Annotated[
        str | None, typer.Option(help="The sentence embedder for rules that read one. Default: the model's.")
    ] = None,
    plugins: options.Plugins = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a story for each prompt, one a line."""
    if (prompt is None) == (input_file is None) and (prompt is not None or beginning is None):
        raise InputError("Give either a PROMPT or --input FILE, or a story's beginning with --continue TEXT.")
    if beginning is not None and not beginning.strip():
        raise InputError("--continue is empty. Give the story's first words.")
    chosen = parse_columns(columns, ("prompt",), in_order=("prompt",))
    reading = Reading(layout, encoding, chosen, undo=undo, allow=allow or ())
    prompts = read_prompts(one_file(input_file, reading)) if input_file else [(prompt or "").strip()]
    has_prompts = prompt is not None or input_file is not None
    if has_prompts and not prompts[0]:
        raise InputError("The prompt is empty. Give the story's first sentence.")
    with waiting("Loading the model"):
        from longloom.trainer.tasks.hint.storyteller import Storyteller

        keep_freed_memory()
        teller = Storyteller.load(model, device=device, precision=precision, plugins=plugins or ())
        if compile:
            teller = teller.compiled()
        if teacher:
            teller = teller.with_teacher(teacher)
    is_live = len(prompts) * n == 1 and not as_json and sys.stdout.isatty()
    # A live story needs no bar. Its line is ended when it is, before any warning.
    with nullcontext(lambda done: print()) if is_live else progress("Writing", len(prompts) * n) as update:
        stories = teller.write(
            prompts if has_prompts else None,
            n=n,
            beginning=beginning,
            sentences=sentences,
            seed=seed,
            top_p=top_p,
            temperature=temperature,
            max_tokens=max_tokens,
            rules=rules,
            batch=batch,
            raw=raw,
            on_text=partial(print, end="", flush=True) if is_live else None,
            report=update,
        )
    texts = [story.text for story in stories]
    if as_json:
        prompts = prompts if has_prompts else split_sentences(beginning or "", teller.layout.language)[:1]
        print_json(
            {
                "prompts": [prompt for prompt in prompts for _ in range(n)],
                "texts": texts,
                "sentences": [story.sentences for story in stories],
                "prompt_cut": [story.prompt_cut for story in stories],
                "finished": [story.finished for story in stories],
            }
        )
    elif not is_live:
        print(*texts, sep="\n")
