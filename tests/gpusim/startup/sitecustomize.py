"""With this folder on PYTHONPATH, every Python process starts with the simulated GPU."""

import gpusim

gpusim.install(torch=not gpusim.why_unavailable(torch=True))
