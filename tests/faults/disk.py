"""A small filesystem of its own for the state folder, to fill or to make read-only."""

import contextlib
import subprocess
import threading


def _mount(*arguments):
    subprocess.run(["mount", *arguments], check=True, capture_output=True)


def _unmount(folder):
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def own_filesystem(folder):
    """Yields False, and leaves a plain folder, where mounting is refused."""
    folder.mkdir()
    try:
        _mount("-t", "tmpfs", "-o", "size=400M,mode=0700", "nbmilter-state", folder)
    except subprocess.CalledProcessError:
        yield False
        return
    try:
        yield True
    finally:
        _unmount(folder)


@contextlib.contextmanager
def full(folder):
    """As if a runaway log took all the space, and then any that was freed."""
    assert folder.is_mount()
    ballast, finished = folder / "ballast", threading.Event()

    def fill(file):
        with contextlib.suppress(OSError):
            while True:
                file.write(bytes(2**20))

    def keep_full(file):
        while not finished.wait(0.005):
            fill(file)

    with ballast.open("wb", buffering=0) as file:
        fill(file)
        filler = threading.Thread(target=keep_full, args=[file])
        filler.start()
        try:
            yield
        finally:
            finished.set()
            filler.join()
            ballast.unlink()


@contextlib.contextmanager
def read_only(folder):
    """Linux allows this only while no file there is open for writing."""
    _mount("-o", "remount,ro", folder)
    try:
        yield
    finally:
        _mount("-o", "remount,rw", folder)


@contextlib.contextmanager
def read_only_for_new_files(folder):
    """Files that are open stay writable."""
    _mount("--bind", "-o", "ro", folder, folder)
    try:
        yield
    finally:
        _unmount(folder)
