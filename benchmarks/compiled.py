"""What the benchmarks of decoding ask of a compiled step."""

from longloom.errors import RunError
from longloom.trainer.decoding.step_compiler import StepCompiler


def check_compiled(compiler: StepCompiler | None) -> None:
    """Decoding goes on after a failure, but its speed is then not the one that was asked for."""
    if compiler and not compiler.works:
        raise RunError("The decoding step could not be compiled, as the warning above says. Drop --compile.")
