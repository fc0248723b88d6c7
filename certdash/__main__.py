import sys

from certdash.cli.main import main

sys.exit(main())
