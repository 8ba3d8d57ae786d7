"""The interpreter exits cleanly while a daemon thread is at work."""

import pytest

SCRIPT = """
    import threading, time
    import numpy as np
    import cuinv

    class Lingering:
        '''Keeps the interpreter exiting for long enough that the thread asks for the GIL.'''

        def __del__(self, sleep=time.sleep):
            sleep(0.4)
            print("lingered")

    def work():
        cuinv.det(a[:1])
        started.set()
        while True:
            cuinv.det(a)

    # The matrices overlap, so that minutes of work take little memory.
    memory = np.random.default_rng(0).random(3_000_000, np.float32)
    a = np.lib.stride_tricks.as_strided(memory, (2_900_000, 128, 128), (4, 512, 4))
    {setup}
    cuinv.set_num_threads({threads})
    started = threading.Event()
    threading.Thread(target=work, daemon=True).start()
    started.wait()
    time.sleep(0.2)
    np.lingering = Lingering()  # the thread keeps this module's own names alive
"""
# A brief call asks for the GIL when it is done, and an endless one to look for Ctrl-C.
BRIEF = "a = a[:20]"
ENDLESS = ""
# Endless too, since torch's own functions abort if they ask for the GIL at exit.
ON_OPENMP = (
    "import torch; torch.set_num_threads(2); "
    "a = torch.from_numpy(memory).as_strided(a.shape, (1, 128, 1))"
)


@pytest.mark.parametrize(
    ("setup", "threads"),
    [(BRIEF, 1), (BRIEF, 2), (ENDLESS, 1), (ENDLESS, 2), (ON_OPENMP, 2)],
    ids=["brief", "brief with helpers", "endless", "endless with helpers", "endless on OpenMP"],
)
def test_a_daemon_thread_in_a_kernel(python, setup, threads):
    assert python(SCRIPT.format(setup=setup, threads=threads), timeout=120) == "lingered\n"
