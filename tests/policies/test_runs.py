"""A run replaces nothing until it has finished, resumes only on the same content, and is scored on unseen starts."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from demoforge.episodes import EpisodeFile, EpisodeWriter
from demoforge.episodes.files.privacy import env_without_home, without_home
from demoforge.episodes.files.staging import reserved
from demoforge.episodes.store.writer import set_labels
from demoforge.launch.collect.generate import Generate
from demoforge.launch.learn.evaluate import _time_limit
from demoforge.policies import load_policy
from demoforge.policies.context.goals import Goal
from demoforge.policies.evaluation import unseen_seeds
from demoforge.policies.methods.flow import FlowCloning
from demoforge.policies.recipes import TRAIN as TRAIN_METHODS
from demoforge.policies.runs.provenance import describe_run
from demoforge.policies.runs.seen import SeenSeeds
from demoforge.sim.interface import GymDescription
from demoforge.sim.loading import make_setup
from demoforge.sim.seeds import episode_seeds, gym_seed
from demoforge.sim.tasks import default_time_limit

TRAIN = ("train", "d.hdf5", "--steps", 40, "--set", "hidden=8", "-o", "p.safetensors")
IMPROVE = ("improve", "p.safetensors", "--demos", "d.hdf5", "--headless", "--steps", 6, "--updates", 3, "--rounds", 1)
EVALUATION = episode_seeds("evaluation")


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "d.hdf5"
    Generate(task="reach", output=path, episodes=3).run()
    return path


@pytest.fixture(autouse=True)
def small(demos, quick_rewards, monkeypatch):
    monkeypatch.setattr("demoforge.launch.learn.learning.FINAL_EPISODES", 2)
    monkeypatch.setattr("demoforge.launch.learn.improve.FINAL_EPISODES", 2)
    monkeypatch.setattr("demoforge.policies.interactive.retraining.VALIDATION_EPISODES", 2)
    monkeypatch.setattr("demoforge.policies.runs.logging.draw_curve", lambda run, path: path.write_text("curve"))
    shutil.copy(demos, "d.hdf5")


@pytest.fixture
def interrupted(cli_error, monkeypatch):
    """Runs a command up to a Ctrl-C in this update, and returns its message."""

    def run(*words, at=25):
        update = FlowCloning.update
        calls = itertools.count()

        def counted(self, lr_scale):
            if next(calls) == at:
                raise KeyboardInterrupt
            return update(self, lr_scale)

        with monkeypatch.context() as patch:
            patch.setattr(FlowCloning, "update", counted)
            return cli_error(*words)

    return run


def contents(*patterns):
    return {path: path.read_bytes() for pattern in patterns for path in Path().glob(pattern) if path.is_file()}


def test_the_earlier_policy_and_its_record_stay_until_the_new_run_has_finished(cli, cli_error, interrupted):
    cli(*TRAIN)
    before = contents("p.safetensors", "p.run/*")
    assert "diverged" in cli_error(*TRAIN, "--overwrite", "--set", "lr=1e12")
    message = interrupted(*TRAIN, "--seed", 1, "--overwrite")
    assert "p.safetensors is unchanged" in message and "without --overwrite" in message
    assert load_policy("p.run/replacement.safetensors").provenance["seed"] == 1 and "replacement" in message
    assert before.items() <= contents("p.safetensors", "p.run/*").items()

    assert cli(*TRAIN, "--seed", 1)["resumed"]
    assert load_policy("p.safetensors").provenance["seed"] == 1
    assert Path("p.run/previous.safetensors").read_bytes() == before[Path("p.safetensors")]
    assert not list(Path("p.run").glob("re*")) and before.keys().isdisjoint(Path("p.run").glob("events*"))
    assert cli("compare", "p.safetensors")["groups"][0]["runs"][0]["status"] == "finished"


def test_a_run_that_resumes_within_the_same_second_keeps_its_earlier_log(cli, interrupted, monkeypatch):
    monkeypatch.setattr("tensorboardX.event_file_writer.time", SimpleNamespace(time=lambda: 1.8e9))
    interrupted(*TRAIN)
    logs = cli(*TRAIN)["logs"]
    events = EventAccumulator(logs).Reload().Scalars("validation_success")
    assert [event.step for event in events] == [0, 20, 40]


def test_a_run_resumes_on_the_same_content_under_any_name_and_on_no_other(cli, cli_error, interrupted):
    assert "best policy is in p.safetensors" in interrupted(*TRAIN)
    before = contents("p.safetensors", "p.run/*")
    shutil.copy("d.hdf5", "moved.hdf5")
    set_labels("d.hdf5", {"demo_0": "bad"})
    assert "another content of its demos" in cli_error(*TRAIN)
    assert "needs --encoder" in cli_error(*TRAIN, "--overwrite", "--method", "contrastive")
    assert contents("p.safetensors", "p.run/*") == before

    moved = ("train", "moved.hdf5", *TRAIN[2:])
    Path("p.safetensors").write_text("another file of the user's")
    assert "has been replaced" in cli_error(*moved)
    Path("p.safetensors").unlink()
    assert cli(*moved)["resumed"] and load_policy("p.safetensors")


def test_an_edited_method_does_not_resume(cli_error, interrupted):
    code = "from demoforge.policies.recipes import TRAIN\nmine = TRAIN['flow']\n"
    Path("mine.py").write_text(code)
    interrupted(*TRAIN, "--method", "mine.py:mine")
    Path("mine.py").write_text(code + "edited = True\n")
    assert "content of its method" in cli_error(*TRAIN, "--method", "mine.py:mine")


def test_a_run_folder_has_one_run(cli, cli_error):
    with reserved(Path("p.run"), Path("p.run")):
        assert "Another command is writing" in cli_error(*TRAIN)
    Path("p.run").touch()
    assert "in the way" in cli_error(*TRAIN)
    Path("p.run").unlink()
    cli(*TRAIN)
    assert "run folder of p.safetensors" in cli_error(*TRAIN[:-1], "p")


def test_improve_replaces_at_the_end_and_carries_on_from_the_same_content(cli, cli_error, interrupted):
    cli(*TRAIN[:3], 1, *TRAIN[4:])
    words = (*IMPROVE, "-o", "q.safetensors")
    Path("q.safetensors").write_text("earlier")
    assert "q.safetensors is unchanged" in interrupted(*words, "--overwrite", at=1)
    assert Path("q.safetensors").read_text() == "earlier"
    assert cli(*words)["resumed"] and load_policy("q.safetensors")

    set_labels("q.corrections.hdf5", {"demo_0": "bad"})
    report = cli(*words)
    assert not report["resumed"] and "labelled bad" in report["notes"][0]
    set_labels("d.hdf5", {"demo_0": "bad"})
    assert "another content of its demos" in cli_error(*words)


def stored_seeds(path):
    with EpisodeFile(path) as file:
        return [each.seed for each in file.summaries()]


def test_starts_that_were_learned_from_are_never_scored(cli, monkeypatch):
    with EpisodeFile("d.hdf5") as file:
        episode = file.read(0, states=True, extras=True)
    with EpisodeWriter("d.hdf5") as writer:
        writer.add([replace(episode, seed=EVALUATION[index]) for index in (0, 1, 3)])
    cli(*TRAIN)
    tune = ("finetune", "p.safetensors", "--method", "ppo", "--steps", 1, "--set", "envs=2", "steps_per_iteration=8")
    cli(*tune, "-o", "q.safetensors")
    for name in ("p", "q"):
        assert unseen_seeds(load_policy(f"{name}.safetensors"), 3) == [EVALUATION[index] for index in (2, 4, 5)]
    report = cli("eval", "q.safetensors", "-n", 2, "-o", "e.hdf5")
    assert "Left out 3 evaluation starts" in report["notes"][0]
    cli("eval", "q.safetensors", "-n", 2, "-o", "e.hdf5")
    assert stored_seeds("e.hdf5") == [EVALUATION[index] for index in (2, 4, 5, 6)]


def test_an_outside_demo_is_known_by_its_reset_seed():
    imported = gym_seed(EVALUATION[0])
    seen = SeenSeeds.of([7, imported, EVALUATION[2], episode_seeds("demos", 1)[1]], outside=True)
    assert seen.first_unseen(EVALUATION, 2, outside=True) == [EVALUATION[1], EVALUATION[3]]


def test_a_checkpoint_names_no_private_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    Path("mine.py").write_text("from demoforge.policies.recipes import TRAIN\nmine = TRAIN['bc']\n")
    cli("train", tmp_path / "d.hdf5", *TRAIN[2:], "--method", f"{tmp_path / 'mine.py'}:mine")
    assert tmp_path.name.encode() not in Path("p.safetensors").read_bytes()
    info = cli("policy", "info", "p.safetensors")
    assert (info["method"], info["data"][0]["path"]) == ("~/mine.py:mine", "d.hdf5")
    gym = env_without_home(GymDescription(f"{tmp_path / 'my env.py'}:make", python=str(tmp_path / "bin/python")))
    assert gym.options() == "--env '~/my env.py:make' --env-python '~/bin/python'"
    assert without_home(f"{tmp_path}2/env.py:make") == f"{tmp_path}2/env.py:make"


def test_an_outside_policy_is_not_scored_on_stored_evaluation_episodes(cli):
    Path("idle.py").write_text("def policy():\n    return lambda obs: [0.0]\n")
    env = ("--env", "Pendulum-v1", "--env-kwargs", '{"max_episode_steps": 5}', "--workers", 0)
    for _ in range(2):
        cli("eval", "idle.py:policy", *env, "-n", 2, "-o", "e.hdf5")
    assert sorted(stored_seeds("e.hdf5")) == list(EVALUATION[:4])
    cli("train", "e.hdf5", *env, *TRAIN[2:])
    cli("eval", "p.safetensors", *env, "-n", 2, "-o", "later.hdf5")
    assert sorted(stored_seeds("later.hdf5")) == list(EVALUATION[4:6])


def test_pretraining_keeps_the_earlier_encoder_and_passes_on_what_it_saw(cli, cli_error, opengl):
    Path("idle.py").write_text("def policy():\n    return lambda obs: [0.0] * 7\n")
    cameras = ("--cameras", "front", "--image-size", 32)
    cli("eval", "idle.py:policy", "--task", "reach", *cameras, "--time-limit", 8, "-n", 2, "-o", "e.hdf5")
    pretrain = ("pretrain", "e.hdf5", "-o", "encoder", "--steps")
    cli(*pretrain, 1)
    before = contents("encoder")
    assert "encoder is unchanged" in cli_error(*pretrain, 5, "--overwrite", "--set", "lr=1e12")
    assert contents("encoder") == before
    method = TRAIN_METHODS["contrastive"].but(encoder="encoder")
    seen = SeenSeeds.recorded_in(describe_run("train", method, 0, None))
    assert seen.first_unseen(EVALUATION, 1, outside=False) == [EVALUATION[2]]


def test_a_longer_goal_than_any_trained_on_gets_its_tasks_time():
    short, long = (make_setup("blocks", goal=goal, control_hz=10) for goal in ("(on a b)", "(and (on a b) (on b c))"))
    trained, told = (SimpleNamespace(time_limit=50, goals=[Goal.of(setup.task)]) for setup in (short, long))
    assert _time_limit(short, trained, trained) == 50
    assert _time_limit(long, told, trained) == _time_limit(long, None, None) == default_time_limit(long.task, 10) > 50
