"""Works the extension in a build with a sanitizer: `make sanitize`.

The arguments are the path of that build, and then the parts to run, if not all. It is a script,
because the simulator cannot live in such a process. The answers are checked only loosely: the test
suite judges those.
"""

import importlib.util
import sys
import time

import numpy as np

NAME = "cuinv.backends.cpu._kernels"
spec = importlib.util.spec_from_file_location(NAME, sys.argv[1])
sys.modules[NAME] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[NAME])

np.seterr(all="ignore")
for part in sys.argv[2:] or ["warm_calls", "kernels"]:
    start = time.monotonic()
    importlib.import_module(f"sanitize.{part}").main()
    print(f"{part}: clean, in {time.monotonic() - start:.0f} s", flush=True)
