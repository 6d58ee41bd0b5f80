"""Every command in the manual parses. The tutorials and each main page's opening commands run, on shrunk budgets."""

import ast
import dataclasses
import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from demoforge.episodes import EpisodeFile
from demoforge.launch.cli import parse
from demoforge.launch.registry import COMMANDS, command_class, is_group
from demoforge.launch.run import read_steps
from demoforge.teleop.outside.env_map import read_map

from .sim import hands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
SHELLS = ("", "sh", "bash", "console")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [code for language, code in BLOCK.findall(page.read_text("utf-8")) if language in languages]


def commands(block):
    """The words after `demoforge` on each line, without the [optional parts] of a synopsis."""
    lines = re.findall(r"^[ $]*(?:\w+=\S+ )*(?:\S*/)?demoforge (.*)", block.replace("\\\n", " "), re.MULTILINE)
    split = (shlex.split(re.sub(r" \[.*?\]", "", line).partition(" > ")[0], comments=True) for line in lines)
    return [[word for word in words if word != "--json"] for words in split]


def missing_imports(nodes):
    """The names that these syntax nodes import from demoforge, and that are not there."""
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    ours = [(node.module, name.name) for node in imports if node.module.startswith("demoforge") for name in node.names]
    return [name for module, name in ours if not hasattr(__import__(module, fromlist=[name]), name)]


def save_shown_files(page):
    """Into the current folder. A launch file's training is shrunk."""
    for name, text in re.findall(r"Save this as `(\S+)`:\n\n```\w+\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        Path(name).write_text(text.replace('command = "train"', 'command = "train"\nsteps = 20'), "utf-8")


@every_page
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/\w+/([\w-]+\.md)", PAGES[0].read_text("utf-8").partition("## Manual")[2])
    assert {page.name for page in PAGES[1:]} == set(listed)


def test_the_pages_that_are_made_from_the_source_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "make_reference.py")["pages"]().items():
        assert path.read_text("utf-8") == text, "Run python docs/make_reference.py"


@every_page
def test_commands_parse(page):
    for block in blocks(page, *SHELLS):
        for words in commands(block):
            assert parse(words), words


@every_page
def test_commands_in_the_prose_name_real_options(page):
    for span in re.findall(r"`(?:demoforge )?([a-z][^`]*)`", BLOCK.sub("", page.read_text("utf-8"))):
        words = span.split()
        if (name := " ".join(words[: 1 + is_group(words[0])])) in COMMANDS:
            fields = {field.name.replace("_", "-") for field in dataclasses.fields(command_class(name))}
            assert set(re.findall(r"(?<![\w-])--([\w-]+)", span)) <= fields | {"json", "help", "from"}, span


@every_page
def test_scripts_targets_and_extras_exist(page):
    text, project = page.read_text("utf-8"), tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for name in re.findall(r"\b(?:benchmarks|examples)/[\w/]+\.(?:py|toml|sbatch|urdf)\b", text):
        assert (ROOT / name).exists() or name.endswith("NAME.toml")
    for target in re.findall(r"(?:^|`)make (\w+)(?:`|$| +#)", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text("utf-8")
    for extras in re.findall(r"(?:demoforge|\"\.)\[([a-z0-9,]+)\]", text):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


@every_page
def test_python_examples_import_what_exists_and_launch_files_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_shown_files(page)
    for code in blocks(page, "python"):
        assert missing_imports(ast.walk(ast.parse(code))) == []
    for text in blocks(page, "toml"):
        if "step" in tomllib.loads(text):
            (tmp_path / "job.toml").write_text(text, "utf-8")
            assert read_steps(tmp_path / "job.toml")


@pytest.mark.parametrize("script", sorted((ROOT / "benchmarks").rglob("*.py")), ids=lambda script: script.name)
def test_benchmarks_import_what_exists(script):
    """At the top level, since a function may run in an earlier release's interpreter."""
    assert missing_imports(ast.parse(script.read_text("utf-8")).body) == []


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder, in which learning validates on a start or two."""
    from demoforge.policies.recipes import FINETUNE

    monkeypatch.chdir(tmp_path)
    for name in (
        "policies.runs.validation.QUICK_VALIDATION",
        "policies.runs.validation.FULL_VALIDATION",
        "launch.learn.learning.FINAL_EPISODES",
    ):
        monkeypatch.setattr(f"demoforge.{name}", 2)
    monkeypatch.setattr("demoforge.episodes.video.FRAME_RATES", (1, 1))
    for name, method in FINETUNE.items():
        if hasattr(method.config, "pretrain_updates"):
            config = dataclasses.replace(method.config, pretrain_updates=20)
            monkeypatch.setitem(FINETUNE, name, dataclasses.replace(method, config=config))


def run_shrunk(words, episodes=2):
    """The planner or the example's script stands in for the person at the app, which has tests of its own."""
    if words[0] == "teleop":
        words = ["generate", *words[1:]]
        if "--env-map" in words:
            at = words.index("--env-map")
            words[at : at + 2] = ["--policy", "puck.py:expert"]
    command = parse(words)
    small = {"episodes": episodes, "steps": 20, "video_episodes": 1, "workers": 1}
    command = dataclasses.replace(command, **{name: size for name, size in small.items() if hasattr(command, name)})
    report = command.run()
    assert report.ok, words
    for written in (getattr(command, name, None) for name in ("output", "video")):
        assert written is None or written.exists(), words
    return report.values


def write_inputs(page):
    """The files that a page's reader has, or that the page shows."""
    if demos := {"imitation-and-rl.md": "demos.hdf5", "cameras.md": "states.hdf5"}.get(page.name):
        run_shrunk(["generate", "stack", "-o", demos], 4)
    for name, text in zip(("domain.pddl", "problem.pddl"), blocks(page, "lisp"), strict=False):
        Path(name).write_text(text)
    for text in blocks(page, "json")[:1]:
        Path("problems.json").write_text(text)


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("README.md", None),
        ("docs/guides/generating-demos.md", None),
        ("docs/guides/mimicgen.md", None),
        ("docs/guides/imitation-and-rl.md", None),
        ("docs/guides/cameras.md", "open3d"),
        ("docs/guides/physics-engines.md", "pybullet"),
        ("docs/guides/motion-planning.md", None),
        ("docs/guides/pddl.md", None),
    ],
)
def test_the_opening_commands_run(name, needs, folder, opengl):
    if needs:
        pytest.importorskip(needs)
    write_inputs(page := ROOT / name)
    examples = [lines for block in blocks(page, *SHELLS) if (lines := commands(block)) and lines != [["quickstart"]]]
    for words in examples[0]:
        run_shrunk(words)


@pytest.mark.parametrize(
    ("page", "leaves"),
    [
        ("reference/environment.md", "episodes"),
        ("guides/imitation-and-rl.md", "success"),
        ("guides/motion-planning.md", "motion"),
    ],
)
def test_the_python_examples_run(page, leaves, folder):
    shutil.copy(ROOT / "tests" / "fixtures" / "v1" / "policy.safetensors", "bc.safetensors")
    run_shrunk(["generate", "reach", "-n", "1", "-o", "few.hdf5"])
    names = {}
    for code in blocks(ROOT / "docs" / page, "python"):
        exec(re.sub(r"minutes=\d+", "minutes=0.1", code), names)
    assert names[leaves]


def follow_tutorial(name):
    """Save the files that it shows, and run its commands. Returns what each kind of command last reported."""
    page = ROOT / "docs" / "tutorials" / name
    save_shown_files(page)
    return {words[0]: run_shrunk(words) for block in blocks(page, "sh") for words in commands(block)}


def test_the_tutorial_from_one_demo_to_a_camera_policy(folder, opengl, monkeypatch):
    """Small models stand in for the public ones, and the planner for a teacher that has had time to learn."""
    pytest.importorskip("pyarrow")
    wall = '<geom type="box" size="{} {} .02" pos="{} {} .02"/>'.format
    sides = [wall(0.005, 0.08, x, 0) + wall(0.08, 0.005, 0, x) for x in (-0.075, 0.075)]
    bottle = (ROOT / "examples" / "models" / "bottle.xml").read_text("utf-8")
    model = "<mujoco><worldbody>{}</worldbody></mujoco>".format
    stand_ins = {
        "menagerie/universal_robots_ur5e/ur5e.xml": model(hands.mjcf_arm()),
        "menagerie/robotiq_2f85/2f85.xml": hands.four_bar(),
        "YCB_Dataset/ycb/strawberry.xml": model('<body><freejoint/><geom type="box" size=".02 .02 .02"/></body>'),
        "YCB_Dataset/ycb/bowl.xml": model("".join(sides) + '<geom type="box" size=".08 .08 .003"/>'),
        "YCB_Dataset/ycb/mustard_bottle.xml": bottle,
    }
    for name, text in stand_ins.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")
    student = "demoforge.policies.methods.estimating.student"
    monkeypatch.setattr(f"{student}.play", lambda *_: list(EpisodeFile("one.hdf5")))
    for name, size in {"ENVS": 2, "LABELLED_TOGETHER": 8, "FIRST_SAMPLES": 8}.items():
        monkeypatch.setattr(f"{student}.{name}", size)
    follow_tutorial("ur5e-camera-policy.md")
    features = json.loads(Path("fruit_dataset/meta/info.json").read_text("utf-8"))["features"]
    observed = {name for name in features if name.startswith("observation.")}
    assert observed == {"observation.state", "observation.images.front", "observation.images.wrist"}


def test_the_tutorial_of_an_outside_environment(folder):
    shutil.copytree(ROOT / "examples" / "envs", ".", dirs_exist_ok=True)
    Path("puck-venv").symlink_to(sys.prefix)
    assert read_map(Path("puck_map.toml"))
    comparison = follow_tutorial("gymnasium-environment.md")["run"]["steps"][-1]
    assert [group["seeds"] for group in comparison["groups"]] == [3, 3, 3]


def test_the_tutorial_of_an_outside_method(folder):
    reports = follow_tutorial("own-method.md")
    assert reports["policy"]["settings"]["alpha"] == 0.4
    assert [group["seeds"] for group in reports["run"]["steps"][-1]["groups"]] == [3, 3]
