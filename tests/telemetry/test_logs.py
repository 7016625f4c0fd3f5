"""The log, where it is not a plain file."""

import json
import os
import pty
import subprocess
import sys

START = "from relay.telemetry.logs import log\n"


def test_on_a_terminal_a_line_is_readable_and_cannot_carry_control_codes():
    code = START + r"log.warning('odd', model='a\x1b[2J\nb', lone='\ud800', nothing=None, count=2); log.flush()"
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", code], stderr=terminal, env={**os.environ, "NO_COLOR": "1"}, check=True)
    shown = os.read(screen, 1000).decode()
    os.close(screen)
    os.close(terminal)
    assert shown.split()[1:] == ["warning", "odd", r"model='a\x1b[2J\nb'", r"lone='\ud800'", "count=2"]


def test_processes_that_share_a_pipe_do_not_mix_their_lines():
    code = START + "import os\nos.fork()\nfor _ in range(5000): log.info('x' * 300)\nlog.flush()"
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr.splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["x" * 300] * 10_000
