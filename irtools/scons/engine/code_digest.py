"""The digest of irtools' own code, which is part of every step's signature."""

import hashlib
import importlib.util
import os
from functools import cache
from pathlib import Path

import irtools


@cache
def get_code_digest() -> str:
    """Hash irtools' source and llvmlite's version. SCons would hash only the action's bytecode."""
    digest = hashlib.sha256()
    for directory, subdirectories, file_names in os.walk(os.path.dirname(irtools.__file__)):
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        for name in sorted(file_names):
            if name.endswith(".py"):
                with open(os.path.join(directory, name), "rb") as file:
                    digest.update(file.read().replace(b"\r\n", b"\n"))
    llvmlite = importlib.util.find_spec("llvmlite")
    if llvmlite and llvmlite.origin:
        digest.update(Path(llvmlite.origin).with_name("_version.py").read_bytes())
    return digest.hexdigest()[:32]
