"""Starts a function: the release's in FOLDER if its image's tag is `released`, or else today's.

Usage: entry.py FOLDER
"""

import os
import sys
from pathlib import Path

folder, python = Path(sys.argv[1]), sys.executable
if os.environ["RAYWARDEN_IMAGE"].endswith(":released"):
    python = str(folder / "venv/bin/python")
    os.chdir(folder / "source")
    # Only the sandbox's resolver, so that nothing of today's can be imported.
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0]
os.execv(python, [python, "-P", "-m", "functions_framework"])
