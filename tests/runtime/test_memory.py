import subprocess
import sys

import pytest

# A cycle that only a collection frees, of blocks that only a trim gives back.
GROWS_AND_RESTS = """
import gc, time
from certdash.runtime.processes import memory
memory.CHECK_SECONDS = 0.1
gc.disable()
before = memory.resident_bytes()
memory.release_when_idle()
blocks = [bytearray(10_000) for _ in range(10_000)]
kept = blocks[::1000] + blocks[-1:]
blocks.append(blocks)
assert memory.resident_bytes() > before + 90e6
time.sleep(0.5)  # it is still in use when the process first goes quiet
del blocks
more = [bytearray(10_000) for _ in range(1000)]
while memory.resident_bytes() > before + 30e6:
    time.sleep(0.1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc and glibc.")
def test_a_process_that_goes_quiet_gives_its_garbage_back():
    subprocess.run([sys.executable, "-c", GROWS_AND_RESTS], check=True, timeout=60)
