"""Large results ask the operating system for huge pages."""

from pathlib import Path

import pytest


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="this system has no huge pages"
)
@pytest.mark.parametrize(("choice", "expected"), [("1", "True\n"), ("0", "False\n")])
def test_numpys_switch_decides_for_tensors_too(python, choice, expected):
    script = f"""
        import os, re
        os.environ["NUMPY_MADVISE_HUGEPAGE"] = "{choice}"
        import cuinv, torch
        x = cuinv.inv(torch.eye(4).repeat(1 << 20, 1, 1))
        middle = x[len(x) // 2].data_ptr()
        regions = re.findall(r"^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read(),
                             re.M | re.S)
        print(*["hg" in flags.split() for start, end, flags in regions
                if int(start, 16) <= middle < int(end, 16)])
    """
    assert python(script) == expected
