"""On a torch that lacks the private API, the public one gives the same derivatives."""

import re
import subprocess
import sys
from pathlib import Path

import cuinv.bridges.torch
from support.matrices import FULL

HERE = Path(__file__).parent


def test_this_torch_has_the_private_api():
    assert cuinv.bridges.torch.versions.support.__name__.endswith("internals")


def test_no_other_module_uses_it():
    private = re.compile(
        r"\b(torch(?!\.ops)|forward_ad|Tensor|tensor|array)(\.\w+)*\._[^_]|torch\S* import _"
    )
    package = Path(cuinv.__file__).parent
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text())]
    assert users == ["internals.py"]


def test_a_missing_name_selects_the_fallback(python):
    script = """
        import torch
        del torch._C._is_tracing
        import cuinv.bridges.torch
        print(cuinv.bridges.torch.versions.support.__name__, cuinv.inv(4 * torch.eye(1)).item())
    """
    assert python(script) == "cuinv.bridges.torch.fallback 0.25\n"


def test_the_suites_pass_on_the_fallback():
    suites = [HERE / f"test_{name}.py" for name in ("derivatives", "transforms", "compile")]
    options = ["-qx", "-p", "support.without_internals", "-m", "not torch_internals"]
    slow = "cuda or inductor or process or first_call" + ("" if FULL else " or policy or Export")
    quick = ["-k", f"not ({slow})"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *quick, *suites], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
