from pathlib import Path

import av


def test_quickstart_ends_with_a_policy_that_stacks_and_running_it_again_keeps_that(cli, require, tmp_path):
    doctor = cli("doctor")
    assert doctor["ok"] and "stack" in cli("tasks")["tasks"]
    require(doctor["checks"]["drawing"]["ok"], "OpenGL")
    report = cli("quickstart", "-o", tmp_path)
    assert report["success_rate"] >= 0.95 and report["episodes"] == 200
    assert cli("data", "info", report["demos"])["episodes"] == 500
    assert Path(report["curve"]).read_bytes().startswith(b"\x89PNG")
    with av.open(report["video"]) as video:
        assert video.streams.video[0].frames > 150
    written = {path: Path(report[path]).stat().st_mtime_ns for path in ("policy", "video")}
    assert cli("quickstart", "-o", tmp_path) == report
    assert written == {path: Path(report[path]).stat().st_mtime_ns for path in written}
