import os
import platform
import subprocess
import sys

import pytest

KEPT_MEGABYTES = """
import sys, psutil
from longloom.trainer import allocator
for name in sys.argv[1:]:
    getattr(allocator, name)()
before = psutil.Process().memory_info().rss
len(bytearray(b"x") * 10**8)
print((psutil.Process().memory_info().rss - before) / 1e6)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left alone.")
@pytest.mark.parametrize(
    ("calls", "variables", "kept"),
    [
        (["keep_freed_memory"], {}, 100),
        (["keep_freed_memory"], {"MALLOC_MMAP_MAX_": "65536"}, 0),
        (["keep_freed_memory", "map_large_blocks"], {}, 0),
    ],
)
def test_freed_memory_stays_with_the_process_only_when_asked(calls, variables, kept):
    said = subprocess.check_output([sys.executable, "-c", KEPT_MEGABYTES, *calls], env=os.environ | variables)
    assert float(said) == pytest.approx(kept, abs=10)
