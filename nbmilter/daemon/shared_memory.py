"""Nameless files in memory, which the daemon's processes pass around by descriptor."""

import os
import tempfile

_MEMORY_FOLDER = "/dev/shm"


def create_memory_file(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(f"nbmilter-{name}")
    # A Python that was built for an old C library, as conda-forge's is, lacks that call.
    folder = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())
