"""Robots that collect their own data, with no demos and with their reward from a camera."""

from learning_data import cpu_budget

from demoforge.policies import finetune
from demoforge.policies.self_collection.collector import Order
from demoforge.policies.self_collection.logbook import as_recorded
from demoforge.policies.self_collection.scripts import Script
from demoforge.sim import episode_seeds, make_setup


def qt_opt(folder, seed):
    """`qt_opt` on `lift`, against the randomised script that collected its first episodes."""
    output = folder / "policy.safetensors"
    run = finetune(None, None, "qt_opt", cpu_budget(30, 0.99), setup=make_setup("lift"), seed=seed, output=output)
    learner, starts = run.learner, episode_seeds("evaluation", seed)[:200]
    print(f"{run.curve[-1].seconds:.0f} s", *learner.findings(run.policy, 200)[1], sep="\n")
    most = run.policy.time_limit // run.policy.moves.stride
    scripted = learner.collector.collect(
        [Order(s, learner.scene.start_state(s), most, 0, Script.grasp) for s in starts]
    )
    print("On the script's episodes:", learner.errors(scripted).words("drop test", 200))
    return run, sum(as_recorded(learner.scene, attempt.episode).success for attempt in scripted) / 200


COMPARISONS = (qt_opt,)
