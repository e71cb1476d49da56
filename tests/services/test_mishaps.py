"""A trainer, stepped by hand, through restores, moves, kills and an operator's orders."""

import shutil
import time
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa
import pytest
from kafka import KafkaAdminClient
from typer.testing import CliRunner

from adbandit import AdbanditError, Bandit
from adbandit.evaluation.experiment.verdict import build_report, read_figures
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import Publisher, open_log
from adbandit.storage.sqlite_log import SqliteLog
from adbandit_services.cli import app
from adbandit_services.trainer.training import Training
from tests.support.experiment import SMALL, settings_of
from tests.support.processes import eventually
from tests.support.servers import back_end

DAY = 86400.0


class Service(ExitStack):
    """Its clock starts some days ago, and its log takes events at their own times."""

    def __init__(self, folder, **stores):
        super().__init__()
        self.settings = settings_of({"default": {}}, data_dir=folder, **stores)
        self.now, self.sent, self.training = time.time() - 5 * DAY, 0, None
        self.ranker = Ranker(self.settings, lambda: self.now)

    def start(self, **changes):
        """As after a kill: nothing is saved first."""
        self.close()
        self.settings = self.settings.model_copy(update=changes)
        self.log = self.enter_context(closing(self._open_log()))
        self.publisher = self.enter_context(Publisher(self.settings, "default"))
        self.training = self.enter_context(
            closing(Training(self.settings, self.publisher, self.log))
        )
        return self

    def _open_log(self):
        if self.settings.log:
            return open_log(self.settings)
        path, storage = self.settings.data_dir / "events.db", self.settings.storage
        return SqliteLog(path, storage.retention, storage.log_bytes, lambda: self.now)

    def show(self, count, every, ad="a"):
        """With a click on one in `every`. Returns the impressions' ids."""
        shown, messages = [], []
        for number in range(count):
            self.sent, self.now = self.sent + 1, self.now + 1
            messages.append(
                self.ranker.rank({"request_id": self.sent, "candidates": [{"id": ad}]}).message
            )
            shown.append({"request_id": self.sent, "ad_id": ad})
            messages += self.ranker.feedback(
                [shown[-1] | {"event": "click"}] * (number % every == 0)
            )
        self.log.append(messages)
        return shown

    def tell(self, shown, event):
        self.log.append(self.ranker.feedback([ids | {"event": event} for ids in shown]))

    def wait(self, seconds):
        for _ in range(2):
            self.read()
            self.now += seconds / 2
            self.tell([{"request_id": "none", "ad_id": "none"}] * 5, "dismiss")
        self.read()

    def read(self):
        def done():
            return not self.training.step() and not len(self.training.pipeline.join.pending)

        eventually(done)

    def trained(self):
        """Of the version that serves, once all is read and saved."""
        self.read()
        self.training.finish()
        catalog = self.publisher.catalog()
        return tuple(dict(catalog.find(catalog.serving).trained).values())

    def ctr(self, ad="a"):
        data = self.publisher.registry.snapshot("default", self.publisher.catalog().serving)
        (ranker := Ranker(self.settings)).load("default", Snapshot.from_bytes(data))
        return ranker.rank({"candidates": [{"id": ad}]}).response.ads[0].ctr

    def warnings(self):
        figures = {"default": read_figures(self.publisher.registry.figures("default"))}
        catalogs = {"default": self.publisher.catalog()}
        return " ".join(build_report(self.settings, figures, catalogs, time.time()).warnings)

    def command(self, *args):
        flags = [*map(str, args), f"--data-dir={self.settings.data_dir}"]
        return CliRunner().invoke(app, flags, catch_exceptions=False)


@pytest.fixture
def service(tmp_path):
    with Service(tmp_path / "data") as service:
        yield service.start()


@pytest.mark.parametrize("store", ["kept", "behind", "missing", "ahead", "damaged"])
def test_whatever_became_of_the_outcome_store_each_sale_and_retraction_counts_once(
    service, store, tmp_path
):
    def copy(name, source, target):
        service.close()
        shutil.copy(source / name, target / name)
        service.start()

    folder, data = service.publisher.folder, service.settings.data_dir
    first = service.show(100, 2)
    service.wait(DAY)
    service.tell(first[:20:2], "conversion")
    assert service.trained() == (100, 50, 10)
    copy("outcomes.db", folder, tmp_path)
    second = service.show(100, 2)
    service.wait(DAY)
    service.tell(first[:4], "retract")
    service.tell(first[10:30:2] + second[:10:2], "conversion")
    assert service.trained() == (196, 98, 18)
    copy("models.db", data, tmp_path)
    service.tell(first[20:40:2], "conversion")
    service.tell(first[:8], "retract")
    service.read()
    if store == "ahead":
        service.trained()
        copy("models.db", tmp_path, data)
    service.close()
    if store == "behind":
        copy("outcomes.db", tmp_path, folder)
    if store == "missing":
        (folder / "outcomes.db").unlink()
    if store == "damaged":
        (folder / "outcomes.db").write_bytes(b"damaged" * 1000)
        with pytest.raises(AdbanditError, match="damaged"):
            service.start().read()
    service.start().tell(first[:50:2] + second[:20:2], "conversion")
    assert service.trained() == (192, 96, 31)


def test_a_rollback_keeps_the_retractions_and_a_pin_warns(service):
    service.show(2000, 50)
    service.trained()
    farm = service.show(300, 1)
    assert service.trained() == (2300, 340, 0) and service.ctr() > 0.1
    service.wait(DAY)
    assert (
        "Retracted 300" in service.command("retract", "--since", service.now - DAY - 299.5).stdout
    )
    assert service.trained() == (2000, 40, 0)
    assert not service.command("models", "pin", 1).stderr
    assert "retracted later" in service.command("models", "pin", 2).stderr
    assert service.trained() == (2300, 340, 0) and "retracted later" in service.warnings()
    service.command("models", "unpin")
    service.command("models", "rollback", 2)
    service.training.report()
    assert service.ctr() == pytest.approx(0.02, rel=0.25)
    service.start().tell(farm, "retract")
    assert service.trained() == (2000, 40, 0)


def test_going_back_and_forth_between_versions_takes_a_farm_back_just_once(service):
    def roll_back(version):
        service.command("models", "rollback", version)
        return service.trained()

    service.show(2000, 50)
    service.trained()
    farm = service.show(300, 1)
    service.trained()
    roll_back(1)
    service.show(100, 50)
    assert service.trained() == (2100, 42, 0) and roll_back(2) == (2300, 340, 0)
    roll_back(3)
    service.tell(farm, "retract")
    assert service.trained() == (2100, 42, 0) and roll_back(2) == (2000, 40, 0)


def test_publishing_does_not_give_up_a_warm_start_unasked(service, notebook, tmp_path):
    service.close()
    (file := tmp_path / "old.csv").write_text("ad_id,click\n" + "a,1\na,0\na,0\n" * 100)
    (config := tmp_path / "small.toml").write_text('[arms.default]\nmodel = "blr"\nhash_bits = 12')
    service.command("train", file, "--config", config)
    with pytest.raises(AdbanditError, match=r"from files.*replace=True"):
        notebook.publish(config, service.settings.data_dir)
    notebook.train(file)
    assert [notebook.publish(config, service.settings.data_dir) for _ in range(2)] == [2, 3]


@pytest.mark.parametrize("after", [50, 500], ids=["shorter", "longer"])
def test_after_the_log_is_restored_every_new_event_is_learnt(service, after, tmp_path, caplog):
    events = service.settings.data_dir / "events.db"
    old = service.show(100, 5)
    service.close()
    shutil.copy(events, tmp_path)
    service.start().show(200, 5)
    assert service.trained() == (300, 60, 0)
    service.close()
    shutil.copy(tmp_path / "events.db", events)
    service.start().show(after, 5)
    service.tell(old[1:3], "click")
    assert service.trained() == (300 + after, 62 + after // 5, 0)
    assert "lost 240 events" in caplog.text and "lost 240 events" in service.warnings()
    assert service.start().trained() == (300 + after, 62 + after // 5, 0)


@pytest.mark.servers
def test_a_move_to_kafka_loses_no_late_click_and_a_topic_made_anew_is_told(service):
    service.now = time.time() - 1000
    early = service.show(100, 5)
    service.trained()
    unread = service.show(50, 5)
    with back_end("kafka+redis") as stores:
        moved = settings_of({"default": {}}, **stores)
        service.start(**{name: getattr(moved, name) for name in stores})
        service.tell(early[1:4] + unread[1:3], "click")
        service.tell(early[:1], "conversion")
        service.show(50, 5)
        assert service.trained() == service.start().trained() == (200, 45, 1)
        assert not service.warnings()
        with closing(KafkaAdminClient(bootstrap_servers=stores["log"][8:])) as admin:
            admin.delete_topics([topic := f"{moved.kafka.topic_prefix}.events"])
            eventually(lambda: topic not in admin.list_topics())
        service.start().show(50, 5)
        assert service.trained() == (250, 55, 1) and "lost 66 events" in service.warnings()
        service.close()


@pytest.fixture
def notebook():
    bandit, rng = Bandit(**SMALL), np.random.default_rng(0)
    bandit.train(pa.table({"ad_id": ["b"] * 2000, "click": rng.random(2000) < 0.1}))
    return bandit


def test_a_published_model_learns_the_arm_s_log_on_top(service, notebook):
    service.show(900, 3)
    service.trained()
    service.show(300, 3)
    service.read()  # which no checkpoint has yet
    version = notebook.publish(data_dir=service.settings.data_dir)
    assert service.publisher.catalog().serving == version
    assert (service.ctr("a"), service.ctr("b")) == pytest.approx((1 / 3, 0.1), rel=0.2)
    service.show(300, 3)
    assert service.trained() == (1500, 500, 0) and service.ctr("b") == pytest.approx(0.1, rel=0.2)
    assert not service.training.pipeline.figures().rolled_back


def test_where_the_log_has_lost_some_publishing_needs_replace(service, notebook):
    service.show(30, 3)
    service.show(10, 3)
    service.trained()
    service.log.discard(40)
    with pytest.raises(AdbanditError, match=r"learnt 40 impressions.*replace=True"):
        notebook.publish(data_dir=service.settings.data_dir)
    notebook.publish(data_dir=service.settings.data_dir, replace=True)
    service.show(30, 3)
    assert service.trained() == (30, 10, 0)
