"""`language`, `one_shot` and `distillation`: their commands, and that only their context tells them the goal."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from demoforge.episodes import EpisodeFile, EpisodeWriter
from demoforge.launch.collect.generate import Generate
from demoforge.launch.collect.histories import Histories
from demoforge.planners import Planner
from demoforge.policies import Budget, Demos, load_policy, save_policy, train
from demoforge.policies.configs.imitation import DistillationConfig
from demoforge.policies.context.goals import Goal, Goals, ObjectFeaturizer
from demoforge.policies.context.sentences import embed
from demoforge.policies.data.features import SceneFeaturizer
from demoforge.policies.methods.distillation.evolution import EvolutionStrategy
from demoforge.policies.methods.distillation.hidden_goals import WRONG_GUESS, HiddenGoalTask
from demoforge.policies.methods.distillation.transformer import Distillation, DistilledPolicy
from demoforge.policies.methods.one_shot import OneShotPolicy
from demoforge.sim import DemoforgeError, get_scene, make_setup

COLORS = ("red", "green", "blue")
BALL = '[objects.{0}]\nsphere = 0.04\nkind = "marker"\nx = [0.4, 0.6]\ny = [-0.15, 0.15]\nz = 0.2\n'


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr("demoforge.policies.runs.validation.QUICK_VALIDATION", 2)
    monkeypatch.setattr("demoforge.policies.runs.validation.FULL_VALIDATION", 4)
    monkeypatch.setattr("demoforge.launch.learn.learning.FINAL_EPISODES", 12)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def balls(tmp_path_factory):
    """A task file and demos for reaching each of three balls, and histories of searching for a hidden one."""
    folder = tmp_path_factory.mktemp("balls")
    for color in COLORS:
        head = f'words = "touch the {color} ball"\ngoal = ["tool-at {color}"]\n'
        (folder / f"{color}.toml").write_text(head + "".join(map(BALL.format, COLORS)))
        Generate(
            task=str(folder / f"{color}.toml"),
            output=folder / f"{color}.hdf5",
            episodes=2 if color == "blue" else 50,
            workers=1,
        ).run()
    (folder / "spot.toml").write_text('goal = ["tool-at ball"]\n' + BALL.format("ball"))
    Histories(str(folder / "spot.toml"), folder / "histories.hdf5", 12, 16).run()
    return folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A tiny BERT with random weights."""
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    folder = tmp_path_factory.mktemp("bert")
    words = ["[UNK]", "[CLS]", "[SEP]", "touch", "the", "ball", *COLORS]
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    transformers.BertModel(config).save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizers.BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    return folder


def starts(setup, count=4):
    scene = get_scene(setup)
    return scene.observe(np.array([scene.start_state(seed) for seed in range(count)]))


def test_features_cannot_tell_goals_apart_though_ordinary_ones_can():
    setups = [make_setup("blocks", goal=goal) for goal in ("(on a b)", "(on c a)", "(holding b)")]
    ordinary = [SceneFeaturizer(get_scene(setup))(starts(setup)) for setup in setups]
    assert not np.array_equal(ordinary[0], ordinary[1])
    for setup in setups[1:]:
        assert np.array_equal(ObjectFeaturizer(setup)(starts(setup)), ObjectFeaturizer(setups[0])(starts(setups[0])))


@pytest.mark.parametrize("task", ["drawer", "handover"])
def test_each_object_has_its_own_columns(task):
    setup = make_setup(task)
    features = ObjectFeaturizer(setup)
    obs = starts(setup)
    for index, body in enumerate(setup.task.objects):
        if body.observed:
            changed = (features(obs | {f"{body.name}_pos": obs[f"{body.name}_pos"] + 0.01}) != features(obs)).any(0)
            assert set((np.flatnonzero(changed) - features.global_dim) // features.object_dim) == {index}


def test_one_shot_knows_no_object_by_name_and_never_sees_the_goal_that_scores_it(balls):
    with EpisodeFile(balls / "red.hdf5") as file:
        setup = file.setup
        demo = file.read(0)
    torch.manual_seed(0)
    policy = OneShotPolicy(setup, 100, [Goal.of(setup.task)], (16,), 2)
    obs = starts(setup)
    for parameter in policy.parameters():
        torch.nn.init.normal_(parameter, std=0.2)

    def swapped(obs):
        return obs | {"red_pos": obs["blue_pos"], "blue_pos": obs["red_pos"]}

    actions = policy.shown(demo).act(obs)
    other = dataclasses.replace(demo, obs=swapped(demo.obs))
    assert policy.shown(other).act(swapped(obs)) == pytest.approx(actions, abs=1e-5)
    assert np.abs(policy.shown(other).act(obs) - actions).max() > 1e-3
    assert np.array_equal(policy.shown(demo, make_setup(balls / "green.toml").task).act(obs), actions)


def test_one_shot_follows_a_demo_of_a_goal_that_it_never_trained_on(cli, cli_error, balls):
    words = ("--method", "one_shot", "-o", "p.safetensors", "--steps", 800)
    report = cli("train", balls / "red.hdf5", balls / "green.hdf5", *words)
    evaluate = ("eval", "p.safetensors", "-n", 12)
    again = cli(*evaluate)
    assert again["successes"] == report["successes"] == sum(goal["successes"] for goal in again["goals"])
    assert cli(*evaluate, "--demo", balls / "blue.hdf5", "-o", "blue.hdf5")["success_rate"] >= 0.75
    assert cli(*evaluate, "--demo", balls / "red.hdf5", "--task", balls / "blue.toml")["success_rate"] <= 0.25
    assert cli("generate", balls / "green.toml", "--policy", "p.safetensors", "-n", 4, "-o", "g.hdf5")["attempts"] <= 6
    assert "never trained on that goal" in cli_error(*evaluate, "--task", balls / "blue.toml")
    assert "holds one goal" in cli_error(*evaluate, "-o", "all.hdf5")
    assert "same objects" in cli_error(*evaluate, "--demo", balls / "histories.hdf5")
    assert "--words is for a policy from --method language" in cli_error(*evaluate, "--words", "red")


def test_language_does_what_it_is_told(cli, cli_error, balls, encoder):
    words = ("--method", "language", "--encoder", encoder, "-o", "p.safetensors", "--steps", 800)
    assert cli("train", balls / "red.hdf5", balls / "green.hdf5", *words)["success_rate"] >= 0.75
    evaluate = ("eval", "p.safetensors", "-n", 12, "--encoder", encoder)
    green = (*evaluate, "--task", balls / "green.toml", "--words")
    assert cli(*green, "the green ball touch")["success_rate"] >= 0.75
    assert cli(*green, "the red ball touch")["success_rate"] <= 0.25
    assert "Say what they mean" in cli_error(*evaluate, "--words", "green")
    assert "1 to 2,000 characters" in cli_error(*green, " ")
    assert "512 tokens" in cli_error(*green, "a " * 600)
    policy = load_policy("p.safetensors")
    assert str(encoder.parent) not in json.dumps(policy.options())
    save_policy(policy.told("\ufeff Touch the  GREEN ball\r\n", encoder=str(encoder)), "green.safetensors")
    assert torch.allclose(load_policy("green.safetensors").prompts[0], policy.prompts[1], atol=1e-6)
    policy.prompts.neg_()
    with pytest.raises(DemoforgeError, match="reads words otherwise"):
        policy.told("green", encoder=str(encoder))


def test_minilm_puts_a_paraphrase_nearest_to_its_meaning():
    try:
        asked, *known = embed(["pick up the green cube", *(f"Lift the {color} block." for color in COLORS)])
    except DemoforgeError as error:
        pytest.skip(str(error))
    assert np.argmax([asked @ each for each in known]) == 1


def test_files_that_cannot_teach_goals_are_refused(cli_error, balls, encoder):
    def refusal(method, *files):
        more = ["--encoder", encoder] if method == "language" else []
        return cli_error("train", *files, "--method", method, "-o", "p.safetensors", *more)

    red = balls / "red.hdf5"
    with EpisodeFile(balls / "blue.hdf5") as file:
        for name, words in (("mute.hdf5", ""), ("alike.hdf5", "Touch the RED ball")):
            with EpisodeWriter(name, Goal("blue", words, file.setup.task.goal).apply_to(file.setup)) as writer:
                writer.add([file[0]])
    assert "two different goals" in refusal("one_shot", red, red)
    assert "same objects" in refusal("one_shot", red, balls / "histories.hdf5")
    assert "has no words" in refusal("language", red, "mute.hdf5")
    assert "read the same" in refusal("language", red, "alike.hdf5")
    assert "has no hidden goal" in refusal("distillation", red)
    assert "no goal to hide" in cli_error("histories", "stack", "-o", "h.hdf5")


@pytest.mark.parametrize("task", ["reach", "push"])
def test_a_hidden_goal_is_not_observed_or_drawn_and_changes_no_action(task):
    hidden = HiddenGoalTask(make_setup(task, reward="dense"))
    scene = get_scene(hidden.setup)
    guess = np.full((1, hidden.goal_dim), 0.2)
    state = scene.start_state(0)[None]
    moved = hidden.with_markers(state, hidden.marker_positions(guess))
    assert all(np.array_equal(value, scene.observe(moved)[key]) for key, value in scene.observe(state).items())
    assert scene.part_poses(state[0])[-len(scene.names) :, 2].min() < -1

    def attempt(goal):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                scene, "start_state", lambda seed: hidden.with_markers(state, hidden.marker_positions(goal))[0]
            )
            return next(hidden.search(Planner(hidden.visible_scene.setup), lambda history, noise: guess, [0], 1, 200))[
                0
            ]

    near = attempt(guess - 0.4)
    far = attempt(guess - 0.8)
    found = attempt(guess)
    assert np.array_equal(near.actions, far.actions) and near.failure == WRONG_GUESS and found.success
    assert hidden.summarise(far)[-2] < hidden.summarise(near)[-2] < hidden.summarise(found)[-2] == 0
    assert hidden.summarise(near)[:-2] == pytest.approx(guess[0], abs=0.15)


def test_the_evolution_strategy_matches_a_worked_example():
    learner = EvolutionStrategy(np.array([0.5, 1.0]), std=0.5, growth=2, decay=0.25)
    noise = np.array([[1.0, -1.0]])
    history = np.array(
        [[[0, 0, -0.5, 0], [0.2, 0.4, -0.3, 0], [0.4, 0.4, -0.4, 0], [0.1, 0.5, 0, 1], [0.3, 0.7, 0, 1]]]
    )
    assert learner(history[:, :0], noise)[0] == pytest.approx([0.25, -0.5])
    assert learner(history[:, :3], noise)[0] == pytest.approx([0.2 + 0.125, 0.4 - 0.25])
    assert learner(history, noise)[0] == pytest.approx([0.2, 0.6])


def test_the_transformer_reads_only_earlier_tries():
    torch.manual_seed(0)
    policy = DistilledPolicy(HiddenGoalTask(make_setup("reach")).setup, 100, (8,), 8, 6, 16, 2)
    history = torch.randn(2, 6, 5)
    changed = history.index_add(1, torch.tensor([3]), torch.ones(2, 1, 5))
    differs = (policy.predict(history)[0] - policy.predict(changed)[0]).abs().amax((0, 2)) > 1e-6
    assert differs.tolist() == [False] * 4 + [True] * 3


def test_histories_are_ordinary_episodes_that_improve_and_resume(cli, balls):
    words = ("histories", balls / "spot.toml", "-o", "h.hdf5", "--tries", 16)
    assert [cli(*words, "-n", count)["added"] for count in (1, 2, 2)] == [1, 1, 0]
    assert cli("replay", "h.hdf5", "--check")["max_drift"] == 0
    with EpisodeFile("h.hdf5") as resumed, EpisodeFile(balls / "histories.hdf5") as whole:
        assert resumed.summaries() == whole.summaries()[:32] and "ball_pos" not in whole.read(0).obs
        rewards = np.array([whole.read(index).rewards[-1] for index in range(len(whole))]).reshape(12, 16)
    assert rewards[:, -4:].mean() > rewards[:, :4].mean() + 0.3


def test_a_batch_keeps_each_history_in_order(balls):
    learner = Distillation(Demos([balls / "histories.hdf5"]), torch.device("cpu"), DistillationConfig())
    learner._histories[..., -2] = torch.arange(16) + 100 * torch.arange(12)[:, None]
    history, valid = learner.sample_histories()
    assert history.shape == (32, 8, 4) and valid.all()
    assert (history[..., -2].diff() > 0).all() and (history[:, -1, -2] // 100 == history[:, 0, -2] // 100).all()


def test_a_distilled_policy_gets_nearer_with_frozen_weights(cli, cli_error, balls):
    cli("train", balls / "histories.hdf5", "--method", "distillation", "-o", "p.safetensors", "--steps", 400)
    evaluate = ("eval", "p.safetensors", "-n", 16)
    rewards = []
    for tries in (1, 12):
        report = cli(*evaluate, "--tries", tries, "-o", f"{tries}.hdf5")
        assert len(report["success_by_try"]) == tries and report["success_by_try"][-1] == report["success_rate"]
        with EpisodeFile(f"{tries}.hdf5") as file:
            rewards.append(np.mean([episode.rewards[-1] for episode in file]))
    assert rewards[1] > rewards[0] + 0.15
    assert "over several tries" in cli_error(*evaluate, "--view")
    assert "over several tries" in cli_error("finetune", "p.safetensors", "-o", "tuned.safetensors", "--enough", 0)
    assert not list(Path().glob("tuned*"))


@pytest.mark.parametrize("method", ["one_shot", "distillation"])
def test_an_interrupted_run_resumes(balls, tmp_path, method):
    def stop(run):
        if len(run.curve) == 2:
            raise KeyboardInterrupt

    files = [balls / "red.hdf5", balls / "blue.hdf5"]
    demos = Goals(files) if method == "one_shot" else Demos([balls / "histories.hdf5"])
    arguments = (demos, method, Budget(steps=8))
    resume = (tmp_path / "resume.safetensors", {})
    with pytest.raises(KeyboardInterrupt):
        train(*arguments, resume=resume, watch=stop)
    run = train(*arguments, resume=resume)
    assert run.restored == 2 and run.curve[-1].updates == 8
