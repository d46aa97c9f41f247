"""`python -m kernel_redteam.cli`."""

import sys

from kernel_redteam.cli import main

if __name__ == "__main__":
    sys.exit(main())
