import pytest

from adbandit import Bandit
from adbandit.config import load_settings, make_settings
from adbandit.errors import ConfigError

FILE = """
random_share = 0.05
[trainer]
publish_every = "1m30s"
[arms.new-one]
model = "blr"
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.toml").write_text(FILE)
    return tmp_path / "a.toml"


def test_every_key_has_a_default():
    settings = load_settings(environ={})
    assert (settings.trainer.publish_every, settings.trainer.click_window) == (600, 3600)
    assert {name: (arm.model, arm.policy) for name, arm in settings.arms.items()} == {
        "default": ("hybrid-bayes", "ucb")
    }


def test_flags_beat_variables_which_beat_the_file(path):
    environ = {"ADBANDIT_RANDOM_SHARE": "0.2", "ADBANDIT_PORT": "1"}
    settings = load_settings(path, environ, port=2, host=None)
    assert (settings.random_share, settings.port, settings.trainer.publish_every) == (0.2, 2, 90)


@pytest.mark.parametrize("joint", ["_", "__"])
def test_a_variable_reaches_a_section_or_an_arm(path, joint):
    environ = {
        f"ADBANDIT_TRAINER{joint}CLICK_WINDOW": "5m",
        f"ADBANDIT_ARMS{joint}NEW_ONE{joint}HIDDEN": "[8, 4]",
    }
    settings = load_settings(path, environ)
    arm = settings.arms["new-one"]
    assert (settings.trainer.click_window, arm.hidden, arm.model) == (300, [8, 4], "blr")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(path, encoding):
    clean = load_settings(path, {})
    path.write_bytes(FILE.replace("\n", "\r\n").encode(encoding))
    assert load_settings(path, {}) == clean


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"random_shar": 1}, r"unknown key random_shar \(did you mean random_share"),
        ({"publish_every": "1m"}, "did you mean trainer.publish_every"),
        ({"arms": {"a": {"polcy": "ucb"}}}, "unknown key arms.a.polcy"),
        ({"trainer": {"publish_every": "soon"}}, "trainer.publish_every: should be a duration"),
        ({"arms": {"a": {"learn_from": ["b"]}}}, "names 'b', which is no arm"),
        ({"arms": {"a": {"share": 0}}}, "no arm would get traffic"),
        ({"arms": {"../a": {}}}, "should match pattern"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(ConfigError, match=message):
        make_settings(values)


def test_an_unknown_variable_is_named():
    with pytest.raises(ConfigError, match="unknown variable ADBANDIT_PROT"):
        load_settings(environ={"ADBANDIT_PROT": "1"})


def test_bad_toml_gives_the_line(path):
    path.write_text("port = 1\nhost = local")
    with pytest.raises(ConfigError, match="line 2"):
        load_settings(path, {})


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model": "hybrid", "dropout": 0}, "dropout = 0"),
        ({"model": "blr", "policy": "thompson", "prior_variance": 0}, "prior_variance = 0"),
        ({"model": "wide-deep"}, "has no heads"),
        ({"heads": 3}, "cannot exceed heads"),
    ],
)
def test_a_policy_that_could_not_explore_is_refused(settings, reason):
    with pytest.raises(ConfigError, match=reason):
        Bandit(**settings)
