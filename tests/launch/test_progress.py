import io
import logging
import pdb
import sys
import threading
import time
from contextlib import contextmanager, redirect_stderr
from types import SimpleNamespace

import pytest

from longloom import progress as drawing
from longloom.progress import notices, paused, progress, showing, waiting

ERASE = "\x1b[2K"
SHOW_CURSOR = "\x1b[?25h"

log = logging.getLogger("longloom.anything")


def await_that(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def await_text(self, text):
        await_that(lambda: text in self.getvalue())

    def next_frames(self):
        start = len(self.getvalue())
        time.sleep(0.2)
        return self.getvalue()[start:]


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(drawing, "_SECONDS_A_FRAME", 0.01)
    monkeypatch.setattr(drawing, "_SECONDS_BETWEEN_LOG_LINES", 0)
    monkeypatch.setattr(notices, "is_interactive", True)  # rich decided this at import.
    monkeypatch.setenv("TERM", "xterm")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def terminal():
    threads = threading.active_count()
    with redirect_stderr(Terminal()) as screen:
        yield screen
        assert sys.stderr is screen and threading.active_count() <= threads


@pytest.mark.parametrize("block", [lambda: waiting("No block"), lambda: showing(False)])
def test_nothing_is_drawn_unless_it_is_asked_for(block):
    with terminal() as screen, block(), progress("Training", 3) as update:
        update(1)
        time.sleep(0.1)
    assert screen.getvalue() == ""


def test_a_spinner_is_erased_before_a_notice_and_after_an_error():
    with terminal() as screen, pytest.raises(KeyboardInterrupt), showing(), waiting("Outer [MALE]"):
        screen.await_text("Outer [MALE]")
        notices.print("A notice.")
        with waiting("Inner"):
            screen.await_text("Inner")
            raise KeyboardInterrupt
    assert f"{ERASE}A notice.\n" in screen.getvalue() and screen.getvalue().endswith(ERASE)


def test_a_spinner_gives_way_to_a_bar_of_an_inner_call_and_comes_back():
    with terminal() as screen, showing(), waiting("Outer"):
        with showing(), progress("Training", 3) as update, waiting("Inner"):
            update(2, note="loss 1.5")
            screen.await_text("loss 1.5")
            frames = screen.next_frames()
            assert "2/3" in frames and "Outer" not in frames and "Inner" not in frames
        screen.seek(screen.truncate(0))
        screen.await_text("Outer")


def test_another_librarys_bar_is_left_alone():
    with terminal() as screen, showing(), waiting("Loading"):
        screen.await_text("Loading")
        with paused():
            print("\rmodel.safetensors: 10%", end="", file=sys.stderr, flush=True)
            assert not screen.next_frames() and screen.getvalue().endswith("10%")
        await_that(lambda: "Loading" in screen.next_frames())


def test_the_debuggers_prompt_is_left_alone():
    seen = []

    class Keyboard:
        def readline(self):
            screen.await_text(SHOW_CURSOR)
            time.sleep(0.1)
            seen.append(screen.next_frames())
            return "continue\n"

    with terminal() as screen, showing(), progress("Training", 3):
        screen.await_text("Training")
        pdb.Pdb(stdin=Keyboard(), stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
        await_that(lambda: "Training" in screen.next_frames())
    assert seen == [""] and screen.getvalue().count("The debugger is waiting") == 1


def test_without_a_debugger_no_threads_stack_is_read(monkeypatch):
    """`torch.compile` runs code in frames of its own, and frees them under the reader's feet."""
    reads = []
    monkeypatch.setattr(sys, "_current_frames", lambda: reads.append(1) or {})
    with terminal() as screen, showing(), progress("Training", 3):
        screen.await_text("Training")
    assert not reads


def test_a_log_file_gets_lines_and_no_spinner(capsys):
    with showing(), waiting("Loading"), progress("Training", 3) as update:
        time.sleep(0.1)
        update(2, note="loss 1.5")
    assert capsys.readouterr() == ("", "Training: 2/3 loss 1.5\n")


def test_a_notebook_gets_one_output_that_is_updated_and_then_emptied(monkeypatch, capsys):
    outputs = []

    def display(picture, display_id):
        frames = []
        outputs.append(frames)

        def update(picture, raw=False):
            frames.append(picture if raw else picture._repr_mimebundle_([], []))

        return SimpleNamespace(update=update)

    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    for name in ("IPython", "IPython.display"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(display=display))
    with showing(), progress("Training <b>", 3) as update:
        update(2)
        await_that(lambda: outputs and any("2/3" in frame["text/html"] for frame in outputs[0]))
    (frames,) = outputs
    assert "Training &lt;b&gt;" in frames[0]["text/html"] and not any(frames[-1].values())
    assert capsys.readouterr() == ("", "")


def test_notices_are_printed_once_without_credentials_and_only_in_the_block(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    logger = logging.getLogger("longloom")
    with showing(), showing():
        log.info("Reading %s.", "https://me:secret@host/corpus")
        log.warning("It is [empty].")
    log.info("Afterwards.")
    assert capsys.readouterr().err == "Reading https://host/corpus.\nWarning: It is [empty].\n"
    assert (logger.handlers, logger.level, logger.propagate) == ([], logging.NOTSET, True)


def test_a_caller_who_has_set_up_logging_gets_the_notices_there(caplog, capsys):
    with showing():
        log.warning("It is empty.")
    assert caplog.messages == ["It is empty."] and capsys.readouterr().err == ""


def test_generate_spins_while_the_model_loads(cli, exported, monkeypatch):
    from longloom.trainer.tasks.hint.storyteller import Storyteller

    load = Storyteller.load

    def slow_load(*arguments, **options):
        screen.await_text("Loading the model")
        return load(*arguments, **options)

    monkeypatch.setattr(Storyteller, "load", slow_load)
    with terminal() as screen:
        assert len(cli("generate", exported, "Go.", "--max-tokens=5", "--json").json["texts"]) == 1
