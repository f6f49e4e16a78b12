"""What a model holds in memory with accelerate, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

# With this threshold the C library returns what is freed, so the peak is that of live memory.
PROGRAM = """
import ctypes, sys, fusenorm.torch, published
ctypes.CDLL(None).mallopt(-3, 65536)
def kibibytes(name):
    return int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
before = kibibytes("VmRSS")
model, run = getattr(published, sys.argv[1])()
if sys.argv[2:]:
    assert "stack of" in str(fusenorm.torch.accelerate(model))
run()
print(kibibytes("VmHWM") - before)
"""


def peak(*arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    return int(subprocess.check_output(command, cwd=Path(__file__).parent))


@pytest.mark.parametrize("job", ["ner", "smollm2"])
def test_a_large_models_peak_is_within_1_1_of_the_plain_ones(job):
    plain, ours = peak(job), peak(job, "accelerate")
    print(f"\n{job}: {ours >> 10} MiB, against {plain >> 10}")
    assert ours <= 1.1 * plain
