"""How the programs in the agent's image end when they fail."""

import sys
from collections.abc import Callable

from lbforge.errors import LbforgeError


def run_main(main: Callable[[list[str]], None]) -> None:
    try:
        main(sys.argv[1:])
    except LbforgeError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
