import sys

from opserve_client._command import main

sys.exit(main())
