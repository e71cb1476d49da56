"""A user whose id and context can be told from all else, and a search for what is left of them."""

import struct
from contextlib import suppress
from pathlib import Path

USER = "shop/Zoë 🦊 QZX-7731?#%2F\n"
INCOME = 51234.567891
CONTEXT = {"visitor": USER, "town": "Llanfair-KW9", "likes": ["yodel-J4V"], "income": INCOME}
_TRACES = (b"QZX-7731", b"Llanfair-KW9", b"yodel-J4V", b"%r" % INCOME, struct.pack("<d", INCOME))


def has_trace(data):
    return any(trace in data for trace in _TRACES)


def files_with_traces(folder, processes=()):
    """Also among the nameless files that these processes have open in it."""
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    for process in processes:
        for link in Path(f"/proc/{process.pid}/fd").glob("*"):
            with suppress(OSError):
                if (
                    str(target := link.readlink()).endswith(" (deleted)")
                    and folder in target.parents
                ):
                    paths[f"nameless {process.pid} {link.name}"] = link
    found = set()
    for name, path in paths.items():
        with suppress(FileNotFoundError):
            found |= {name} if has_trace(path.read_bytes()) else set()
    return found


def keys_with_traces(url):
    import redis

    with redis.Redis.from_url(url) as client:

        def value(key):
            whole = client.type(key) == b"string"
            return client.get(key) if whole else b"".join(client.hvals(key))

        return {key.decode() for key in client.scan_iter() if has_trace(key + (value(key) or b""))}


def tables_with_traces(url):
    import psycopg

    with psycopg.connect(url) as db:
        names = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        rows = {name: db.execute(f'SELECT * FROM "{name}"').fetchall() for (name,) in names}
    return {name for name, own in rows.items() if has_trace(repr(own).encode())}
