"""Stops an installation on an unsupported Python with instructions, before pip's resolver fails."""

import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PythonVersionCheck(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        newest = Path(self.root, ".python-version").read_text().strip()
        if sys.version_info[:2] > tuple(map(int, newest.split("."))):
            raise SystemExit(
                f"dualview needs Python 3.10 to {newest}: ONNX Runtime and TensorRT have no build "
                f"for {sys.version_info.major}.{sys.version_info.minor} yet.\n"
                f"In the checkout, run this, which finds or downloads Python {newest}, "
                "and then install again:\n"
                "    make venv && . .venv/bin/activate"
            )
