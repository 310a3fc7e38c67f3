import signal
import time

import pytest

from longloom.errors import Preempted
from longloom.launch import preemption
from longloom.launch.preemption import Preemption


def test_sigterm_ends_a_command_at_once_and_the_handler_is_put_back():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(Preempted), Preemption():
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("It went on.")
    assert signal.getsignal(signal.SIGTERM) is before


def test_it_waits_through_more_signals_while_workers_save_and_no_longer(monkeypatch):
    monkeypatch.setattr(preemption, "_SECONDS_BETWEEN_QUESTIONS", 0.2)
    answers = [True, True, True, False]
    with pytest.raises(Preempted), Preemption() as watch, watch.deferring(lambda: answers.pop(0)):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        time.sleep(60)
    assert answers == []


def test_ctrl_c_stays_what_it_is():
    with pytest.raises(KeyboardInterrupt), Preemption():
        raise KeyboardInterrupt
