"""Small things to put into stores."""

from types import SimpleNamespace

from adbandit.core.events import Message
from adbandit.core.wire.schema import Trained
from adbandit.storage import replay


def numbered(count, start=0, keys=7):
    return [Message(f"key-{i % keys}", b"%d" % i) for i in range(start, start + count)]


def values(log, start=None, until=None):
    return [record.value for page in replay(log, start, until) for record in page.records]


def publish(publisher, data=None, held=None):
    """Save bytes as the next version; the registry never looks inside a model."""
    number = publisher.next_version()
    model = SimpleNamespace(
        version=number,
        created=float(number),
        trained=Trained(impressions=number),
        to_bytes=lambda: b"model %d" % number if data is None else data,
    )
    publisher.save(b"checkpoint %d" % number, model, held)
    return number
