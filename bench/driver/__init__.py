"""What the suites share. It needs only the standard library, and imports no suite."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/bench"
PROGRAMS = BUILD / "bench"
