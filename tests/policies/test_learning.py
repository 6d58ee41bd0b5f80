"""The learning commands, as a user types them."""

import json
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from demoforge.episodes import EpisodeFile
from demoforge.policies import Budget, Demos, finetune, load_policy, save_policy, train
from demoforge.policies.recipes import FINETUNE
from demoforge.policies.runs import validation
from demoforge.policies.tensor_files import read_tensors
from demoforge.sim import episode_seeds, make_setup


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr(validation, "QUICK_VALIDATION", 10)
    monkeypatch.setattr(validation, "FULL_VALIDATION", 20)
    monkeypatch.setattr("demoforge.launch.learn.learning.FINAL_EPISODES", 40)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("method", "steps"), [("bc", 500), ("flow", 1000), ("iql", 600)])
def test_each_offline_method_learns_to_reach(cli, files, method, steps):
    report = cli("train", files / "reach.hdf5", "-o", "p.safetensors", "--method", method, "--steps", steps)
    assert report["success_rate"] >= 0.7 and report["updates"] == steps and report["kept"] == "trained"
    assert cli("eval", "p.safetensors", "-n", 40)["success_rate"] == report["success_rate"]
    events = EventAccumulator(report["logs"]).Reload()
    assert max(event.value for event in events.Scalars("validation_success")) == pytest.approx(
        report["validation_rate"]
    )
    assert Path(report["logs"], "curve.png").exists()


@pytest.mark.parametrize("mode", ["pose", "joint"])
def test_cloning_works_in_the_absolute_action_modes(cli, mode):
    cli("generate", "reach", "-n", 100, "-o", "d.hdf5", "--action-mode", mode)
    assert cli("train", "d.hdf5", "-o", "p.safetensors", "--steps", 800)["success_rate"] >= 0.8


@pytest.mark.parametrize(("method", "steps"), [("guided", 100_000), ("sac", 40_000), ("ppo", 60_000)])
def test_rl_learns_to_reach_from_no_policy_and_no_demos(cli, method, steps):
    words = ("--task", "reach", "--reward", "dense", "--method", method, "--steps", steps, "--enough", 0.9)
    report = cli("finetune", "-o", "p.safetensors", *words)
    assert report["success_rate"] >= 0.5 and report["kept"] == "trained"


def test_the_default_improves_on_one_demo_from_sparse_reward(cli):
    cli("generate", "lift", "-n", 1, "-o", "d.hdf5")
    start = cli("train", "d.hdf5", "-o", "bc.safetensors", "--method", "bc", "--steps", 500)["success_rate"]
    words = ("bc.safetensors", "--demos", "d.hdf5", "-o", "p.safetensors", "--steps", 60_000, "--enough", 0.9)
    assert cli("finetune", *words)["success_rate"] >= max(start + 0.3, 0.7)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))],
)
@pytest.mark.parametrize("kind", ["bc", "flow"])
@pytest.mark.parametrize("method", ["guided", "residual", "ppo", "dapg", "sac", "rlpd"])
def test_any_checkpoint_takes_any_general_method(files, monkeypatch, method, kind, device):
    given = load_policy(files / f"{kind}.safetensors")
    chosen = FINETUNE[method].but(critic_warmup=0, envs=4)
    seen = []
    if hasattr(chosen.config, "steps_per_iteration"):
        chosen = chosen.but(steps_per_iteration=300)
    monkeypatch.setattr(
        validation,
        "play",
        lambda policy, seeds, env: seen.append(torch.cat([p.detach().ravel() for p in policy.parameters()])) or [],
    )
    run = finetune(given, Demos([files / "lift.hdf5"]), chosen, Budget(steps=700), starts="reverse", device=device)
    assert run.curve[-1].updates > 0 and not torch.equal(seen[0], seen[-1])
    assert run.policy.kind == ("residual" if kind == "flow" or method == "residual" else "gaussian")
    frozen = run.policy.base if run.policy.kind == "residual" else given
    assert torch.equal(frozen.network.weight0.cpu(), load_policy(files / f"{kind}.safetensors").network.weight0)


def test_the_starting_policy_is_kept_when_training_only_harms_it(files):
    demos = Demos([files / "reach.hdf5"])
    start = train(demos, "bc", Budget(steps=500), device="cpu").policy
    run = finetune(start, demos, FINETUNE["sac"].but(lr=0.05, critic_warmup=0), Budget(steps=1500), device="cpu")
    assert run.best == 0 and run.curve[-1].score.rate < run.curve[0].score.rate
    assert torch.equal(run.policy.network.weight0, start.network.weight0)
    unchanged = finetune(start, demos, FINETUNE["sac"], Budget(steps=200), device="cpu")
    assert unchanged.best == 0 and unchanged.curve[-1].score == unchanged.curve[0].score


def test_final_scores_use_no_start_that_validation_saw(cli, files, monkeypatch):
    seen, play = set(), validation.play
    monkeypatch.setattr(
        validation, "play", lambda policy, seeds, env: seen.update(seeds) or play(policy, seeds, env=env)
    )
    cli("train", files / "reach.hdf5", "-o", "p.safetensors", "--steps", 100)
    report = cli("eval", "p.safetensors", "-n", 12, "-o", "scored.hdf5", "--time-limit", 15)
    with EpisodeFile("scored.hdf5") as file:
        summaries = file.summaries()
    assert {each.seed for each in summaries} == set(episode_seeds("evaluation")[:12]) and seen
    assert seen <= set(episode_seeds("validation")[:20]) and max(each.steps for each in summaries) <= 15
    assert report["successes"] == sum(each.success for each in summaries) < 12
    assert cli("replay", "scored.hdf5", "--check")["max_drift"] == 0


def test_a_killed_run_resumes_and_only_with_the_same_options(cli_error, spawn, files):
    words = ("finetune", files / "bc.safetensors", "--demos", files / "lift.hdf5", "-o", "p.safetensors", "--enough", 2)
    process, resume = spawn(*words, "--steps", 40_000), Path("p.run/resume.safetensors")
    deadline = time.monotonic() + 240
    while not resume.exists() or len(read_tensors(resume)[1]["curve"]) < 3:
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()
        time.sleep(0.3)
    process.kill()
    process.wait()
    tensors, header = read_tensors(resume)
    reached = header["curve"][-1]["env_steps"]
    assert tensors["0.replay._extra_state"] == reached > 0 and load_policy("p.safetensors")
    assert "another method" in cli_error(*words, "--method", "sac")
    report = json.loads(spawn(*words, "--steps", reached + 200, "--json").communicate()[0])
    assert report["resumed"] and reached + 200 <= report["env_steps"] < reached + 400 and not resume.exists()
    assert "already exists" in cli_error(*words)


def test_a_policy_generates_demos_with_its_failures_if_asked(cli, cli_error, files):
    hurried = load_policy(files / "flow.safetensors")
    hurried.time_limit = 39
    save_policy(hurried, "hurried.safetensors")
    words = ("generate", "lift", "-n", 10, "--policy", "hurried.safetensors")
    report = cli(*words, "-o", "all.hdf5", "--keep-failures")
    cli(*words, "-o", "good.hdf5")
    assert report["attempts"] > 10 and sum(report["failures"].values()) == report["attempts"] - 10
    assert [cli("data", "info", name)["episodes"] for name in ("all.hdf5", "good.hdf5")] == [report["attempts"], 10]
    assert "task: lift, not stack" in cli_error(
        "generate", "stack", "-o", "x.hdf5", "--policy", files / "bc.safetensors"
    )
    assert not Path("x.hdf5").exists()


def test_bad_arguments_are_refused_before_any_training(cli, cli_error, files):
    policy, lift, reach = files / "bc.safetensors", files / "lift.hdf5", files / "reach.hdf5"
    cli("generate", "lift", "-n", 1, "-o", "joint.hdf5", "--action-mode", "joint")
    cli("generate", "lift", "-n", 1, "-o", "bad.hdf5")
    cli("data", "label", "bad.hdf5", "bad", "demo_0")
    Path("empty.hdf5").touch()
    with h5py.File(shutil.copy(lift, "nan.hdf5"), "r+") as file:
        file["data/demo_3/obs/cube_pos"][2, 0] = np.nan
    for words, message in [
        (("finetune", policy, "--demos", reach), "task: reach, not lift"),
        (("finetune", policy, "--demos", "joint.hdf5"), "action mode: joint, not delta"),
        (("finetune", policy, "--task", "stack"), "task: lift, not stack"),
        (("finetune", policy, "--demos", "nan.hdf5"), "NaN"),
        (("finetune", lift), "not a demoforge policy"),
        (("finetune", policy, "--method", "rlpd"), "Give --demos"),
        (("finetune", policy, "--starts", "reverse"), "Give --demos"),
        (("finetune", policy, "--minutes", 0), "positive number"),
        (("finetune",), "nothing to start from"),
        (("train", lift, reach), "task: lift, not reach"),
        (("train", "empty.hdf5"), "is empty"),
        (("train", "bad.hdf5"), "no usable episodes"),
        (("train", "nan.hdf5"), "demo_3"),
        (("train", lift, "--weights", 1, 2), "one positive weight"),
        (("train", lift, "--method", "bd"), "Choose from: bc, flow, iql"),
    ]:
        assert message in cli_error(*words, "-o", "out.safetensors"), words
        assert not list(Path().glob("out*"))
    assert "is an input" in cli_error("train", lift, "-o", lift, "--overwrite")


def test_imported_episodes_train_a_policy_that_asks_for_their_environment(cli, cli_error):
    random = np.random.default_rng(0)
    with h5py.File("theirs.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Theirs", "type": 1, "env_kwargs": {}})
        for index in range(10):
            demo, seen = file.create_group(f"data/demo_{index}"), random.uniform(-0.1, 0.1, (40, 2))
            demo.attrs["num_samples"], demo["obs/place"], demo["actions"] = 40, seen, 5 + 30 * seen
            demo["rewards"] = demo["dones"] = np.arange(40) // 39
    cli("data", "import", "theirs.hdf5", "-o", "ours.hdf5")
    for method in ("bc", "iql"):
        report = cli("train", "ours.hdf5", "-o", f"{method}.safetensors", "--method", method, "--steps", 300)
        assert "success_rate" not in report
        assert load_policy(f"{method}.safetensors").act({"place": [0.05, -0.02]}) == pytest.approx([6.5, 4.4], abs=0.6)
    assert "Name it with --env" in cli_error("eval", "bc.safetensors")
    assert "Name it with --env" in cli_error("finetune", "--demos", "ours.hdf5", "-o", "tuned.safetensors")


def test_finetune_from_nothing_takes_a_robot_and_a_goal(cli, cli_error, tmp_path, monkeypatch):
    monkeypatch.setattr("demoforge.launch.learn.learning.FINAL_EPISODES", 2)
    monkeypatch.setattr("demoforge.policies.runs.validation.QUICK_VALIDATION", 2)
    words = ("finetune", "-o", tmp_path / "p.safetensors", "--method", "ppo", "--steps", 1, "--goal", "(on b a)")
    assert "go with --task" in cli_error(*words)
    cli(*words, "--task", "blocks", "--robot", "ur5")
    assert load_policy(words[2]).setup == make_setup("blocks", "ur5", goal="(on b a)")
