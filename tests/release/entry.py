"""Starts a function: that of the release in FOLDER while FOLDER/running exists, or else today's.

Usage: entry.py FOLDER
"""

import os
import sys
from pathlib import Path

folder, python = Path(sys.argv[1]), sys.executable
if (folder / "running").exists():
    python = str(folder / "venv/bin/python")
    os.chdir(folder / "source")
    # Only the sandbox's resolver, so that nothing of today's can be imported.
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0]
os.execv(python, [python, "-P", "-m", "functions_framework"])
