"""`python -m advt_lib` is the `advt` command."""

import sys

from advt_lib.cli import main

sys.exit(main())
