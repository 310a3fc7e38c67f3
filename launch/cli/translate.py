"""The `translate` command."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from longloom.data_shards.text.languages import UNKNOWN, language_code
from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import notices, progress, waiting
from longloom.storage.outputs import check_output
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.decoding import BATCH_TOKENS

if TYPE_CHECKING:
    from longloom.trainer.tasks.translation.translator import Translated


def translate(
    model: options.Translator,
    file: Annotated[
        str,
        typer.Argument(help="Prose, a sentence a line, or any file that prepare reads; - is standard input."),
    ],
    languages: options.Languages = None,
    beam: options.Beam = None,
    length_penalty: options.LengthPenalty = None,
    context: options.Context = None,
    to: Annotated[
        str, typer.Option(metavar="FORMAT", help="text (shaped like FILE), lines, jsonl, sgml or xml.")
    ] = "text",
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Default: standard output.")] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Show the canvas after each iteration, on standard error.")
    ] = False,
    layout: Annotated[
        str | None,
        typer.Option(
            "--format",
            help="prose, lines, srt, vtt, markdown, html, sgml, xml, tmx, tsv or jsonl. Default: detected.",
        ),
    ] = None,
    marks: Annotated[
        str, typer.Option(help="What parts documents in lines: auto, empty, d or none.")
    ] = "auto",
    document_ids: Annotated[
        str | None, typer.Option(metavar="FILE", help="The document of each line, as an id a line.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="NAME", help="The source's column; also document=NAME.")
    ] = None,
    encoding: options.Encoding = None,
    undo: options.Undo = False,
    allow: options.Allow = None,
    end_penalty: options.EndPenalty = None,
    max_iterations: options.MaxIterations = None,
    skip_finished: options.SkipFinished = False,
    batch_tokens: Annotated[
        int, typer.Option(min=1, help="Source tokens that are decoded together.")
    ] = BATCH_TOKENS,
    device: options.Device = "auto",
    precision: options.StoryPrecision = "auto",
    compile: options.Compile = False,
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
    as_json: JsonFlag = False,
) -> None:
    """Translate whole documents."""
    from longloom.data_shards.sources.files import File
    from longloom.data_shards.sources.folders import one_file
    from longloom.data_shards.sources.reading import Reading, parse_columns
    from longloom.data_shards.translation_io.input import read_translation_input
    from longloom.data_shards.translation_io.output import check_output_format, format_translation
    from longloom.trainer.tasks.pretrained_translation.opening import languages_of, open_translator
    from longloom.trainer.tasks.translation.translator import counts_of

    check_output_format(to)
    if as_json and to != "text" and not out:
        raise InputError(f"--json and --to {to} both need standard output. Add --out FILE, or drop one.")
    inputs = model, File(file).place, document_ids
    output = None if out is None else check_output(out, "translate", inputs=inputs, overwrite=overwrite)
    with waiting("Reading the documents"):
        stored = [language_code(code, rare=True) for code in languages_of(model, languages)]
        chosen = parse_columns(columns, ("source", "document"), in_order=("source",))
        pair = (stored[0], stored[1]) if stored else UNKNOWN
        reading = Reading(layout, encoding, chosen, marks=marks, languages=pair, undo=undo, allow=allow or ())
        source = read_translation_input(
            one_file(file, reading), File(document_ids, reading) if document_ids else None
        )

    with waiting("Loading the model"):
        keep_freed_memory()
        translator = open_translator(
            model, languages=languages, device=device, precision=precision, plugins=plugins or ()
        )
        if compile:
            translator = translator.compiled()
    translate_documents = partial(
        translator.translate_documents,
        beam=beam,
        length_penalty=length_penalty,
        context=context,
        end_penalty=end_penalty,
        max_iterations=max_iterations,
        skip_finished=skip_finished,
        batch_tokens=batch_tokens,
    )
    with progress("Translating", sum(map(len, source.documents))) as update:
        translated = translate_documents(source.documents, report=update)
    documents = [document.sentences for document in translated]
    if trace and not as_json:
        _show_trace(translated)
    if out or not as_json:
        # A marked phrase, such as a link's text, is translated alone, so that it is found in its sentence.
        alone = [[phrase] for phrase in source.phrases] if to == "text" else []
        with _without_warnings():  # They would be about text that is never written.
            phrases = [each.sentences[0] for each in translate_documents(alone)] if alone else []
        text = format_translation(source, documents, to, languages=translator.languages, phrases=phrases)
        if output:
            output.write_text(text)
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(text.encode())  # As it is, whatever the locale's encoding and line ends.
            sys.stdout.buffer.flush()
    if as_json:
        print_json(
            {
                "documents": source.restore(documents),
                "iterations": [document.iterations for document in translated],
                **counts_of(translated),
                **({"trace": [document.trace() for document in translated]} if trace else {}),
            }
        )


@contextmanager
def _without_warnings() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


def _show_trace(translated: "list[Translated]") -> None:
    for number, document in enumerate(translated, 1):
        notices.print(f"Document {number}")
        for iteration, canvas in enumerate(document.trace()):
            notices.print(f"{iteration:>3}  " + " ".join(f"<s> {sentence}".rstrip() for sentence in canvas))
