"""Runs a `longloom` command, and then prints its work and its memory as a line of JSON.

Work is counted in calls of functions, compiled ones too, which no other job on the machine can change.
"""

import json
import sys
import threading
from itertools import count
from pathlib import Path

COUNTED = [sys.executable, "-m", "tests.scale.counted"]


def peak_mb():
    """Not from `getrusage`, whose figure starts at the parent's."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) / 1024


if __name__ == "__main__":
    from longloom.launch.cli.main import main

    events = count()  # A call and its return are one each.

    def note(frame, event, argument):
        next(events)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        main(sys.argv[1:])
    finally:
        sys.setprofile(None)
        print(json.dumps({"calls": next(events) // 2, "peak_mb": peak_mb()}))
