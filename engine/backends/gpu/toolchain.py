"""What Triton needs of the machine. It builds a small C module for each kernel, and its own errors name no remedy."""

import os
import shutil
import sysconfig
from pathlib import Path


def missing_tool() -> str | None:
    if "CC" not in os.environ and not any(map(shutil.which, ("gcc", "clang"))):
        return "Triton needs a C compiler: install gcc, or name one in CC"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Triton needs Python.h: install Python's headers, such as the package python3-dev"
    return None
