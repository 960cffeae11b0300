"""Progress on a terminal."""

import io

from tpuenv._internal.utils import ui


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
