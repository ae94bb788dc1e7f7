import json
import subprocess
import sys

import pytest

import protectkit
from protectkit import InputError, registry


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a plugin out as pip would."""

    def install(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        (metadata := tmp_path / f"{name}-1.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[protectkit]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry._installed.cache_clear()

    yield install
    registry._installed.cache_clear()


def announcing(methods):
    return f"import protectkit\n@protectkit.hookimpl\ndef protectkit_methods():\n    return {methods}\n"


def test_list_names_every_kind(cli):
    listed = json.loads(cli("list", "--json").stdout)
    assert list(listed) == ["watermarks", "verifiers", "obstructors", "learners", "removals"]
    assert {"dw", "badnets", "ubw"} <= {entry["name"] for entry in listed["watermarks"]}


def test_options_are_listed_with_their_help(cli):
    assert "weight of the unseen domains" in cli("list", "--options").stdout


@pytest.mark.parametrize("words", [["list"], ["--help"], ["bench", "--help"]])
def test_help_and_list_do_not_import_torch(words):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "protectkit", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "click" in imported and "torch" not in imported


def test_every_public_name_resolves():
    assert all(callable(getattr(protectkit, name)) for name in protectkit.__all__)


@pytest.mark.parametrize(
    ("name", "source"),
    [("crashes", "import a_missing_package"), ("misfiles", announcing({"watermark": {"x": "y:Z"}})), ("silent", "")],
)
def test_a_broken_plugin_is_one_warning(install, cli, name, source):
    install(name, source)
    result = cli("list")
    assert result.exit_code == 0 and "badnets" in result.stdout
    assert result.stderr.startswith(f"Warning: Skipped the broken plugin '{name}'") and result.stderr.count("\n") == 1


def test_a_duplicate_name_names_both_owners(install, cli):
    install("rival", announcing({"watermarks": {"badnets": "rival:BadNets"}}))
    result = cli("list")
    assert result.exit_code == 2 and "rival" in result.stderr and "backdoorbox" in result.stderr


def test_an_installed_plugin_loads(install):
    learner = "class Mine(protectkit.FSCLearner):\n    name = 'mine'\n    def adapt(self, backbone, support): ...\n"
    install("third_party", announcing({"learners": {"mine": "third_party:Mine", "gone": "third_party:Gone"}}) + learner)
    assert issubclass(registry.load("learners", "mine"), protectkit.FSCLearner)
    with pytest.raises(InputError, match="third_party cannot load 'gone'"):
        registry.load("learners", "gone")


def test_registering_again_replaces_but_a_taken_name_is_refused():
    def define(label, base=protectkit.Obstructor):
        return type("Mine", (base,), {"name": label, "rounds": 1, "obstruct": lambda *_: None})

    protectkit.register(define("mine"))
    assert protectkit.register(define("mine")) is registry.load("obstructors", "mine")
    with pytest.raises(InputError, match="comes from both"):
        protectkit.register(define("dw", protectkit.Watermark))
    with pytest.raises(InputError, match="subclass"):
        protectkit.register(dict)


def test_an_unfinished_class_says_what_it_lacks():
    protectkit.register(type("Half", (protectkit.FSCLearner,), {"name": "half"}))
    with pytest.raises(InputError, match="does not define adapt"):
        registry.load("learners", "half")
