"""Arguments that `generate`, `translate` and `evaluate` share."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[Path, typer.Argument(help="A run folder, an exported model or a checkpoint.")]
Seed = Annotated[int | None, typer.Option(help="Default: the recipe's sampling.seed.")]
TopP = Annotated[float | None, typer.Option(help="The nucleus's mass. Default: the recipe's.")]
Temperature = Annotated[float | None, typer.Option(help="0 is greedy. Default: the recipe's.")]
MaxTokens = Annotated[int | None, typer.Option(help="The longest story. Default: the recipe's.")]
EndPenalty = Annotated[
    float | None, typer.Option(help="Higher gives longer translations. Default: the model's tuned value.")
]
MaxIterations = Annotated[int | None, typer.Option(help="The cap on insertion. Default: the recipe's.")]
Batch = Annotated[int, typer.Option(min=1, help="Texts that are worked on together.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Precision = Annotated[str, typer.Option(help="auto, fp32 or bf16.")]
