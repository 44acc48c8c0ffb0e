"""Runs the GPU tests, or any command, on the fake CUDA driver.

Usage:
    python -m dualview_testing.fake_cuda [PYTEST OPTION...]
    python -m dualview_testing.fake_cuda --run COMMAND...
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dualview_plugins.compiler import get_kernel_source

PACKAGE_DIRECTORY = Path(__file__).parent


def build_driver(directory):
    source = f'#include "threads.h"\n{get_kernel_source()}\n#include "driver.cpp"\n'
    library = f"{directory}/libcuda.so.1"
    compiler = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    # Abort on signed integer overflow and on out-of-range float casts.
    sanitizer_flags = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    build_command = [
        *compiler,
        *sanitizer_flags,
        f"-I{PACKAGE_DIRECTORY}",
        "-x",
        "c++",
        "-",
        "-o",
        library,
    ]
    subprocess.run(build_command, input=source, text=True, check=True)
    return library


with tempfile.TemporaryDirectory() as directory:
    machine_directory = str(PACKAGE_DIRECTORY / "machine")
    environment = os.environ | {
        "DUALVIEW_FAKE_CUDA": build_driver(directory),
        "DUALVIEW_CACHE": f"{directory}/cache",  # keeps fake engines out of the user's cache
        "LD_LIBRARY_PATH": directory,
        "PATH": os.pathsep.join([machine_directory, os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(
            filter(
                None,
                [
                    machine_directory,
                    str(PACKAGE_DIRECTORY.parents[1]),
                    os.environ.get("PYTHONPATH"),
                ],
            )
        ),
    }
    if sys.argv[1:2] == ["--run"]:
        command = sys.argv[2:]
    else:
        command = [
            sys.executable,
            "-m",
            "pytest",
            str(PACKAGE_DIRECTORY.parents[2] / "tests/integration/gpu"),
            *sys.argv[1:],
        ]
    sys.exit(subprocess.run(command, env=environment).returncode)
