"""The `jaxclf` command."""

import gc
import importlib.util
import sys

__all__ = ["main"]


def main() -> None:
    """Run the command line of this process."""
    if not all(map(importlib.util.find_spec, ("typer", "rich", "pandas", "sklearn", "filelock"))):
        sys.exit("error: The command needs its extra. Install it with: pip install 'jaxclf[cli]'")
    from jaxclf.cli.app import run
    from jaxclf.cli.cache import keep_compiled_code

    keep_compiled_code()
    status = run(sys.argv[1:])
    gc.freeze()  # Python would spend a third of a second collecting garbage on its way out.
    sys.exit(status)
