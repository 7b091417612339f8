"""Runs the real program on a pseudo-terminal."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import termios

from program import command

PROMPT = "\x1b[?2004h> "
UP, LEFT, HOME, DELETE = "\x1b[A", "\x1b[D", "\x1b[H", "\x1b[3~"
CTRL_C, CTRL_D, ENTER, ALT_ENTER = "\x03", "\x04", "\r", "\x1b\r"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor = descriptor
        self.process = process
        self.unread = b""

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def read_until(self, text):
        """What has been shown since the last call, up to the end of `text`."""
        while text.encode() not in self.unread:
            assert select.select([self.descriptor], [], [], 60)[0], f"no {text!r} in {self.unread}"
            self.unread += os.read(self.descriptor, 1 << 16)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode() + text

    def enter(self, keys):
        """What is shown from then until the next prompt."""
        self.type(keys + ENTER)
        return self.read_until("\r\n\r\n" + PROMPT)


@contextlib.contextmanager
def in_terminal(*arguments, env=None, status=0):
    """On leaving, the program must end with `status`, and leave the terminal as it was."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before = termios.tcgetattr(theirs)
    process = subprocess.Popen(
        ["setsid", "--ctty", *command(*arguments)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "LC_ALL": "C", "NO_COLOR": "", **(env or {})},
    )
    try:
        terminal = Terminal(ours, process)
        terminal.read_until(PROMPT)
        yield terminal
        terminal.read_until("\x1b[?2004l")
        assert process.wait(60) == status
        assert termios.tcgetattr(theirs) == before
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
