"""Build command lines for the `dv-*` commands.

`gpu_report` imports this before anything is installed, so it uses only the standard library.
"""

import subprocess
import sys

COMMAND_MODULES = {"train": "dualview_training.cli", "export": "dualview_export.cli"}


def build_dv_command(name: str, *arguments: object) -> list[str]:
    """Return the command line of `dv-<name>`.

    It imports the command's module, so it also works with the packages only on PYTHONPATH.
    """
    module = COMMAND_MODULES.get(name, f"dualview.cli.{name}")
    return [sys.executable, "-c", f"from {module} import main; main()", *map(str, arguments)]


def run_dv_command(name: str, *arguments: object) -> None:
    """Run `dv-<name>`, and raise `CalledProcessError` if it fails."""
    subprocess.run(build_dv_command(name, *arguments), check=True)
