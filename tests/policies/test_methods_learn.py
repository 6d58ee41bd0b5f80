"""Each method learns a small task from a policy that cannot do it. Budgets are in steps, so each result is seeded.

`bc`, `flow`, `iql`, `guided`, `sac` and `ppo` are in test_learning.py. `irl`, `waypoints`, `language`, `one_shot` and
`distillation` are with their other tests.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

from demoforge.launch.collect.generate import Generate
from demoforge.policies import DISTILL, FINETUNE, TRAIN, Budget, Demos, GaussianPolicy, evaluate, finetune, train
from demoforge.policies.methods.qt_opt.collector import EpisodeRequest
from demoforge.policies.methods.qt_opt.detector import SuccessDetector
from demoforge.policies.methods.qt_opt.drop_test import DropTest
from demoforge.policies.methods.qt_opt.features import TO_DESTINATION
from demoforge.policies.methods.qt_opt.scripts import ScriptedPolicy
from demoforge.policies.methods.qt_opt.subtasks import PICK_UP, success_labels
from demoforge.policies.methods.visuomotor.contrastive import pretrain
from demoforge.policies.methods.visuomotor.encoder_file import save_encoder
from demoforge.policies.methods.visuomotor.video_data import VideoDataset
from demoforge.policies.models import hub
from demoforge.policies.training import sized_for
from demoforge.sim import DemoforgeError, get_scene, make_setup
from demoforge.sim.cameras import make_cameras

CPU = torch.device("cpu")
TRAY = Path(__file__).parents[2] / "examples" / "tray.toml"
QUICK_PPO = {"steps_per_iteration": 1024, "batch_size": 256, "lr": 1e-3, "critic_warmup": 0}
QUICK_CRITICS = {"critic_warmup": 100, "batch_size": 128}


@pytest.fixture(autouse=True)
def without_validation(monkeypatch):
    """The last policy is scored, so that no lucky validation passes for learning."""
    monkeypatch.setattr("demoforge.policies.finetuning.MAX_VALIDATIONS", 1)
    monkeypatch.setattr("demoforge.policies.runs.validation.QUICK_VALIDATION", 1)
    monkeypatch.setattr("demoforge.policies.runs.validation.FULL_VALIDATION", 2)


@pytest.mark.parametrize(
    ("method", "reward", "steps", "settings"),
    [
        ("residual", "sparse", 8000, QUICK_CRITICS),
        ("world_model", "sparse", 8000, QUICK_CRITICS),
        ("rlpd", "sparse", 16_000, QUICK_CRITICS | {"lr": 1e-3}),
        ("dapg", "sparse", 12_000, QUICK_PPO),
        ("ppo", "classifier", 80_000, QUICK_PPO),
        ("ppo", "gail", 30_000, QUICK_PPO),
        ("ppo", "pofd", 30_000, QUICK_PPO),
        ("ppo", "checkpoints", 30_000, QUICK_PPO),
        ("dapg", "tracking", 12_000, QUICK_PPO),
    ],
)
def test_fine_tuning_learns_to_reach(files, method, reward, steps, settings):
    demos = Demos([files / "reach.hdf5"])
    untrained = GaussianPolicy(demos.spec, demos.time_limit)
    options = {"reward": reward, "starts": "demos" if reward == "classifier" else None, "device": "cpu"}
    run = finetune(untrained, demos, FINETUNE[method].but(**settings), Budget(steps=steps), **options)
    assert evaluate(untrained, 20).rate == 0
    assert evaluate(run.learner.policy, 40).rate >= 0.5


def test_rl_over_skills_does_better_than_their_prior(files):
    demos = TRAIN["skills"].learner_class.demos_class([files / "lift.hdf5"])
    skills = train(demos, "skills", Budget(steps=150), device="cpu").policy
    options = {"setup": make_setup("lift"), "reward": "dense", "device": "cpu"}
    method = FINETUNE["skills"].but(critic_warmup=50)
    run = finetune(skills, None, method, Budget(steps=60_000), **options)
    prior = finetune(skills, None, "skills", Budget(steps=1), **options)
    assert evaluate(run.learner.policy, 40).rate >= evaluate(prior.learner.policy, 40).rate + 0.2


def advanced(learner, updates):
    while learner.updates < updates:
        learner.advance(learner.updates / updates)
    return learner.policy


@pytest.fixture(scope="module")
def seen(tmp_path_factory, opengl):
    """Demos of `lift` through the wrist camera. A policy that ignores it succeeds once or twice in a hundred."""
    path = tmp_path_factory.mktemp("seen") / "lift.hdf5"
    Generate(task="lift", output=path, episodes=40, workers=1, cameras=("wrist",), image_size=(32,)).run()
    return path


def cloning_success(path, method, updates):
    demos = Demos([path])
    method = sized_for(method, demos)
    torch.manual_seed(0)
    return evaluate(advanced(method.learner_class(demos, CPU, method.config), updates), 20).rate


@pytest.mark.parametrize(("pose_labels", "updates"), [(True, 600), (False, 800)])
def test_pixels_learns_to_lift(seen, pose_labels, updates):
    assert cloning_success(seen, TRAIN["pixels"].but(pose_labels=pose_labels), updates) >= 0.3


def test_contrastive_learns_to_lift(seen, tmp_path):
    save_encoder(pretrain(VideoDataset([seen]), Budget(steps=100))[0], tmp_path / "encoder")
    assert cloning_success(seen, TRAIN["contrastive"].but(encoder=str(tmp_path / "encoder")), 800) >= 0.3


def test_a_pretrained_encoder_learns_to_lift(seen):
    pytest.importorskip("transformers")
    try:
        hub.model_folder("microsoft/resnet-18")
    except DemoforgeError:
        pytest.skip("ResNet-18 cannot be downloaded")
    assert cloning_success(seen, TRAIN["pretrained"], 800) >= 0.3


def test_points_learns_to_lift(tmp_path, opengl):
    pytest.importorskip("open3d")
    path = tmp_path / "clouds.hdf5"
    Generate(task="lift", output=path, episodes=20, workers=1, cameras=("wrist",), image_size=(32,), points=32).run()
    assert cloning_success(path, TRAIN["points"], 800) >= 0.3


def test_a_student_learns_to_lift_from_a_teacher(files, opengl):
    teacher = train(Demos([files / "lift.hdf5"]), "flow", Budget(steps=700), device="cpu").policy
    torch.manual_seed(0)
    config = DISTILL.but(sample_reuse=12).config
    student = DISTILL.learner_class(teacher, make_cameras("wrist", size=32), 0, CPU, config)
    assert evaluate(advanced(student, 400), 20).rate >= 0.3


def test_qt_opt_grasps_more_often_than_its_script(monkeypatch, opengl):
    def is_lifted(self, states):
        return get_scene(make_setup("lift")).evaluate_facts(states)[0].all(axis=1, keepdims=True)

    monkeypatch.setattr(DropTest, "forward", is_lifted)
    method = FINETUNE["qt_opt"].but(scripted_episodes=128)
    run = finetune(None, None, method, Budget(steps=30_000), setup=make_setup("lift"), device="cpu")
    assert evaluate(run.learner.policy, 40).rate >= 0.5  # The script has about a quarter.


def test_mt_opt_learns_to_carry_to_the_tray_from_the_easy_tasks_alone(monkeypatch, opengl):
    monkeypatch.setattr(SuccessDetector, "fit", lambda self, seeds: self)
    monkeypatch.setattr(SuccessDetector, "forward", lambda self, states: success_labels(self.scene.setup, states))
    monkeypatch.setattr("demoforge.policies.methods.qt_opt.scripts.GRASP_STD", (0.008, 0.008, 0.004))
    method = FINETUNE["mt_opt"].but(scripted_episodes=10_000, target_batches=50, episodes_per_iteration=128)
    learner = finetune(None, None, method, Budget(steps=1), setup=make_setup(TRAY), device="cpu").learner
    scene = learner.scene
    grasps = [EpisodeRequest(seed, scene.start_state(seed), 14, script=ScriptedPolicy.grasp) for seed in range(24)]
    states = np.array([attempt.final_state for attempt in learner.collector.collect(grasps)])
    lifted = states[success_labels(scene.setup, states)[:, PICK_UP]]
    attempts = learner.collector.collect([EpisodeRequest(seed, state, 8) for seed, state in enumerate(lifted)])
    distances = np.array([np.linalg.norm(each.features[[0, -1], TO_DESTINATION][:, :2], axis=1) for each in attempts])
    before, after = np.median(distances, axis=0)
    assert after < 0.8 * before
