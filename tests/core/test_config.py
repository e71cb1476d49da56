import os
import tomllib
from pathlib import Path

import pytest

from adbandit import Bandit
from adbandit.core.config import load_settings, make_settings
from adbandit.core.errors import ConfigError

FILE = """
random_share = 0.05
[trainer]
publish_every = "1m30s"
[arms.new-one]
model = "blr"
"""
BLR = {"model": "blr", "hidden": [8]}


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


def test_a_file_in_an_unknown_users_home_is_named():
    with pytest.raises(ConfigError, match="cannot read ~no-such-user"):
        load_settings(Path("~no-such-user/adbandit.toml"), {})


def test_a_pipe_is_refused_and_not_taken_for_an_empty_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.toml")
    with pytest.raises(ConfigError, match="is a pipe"):
        load_settings(pipe, {})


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


@pytest.mark.parametrize("end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(path, encoding, end):
    path.write_bytes(f'data_dir = "café"{FILE}'.replace("\n", end).encode(encoding))
    assert load_settings(path, {}) == make_settings(tomllib.loads(FILE) | {"data_dir": "café"})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('[Arms.New]\nPolicy = " Thompson "', {"arms": {"New": {"policy": "thompson"}}}),
        ('[arms.Model]\nmodel = "BLR"\nhidden = 8', {"arms": {"Model": BLR}}),
        ('[TRAINER]\nclick-window = "1 Hour 30 min "', {"trainer": {"click_window": 5400}}),
        ('trainer.device = "CPU"', {"trainer": {"device": "cpu"}}),
        ('" Random Share" = "0.5"', {"random_share": 0.5}),
        ('log = " kafka://k:9092 "', {"log": "kafka://k:9092"}),
        ('features.categorical = [" site "]', {"features": {"categorical": ["site"]}}),
    ],
)
def test_letter_case_and_stray_spaces_are_forgiven(path, typed, meant):
    path.write_text(typed)
    assert load_settings(path, {}) == make_settings(meant)


def test_a_variable_beats_a_key_that_is_spelt_otherwise(path):
    path.write_text("[Trainer]\nPort = 1\nLease = 3")
    trainer = load_settings(path, {"ADBANDIT_TRAINER__PORT": "2\r"}).trainer
    assert (trainer.port, trainer.lease) == (2, 3)


def test_a_password_keeps_its_spaces_and_a_path_finds_the_home_folder():
    sasl = {"sasl_mechanism": "plain", "username": "u", "password": " p "}
    settings = make_settings({"kafka": sasl, "data_dir": "~/ads"})
    assert settings.kafka.sasl_mechanism == "PLAIN"
    assert settings.kafka.password.get_secret_value() == " p "
    assert settings.data_dir == Path.home() / "ads"


@pytest.mark.parametrize(
    ("text", "environ", "flags", "message"),
    [
        ('arms.a.policy = "ubc"', {}, {}, r"a\.toml: arms\.a\.policy: .* \(got 'ubc'\)$"),
        ("port = 1", {"ADBANDIT_PORT": "x"}, {}, r"^ADBANDIT_PORT: port: .* \(got 'x'\)$"),
        ("port = 1", {}, {"port": -1}, r"^--port: Input .* \(got -1\)$"),
        ("No-Such = 1", {}, {}, r"a\.toml: unknown key No-Such$"),
        ("port = 1\nPort = 2", {}, {}, r"a\.toml: port is given twice"),
        ("random_share = true", {}, {}, "random_share: takes no true or false"),
        ('host = "localhost:80"', {}, {}, "host: should be a name or an address alone"),
        ('[arms]\npolicy = "ucb"', {}, {}, r"as in \[arms\.NAME\]"),
        ("port = 1\nlease = 10m", {}, {}, r"line 2.* in 'lease = 10m'; values are written"),
    ],
)
def test_an_error_says_where_the_value_came_from(path, text, environ, flags, message):
    path.write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_settings(path, environ, **flags)


@pytest.mark.parametrize(
    "text",
    ["API-Key = x1234", "api_key = 1234", "kafka.password = 1234", 'kafka = "kafka://u:1234@k"'],
)
def test_an_error_never_repeats_a_credential(path, text):
    path.write_text(text)
    with pytest.raises(ConfigError) as error:
        load_settings(path, {})
    assert "1234" not in str(error.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"random_shar": 1}, r"unknown key random_shar \(did you mean random_share"),
        ({"publish_every": "1m"}, "did you mean trainer.publish_every"),
        ({"arms": {"a": {"polcy": "ucb"}}}, "unknown key arms.a.polcy"),
        ({"trainer": {"publish_every": "soon"}}, "trainer.publish_every: should be a duration"),
        ({"arms": {"a": {"learn_from": ["b"]}}}, "names 'b', which is no arm"),
        ({"arms": {"a": {"share": 0}}}, "no arm would get traffic"),
        ({"arms": {"../a": {}}}, "an arm's name is a letter or digit"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(ConfigError, match=message):
        make_settings(values)


def test_an_unknown_variable_is_named():
    with pytest.raises(ConfigError, match="unknown variable ADBANDIT_PROT"):
        load_settings(environ={"ADBANDIT_PROT": "1"})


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


def test_the_variables_of_kubernetes_services_are_passed_over():
    links = {"SERVICE_HOST": "10.0.0.1", "SERVICE_PORT_HTTP": "80", "PORT": "tcp://10.0.0.1:8000"}
    links |= {"PORT_8000_TCP": "tcp://10.0.0.1:8000", "PORT_8000_TCP_ADDR": "10.0.0.1"}
    services = ("ADBANDIT", "ADBANDIT_TRAINER", "ADBANDIT_REDIS")
    environ = {f"{service}_{name}": value for service in services for name, value in links.items()}
    assert load_settings(environ=environ) == load_settings(environ={})
    assert load_settings(environ=environ | {"ADBANDIT_PORT": "9000"}).port == 9000
    with pytest.raises(ConfigError, match="ADBANDIT_PROT"):
        load_settings(environ=environ | {"ADBANDIT_PROT": "9000"})
