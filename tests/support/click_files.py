"""Small click files for tests."""

import io
import json
import zipfile

import pyarrow.parquet as pq

from adbandit.datasets.log import ClickLog
from adbandit.datasets.options import FileOptions
from adbandit.model.features import Example

CLEAN = """ad_id,city,spend,member,click
007,Köln,1250.5,true,1
12,São Paulo,,false,0
12,Leeds,-3,true,0
"""
EXPECTED = [
    Example({"city": "Köln", "spend": 1250.5, "member": True}, "007", {}, True),
    Example({"city": "São Paulo", "member": False}, "12", {}, False),
    Example({"city": "Leeds", "spend": -3, "member": True}, "12", {}, False),
]
RECORDS = [{"ad_id": row.ad_id, **row.context, "click": row.click} for row in EXPECTED]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def parquet(table):
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def write(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def opened(folder, content, name="log.csv", **options):
    return ClickLog([write(folder, content, name)], FileOptions(**options))


def examples(log):
    return [example for chunk in log.chunks() for example in chunk.examples]
