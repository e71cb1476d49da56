"""Small click files for tests."""

from adbandit.files.log import ClickLog
from adbandit.files.options import FileOptions


def write(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def opened(folder, content, name="log.csv", **options):
    return ClickLog([write(folder, content, name)], FileOptions(**options))


def examples(log):
    return [example for chunk in log.chunks() for example in chunk.examples]
