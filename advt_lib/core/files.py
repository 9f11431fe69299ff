"""Atomic file writes."""

import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file so that an interrupted process never leaves partial content at `path`.

    Args:
        path: The file to create or replace. Missing parent directories are created.
        content: The file's content. A string is encoded as UTF-8.

    Raises:
        OSError: If the write fails. The error names `path`, not the temporary file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
