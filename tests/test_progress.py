"""Progress on a terminal, and in a log."""

import io
import re
import threading

import pytest

from tpuenv._internal.utils import process, ui


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_bar_inside_another_shares_its_display():
    terminal = Terminal()
    with ui.directed_to(terminal), ui.progress("Downloading", 4) as downloaded:
        with ui.progress("Building", 9) as built:
            built(9)
        downloaded(4)
    *_, first, second = terminal.getvalue().rstrip("\n").removesuffix("\x1b[?25h").splitlines()
    assert "Downloading" in first and "4/4 bytes" in first
    assert "Building" in second and "9/9 bytes" in second


class Log(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_beaten = threading.Event()

    def write(self, text):
        count = super().write(text)
        if "Still working" in text:
            self.has_beaten.set()
        return count


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(ui, "HEARTBEAT_SECONDS", 0.02)
    return Log()


def test_a_silent_log_gets_a_whole_line_that_names_the_last_step(log):
    with ui.directed_to(log):
        with ui.silenced():
            ui.say("Building 3 layers")
            ui.write("half a line")
        with ui.directed_to(None):
            assert log.has_beaten.wait(30)
    first, second, third, *_ = log.getvalue().splitlines()
    assert (first, second) == ("Building 3 layers", "half a line")
    assert re.fullmatch(r"Still working after \d+ s \(last step: Building 3 layers\)", third)


def test_that_line_says_how_far_the_step_has_come(log):
    with ui.directed_to(log):
        with ui.silenced(), ui.progress("Downloading", 9) as advance:
            advance(3)
            advance(1)
        assert log.has_beaten.wait(30)
    assert log.getvalue().splitlines()[1].endswith("(last step: Downloading, 4 B of 9 B done)")


def test_no_line_comes_while_a_program_shares_our_output(log):
    with ui.directed_to(log):
        with process.started(["sleep", "0.2"]) as child:
            log.has_beaten.clear()
            child.wait()
            assert not log.has_beaten.is_set()
        assert log.has_beaten.wait(30)


def test_a_terminal_gets_no_such_line(log):
    terminal = Terminal()
    with ui.directed_to(terminal):
        process.run(["sleep", "0.1"])
    assert terminal.getvalue() == ""
