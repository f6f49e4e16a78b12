"""The include check fails on each kind of wrong include, and passes the right ones."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "scripts/check_includes.py"


def check(root, source, include):
    path = root / source
    path.parent.mkdir(parents=True)
    path.write_text(f"#include <vector>\n#include {include}\n")
    return subprocess.run([sys.executable, CHECK, source], cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "include", "reason"),
    [
        ("simd/norm/rows.cc", '"runtime/ops/norm.h"', "runtime/ops is not beneath simd/norm"),
        ("simd/norm/rows.cc", "<runtime/ops/norm.h>", "runtime/ops is not beneath simd/norm"),
        ("simd/vec/a-inl.h", '"simd/stats/welford.h"', "simd/stats is not beneath simd/vec"),
        ("simd/channel/a.cc", '"simd/norm/paths-inl.h"', "simd/norm is not beneath simd/channel"),
        ("simd/base/a.h", '"fusenorm/fusenorm.hpp"', "only the C headers"),
        ("simd/new/a.cc", '"simd/base/types.h"', "simd/new/a.cc is in none"),
        ("runtime/ops/a.cc", '"runtime/executor/graph/graph.h"', "is not beneath runtime/ops"),
        ("runtime/ops/a.cc", '"simd/norm/paths-inl.h"', "only kernels"),
        ("runtime/api/a.cc", '"runtime/hosts/cli/npy.h"', "npy.h is in none"),
        ("runtime/hosts/cli/a.cc", '"simd/base/failure.h"', "only the public headers"),
        ("runtime/hosts/cli/a.cc", '"runtime/hosts/python/a.h"', "only the public headers"),
        ("runtime/ops/a.cc", '"norm.h"', "whole path"),
        ("runtime/ops/a.cc", '"runtime/ops/../api/guard.h"', "whole path"),
    ],
)
def test_wrong_include_fails_with_its_place(tmp_path, source, include, reason):
    result = check(tmp_path, source, include)
    assert result.returncode == 1
    assert result.stdout.startswith(f"{source}:2: ")
    assert reason in result.stdout


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("simd/norm/direct/a.cc", '"simd/norm/paths-inl.h"'),
        ("simd/base/a.h", '"fusenorm/fusenorm.h"'),
        ("runtime/ops/a.cc", '"simd/norm/rows.h"'),
        ("runtime/hosts/cli/a.cc", '"fusenorm/model.hpp"'),
        ("tests/a.cc", '"runtime/api/guard.h"'),
    ],
)
def test_right_include_passes(tmp_path, source, include):
    assert check(tmp_path, source, include).returncode == 0
