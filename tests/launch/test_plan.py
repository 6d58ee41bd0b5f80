import json

import pytest

from demoforge.launch.cli import main

DOMAIN = """(define (domain lamps) ; à la carte
  (:predicates (lit ?x) (broken ?x))
  (:action light :parameters (?x) :precondition (not (broken ?x)) :effect (lit ?x)))"""


@pytest.fixture
def files(tmp_path):
    def write(goal, encoding="utf-8", lamps=3):
        names = " ".join(f"l{index}" for index in range(lamps))
        problem = f"(define (problem p) (:domain lamps) (:objects {names})\n(:init (broken l0))\n(:goal {goal}))"
        paths = [tmp_path / "my domain.pddl", tmp_path / "problem.pddl"]
        for path, text in zip(paths, (DOMAIN, problem), strict=True):
            path.write_text(text, encoding=encoding)
        return list(map(str, paths))

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("options", [[], ["--optimal"]])
def test_a_plan_is_reported(cli, files, encoding, options):
    report = cli("plan", "task", *files("(lit l1)", encoding), *options)
    assert report == {"status": "solved", "plan": ["(light l1)"], "length": 1, "cost": 1}


def test_the_text_is_a_plan_file(files, capsys):
    assert main(["plan", "task", *files("(lit l1)")]) == 0
    assert capsys.readouterr().out == "(light l1)\n; length 1, cost 1\n"


def test_a_goal_that_holds_has_an_empty_plan(cli, files):
    assert cli("plan", "task", *files("(broken l0)"))["plan"] == []


@pytest.mark.parametrize(
    ("goal", "status"), [("(lit l0)", "unsolvable"), ("(forall (?x) (or (broken ?x) (lit ?x)))", "timeout")]
)
def test_unsolvable_and_timeout_are_told_apart(files, capsys, goal, status):
    assert main(["plan", "task", *files(goal, lamps=200), "--timeout", "0", "--json"]) == 1
    assert json.loads(capsys.readouterr().out) == {"status": status, "plan": None, "length": None, "cost": None}


def test_bad_input_names_its_cause(cli_error, files):
    assert 'problem.pddl, line 3: the object "l9"' in cli_error("plan", "task", *files("(lit l9)"))
    assert "Save the file as UTF-8" in cli_error("plan", "task", *files("(lit l1)", "utf-16"))
    assert "Give the domain first" in cli_error("plan", "task", *files("(lit l1)")[::-1])
    assert "absent.pddl" in cli_error("plan", "task", "absent.pddl", "absent.pddl")
    assert "--timeout" in cli_error("plan", "task", *files("(lit l1)"), "--timeout", "nan")
