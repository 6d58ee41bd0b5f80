import json
from pathlib import Path

import pytest

from demoforge.launch.cli import main

LEFT, RIGHT = ([turn, 0.3, 0, -2.0, 0, 2.3, 0.8] for turn in (0.7, -0.7))
POST = {"position": [0.6, 0, 0.2], "radius": 0.05, "length": 0.6}
PROBLEM = {"start": LEFT, "goal": RIGHT, "cylinders": [POST]}
SUITE = Path(__file__).parents[3] / "shared/data/motion/panda_problems.json"


@pytest.fixture
def write(tmp_path):
    def save(*problems, **rest):
        path = tmp_path / "problèmes 1.json"
        text = json.dumps({"problems": problems, **rest}, indent=1)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return path

    return save


def test_each_kind_of_problem_gets_a_path(cli, write):
    pose = {"position": [0.45, 0.4, 0.4], "quat_xyzw": [1, 0, 0, 0]}
    held = {"boxes": [{"position": [0, 0, 0], "half_extents": [0.02, 0.02, 0.02]}]}
    file = write(
        PROBLEM,
        PROBLEM | {"upright": 0.1, "held": held, "opening": 0.04},
        {"start": RIGHT, "goal_pose": pose, "spheres": [{"position": [0.6, 0, 0.2], "radius": 0.1}]},
        {"start": LEFT, "goal_pose": pose, "straight": True},
        {"start": LEFT, "goals": [[0] * 7, RIGHT]},
    )
    paths = [result["path"] for result in cli("plan", "motion", file)["results"]]
    assert [path[0] for path in paths] == [LEFT, LEFT, RIGHT, LEFT, LEFT]
    assert len(paths[0]) > 2 and paths[0][-1] == paths[1][-1] == RIGHT and paths[4] == [LEFT, RIGHT]
    assert cli("plan", "motion", file)["results"][0]["path"] == paths[0]
    assert cli("plan", "motion", file, "--seed", 1)["results"][0]["path"] != paths[0]


def test_problems_without_a_path_say_why(write, capsys):
    middle = [0, *LEFT[1:]]
    far = {"start": LEFT, "goal_pose": {"position": [2, 0, 0]}}
    file = write(PROBLEM | {"start": middle}, PROBLEM | {"goal": middle}, far, PROBLEM)
    assert main(["plan", "motion", str(file), "--json"]) == 1
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["status"] for result in results] == [
        "start_in_collision",
        "goal_in_collision",
        "unreachable",
        "solved",
    ]
    assert results[0]["path"] is None and "touches an obstacle" in results[0]["reason"] and results[0]["seconds"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxs": []}, "unknown field `boxs`"),
        ({"start": LEFT[:6]}, "needs 7 numbers"),
        ({"start": [float("nan")] * 7}, "$.problems[0].start[0]"),
        ({"goal": None}, "needs `goal`"),
        ({"cylinders": [POST | {"radius": -1}]}, "$.problems[0].cylinders[0].radius"),
        ({"cylinders": [POST | {"quat_xyzw": [0, 0, 0, 0]}]}, "length 1"),
        ({"straight": True}, "`straight` needs"),
        ({"opening": 80}, "0.08 m"),
    ],
)
def test_a_bad_problem_is_named(cli_error, write, change, message):
    assert message in cli_error("plan", "motion", write(PROBLEM | change))


def test_bad_files_and_options_are_named(cli_error, write):
    assert "panda_joint1" in cli_error("plan", "motion", write(PROBLEM, joints=["elbow"]))
    file = write(PROBLEM)
    assert 'Did you mean "roadmap"' in cli_error("plan", "motion", file, "--planner", "roadmp")
    file.write_text('{"problems":\n[,]}')
    assert "line 2" in cli_error("plan", "motion", file)


@pytest.mark.skipif(not SUITE.exists(), reason="needs the MotionBenchMaker problems")
def test_all_of_motionbenchmaker_is_solved(cli):
    assert cli("plan", "motion", SUITE)["solved"] == 313
