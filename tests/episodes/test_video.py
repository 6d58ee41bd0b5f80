import av
import numpy as np
import pytest

from demoforge.episodes.video import LINGER, write_video
from demoforge.sim import DemoforgeError, get_scene, make_setup

pytestmark = pytest.mark.usefixtures("opengl")


def sweep(scene, seconds):
    states = np.tile(scene.start_state(0), (round(seconds * scene.setup.control_hz) + 1, 1))
    states[:, scene.layout.joint_pos] = np.linspace(-1, 1, len(states))
    return states


@pytest.mark.parametrize("control_hz", [5, 20, 100])
def test_a_film_runs_in_real_time_and_plays_in_browsers(tmp_path, control_hz):
    scene, path = get_scene(make_setup("stack", control_hz=control_hz)), tmp_path / "ein Film é.mp4"
    write_video(path, scene, [sweep(scene, 0.4), sweep(scene, 0.2)], size=(96, 64))
    with av.open(path) as film:
        stream = film.streams.video[0]
        assert (stream.codec_context.name, stream.format.name) == ("h264", "yuv420p")
        assert film.duration / av.time_base == pytest.approx(0.6 + 2 * LINGER, abs=0.21)
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in film.decode(stream)]
    assert np.abs(frames[0] - frames[-1]).max() > 100
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_film_leaves_the_old_one(tmp_path):
    scene, path = get_scene(make_setup("stack")), tmp_path / "film.mp4"
    path.write_text("old")

    def paths():
        yield sweep(scene, 0.1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_video(path, scene, paths(), size=(96, 64))
    with pytest.raises(DemoforgeError, match="no episode"):
        write_video(path, scene, [])
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
