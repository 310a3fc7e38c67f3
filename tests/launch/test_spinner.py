import io
import sys
import time
from contextlib import contextmanager, redirect_stderr

import pytest

from longloom import progress as spinner
from longloom.progress import notices, progress, waiting

ERASE = "\r\x1b[2K"


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def await_text(self, text):
        deadline = time.monotonic() + 30
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()[-200:]
            time.sleep(0.01)


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(spinner, "_SECONDS_OF_SILENCE", 0.02)
    monkeypatch.setattr(spinner, "_SECONDS_A_FRAME", 0.01)
    monkeypatch.setattr(notices, "is_interactive", True)  # rich decided this at import.
    monkeypatch.setenv("TERM", "xterm")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def terminal():
    with redirect_stderr(Terminal()) as screen:
        yield screen
        assert sys.stderr is screen


def test_it_is_erased_before_a_notice_and_after_an_error():
    with terminal() as screen, pytest.raises(KeyboardInterrupt), waiting("Outer"):
        screen.await_text("Outer")
        notices.print("A notice.")
        with waiting("Inner"):
            screen.await_text("Inner")
            raise KeyboardInterrupt
    assert f"{ERASE}A notice.\n" in screen.getvalue() and screen.getvalue().endswith(ERASE)


def test_it_leaves_another_librarys_bar_alone():
    with terminal() as screen, waiting("Loading"):
        sys.stderr.write("\rmodel.safetensors: 10%")
        time.sleep(0.2)
        assert screen.getvalue().endswith("10%")
        sys.stderr.write("\n")
        screen.await_text(f"10%\n{ERASE}")


def test_it_gives_way_to_our_own_bar_and_comes_back():
    with terminal() as screen, waiting("Outer"):
        with progress("Training", 3), waiting("Inner"):
            screen.await_text("Training")
            screen.seek(screen.truncate(0))
            time.sleep(0.2)
            assert "Outer" not in screen.getvalue() and "Inner" not in screen.getvalue()
        screen.await_text("Outer")


def test_a_pipe_gets_none(capsys):
    with waiting("Loading"):
        time.sleep(0.1)
    assert capsys.readouterr() == ("", "")


def test_generate_spins_while_the_model_loads(cli, exported, monkeypatch):
    from longloom.trainer.tasks.hint.storyteller import Storyteller

    load = Storyteller.load

    def slow_load(*arguments, **options):
        screen.await_text("Loading the model")
        return load(*arguments, **options)

    monkeypatch.setattr(Storyteller, "load", slow_load)
    with terminal() as screen:
        assert len(cli("generate", exported, "Go.", "--max-tokens=5", "--json").json["texts"]) == 1
