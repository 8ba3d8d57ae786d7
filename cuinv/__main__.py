import sys

from cuinv.cli import main

sys.exit(main())
