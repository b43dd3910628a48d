"""Where results and pages are written, and how."""

import os
import re
import stat
import uuid
from pathlib import Path


def local_path(path: str | os.PathLike[str]) -> Path:
    if re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path)):
        raise ValueError(f"{path} is a URL, but only local paths are read and written. Use one, and copy the files.")
    return Path(path).expanduser()


def write_atomically(path: str | os.PathLike[str], *texts: str) -> Path:
    """A reader, or a crash, finds the old file or the new one and never a part of either. Links and modes stay."""
    path = local_path(path)
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_text("".join(texts), encoding="utf-8")
        return path
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    partial = real.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x", encoding="utf-8") as file:
            if real.exists():
                partial.chmod(stat.S_IMODE(real.stat().st_mode))
            file.writelines(texts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    finally:
        partial.unlink(missing_ok=True)
    return path
