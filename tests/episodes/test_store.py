import importlib.util
import io
import json
import os
import threading

import h5py
import numpy as np
import pytest

from demoforge.episodes.store import EpisodeFile, EpisodeWriter, Summary, current_versions, delete_episodes, set_labels
from demoforge.episodes.store.hdf5 import HDF5File
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.loading import make_setup

from .synthetic import SETUP, WIDTHS, contents, episode, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "démos du jour" / "été 1.hdf5"


def test_every_field_comes_back_exactly(path):
    episodes = [
        episode(0),
        episode(21, source="clavier é <b>", label="good", extras={}, skills=()),
        episode(2**63, steps=1),
        episode(2, steps=3000, failure="x" * 100_000),
        episode(42, extras={"tête": np.ones((50, 2, 3), np.int16), "flag": np.zeros(50, bool)}),
        episode(63, actions=np.asfortranarray(episode(63).actions)),
    ]
    with EpisodeWriter(path, SETUP) as writer:
        writer.add(episodes[:2])
    with EpisodeWriter(str(path), SETUP) as writer:
        writer.add(episodes[2:])
        assert writer.summaries()[2] == Summary("demo_2", 1, False, 2**63, "planner", "")
    assert list(path.parent.iterdir()) == [path]
    with EpisodeFile(path) as file:
        assert (file.path, file.setup, len(file), file.versions(0)) == (path, SETUP, 6, current_versions())
        assert [contents(each) for each in file] == [contents(each) for each in episodes]
        assert contents(file.read(-1)) == contents(episode(63, states=None, extras={}))
        assert list(file[0].obs) == list(WIDTHS)
        assert file[0].actions.flags.writeable


def test_episodes_may_lack_states_and_actions_and_mix_types(path):
    obs = {"image": np.full((51, 32, 32, 3), 7, np.uint8), "count": np.arange(51)}
    bare = episode(0, states=None, actions=None, obs=obs)
    with EpisodeWriter(path, SETUP) as writer:
        writer.add([bare, bare])
    with EpisodeFile(path) as file:
        assert [contents(each) for each in file] == [contents(bare)] * 2


def test_the_file_follows_the_contract(path):
    with EpisodeWriter(path, make_setup("pick_place", control_hz=10)) as writer:
        writer.add([episode(0), episode(1)])
    with h5py.File(path) as file:
        data, demo = file["data"], file["data/demo_1"]
        arguments = json.loads(data.attrs["env_args"])
        assert (arguments["env_name"], arguments["type"]) == ("demoforge/PickPlace-v0", 2)
        assert make_setup("pick_place", **arguments["env_kwargs"]) == make_setup("pick_place", control_hz=10)
        assert (data.attrs["total"], data.attrs["format_version"]) == (101, 2)
        assert [demo.attrs[name] for name in ("num_samples", "success", "seed", "source")] == [51, True, 1, "planner"]
        assert {len(demo[name]) for name in ("actions", "rewards", "dones", "states", "obs/eef_pos")} == {51}
        assert demo["dones"][:].tolist() == [0] * 50 + [1]
        assert (demo["last_obs"]["eef_pos"] == episode(1).obs["eef_pos"][-1]).all()
    assert os.fsencode(path.parents[1]) not in path.read_bytes()


def test_robomimic_reads_it_even_after_deletes(require, path):
    require(importlib.util.find_spec("robomimic"), "robomimic")
    from robomimic.utils import dataset

    dataset.ObsUtils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": list(WIDTHS), "rgb": []}})
    delete_episodes(write(path, range(5)), ["demo_0", "demo_3"])
    options = {"load_next_obs": False, "hdf5_cache_mode": "low_dim", "seq_length": 4}
    everything = dataset.SequenceDataset(str(path), list(WIDTHS), ["actions", "rewards", "dones"], **options)
    assert len(everything) == 51 + 52 + 54
    assert (everything[51]["actions"] == episode(2).actions[:4]).all()
    assert (everything[52]["obs"]["eef_quat"] == episode(2).obs["eef_quat"][1:5]).all()
    successes = dataset.SequenceDataset(str(path), list(WIDTHS), ["actions"], filter_by_attribute="success", **options)
    assert successes.demos == ["demo_1", "demo_4"]


def test_a_file_that_never_got_an_episode_is_not_left(path):
    with EpisodeWriter(path, SETUP) as writer:
        writer.add([])
        with EpisodeFile(path) as file:
            assert len(file) == 0
        killed = path.read_bytes()
    assert not path.exists()
    path.write_bytes(killed)
    with EpisodeWriter(path, make_setup("lift")) as writer:
        assert writer.setup.task.name == "lift"
    assert not path.exists()


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (make_setup("lift"), "task: stack, not lift"),
        (make_setup("stack", control_hz=10), "control rate: 20.0, not 10.0"),
        (make_setup("stack", action_mode="joint"), "action mode: delta, not joint"),
    ],
)
def test_another_setup_is_refused_at_open(path, other, words):
    before = write(path, [0]).read_bytes()
    with pytest.raises(DemoforgeError, match=words):
        EpisodeWriter(path, other)
    assert path.read_bytes() == before
    write(path, [1])


GOOD = episode(0)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"actions": GOOD.actions * np.nan}, "NaN or infinity in its actions"),
        ({"states": GOOD.states + np.inf}, "NaN or infinity in its states"),
        ({"extras": {"head": np.full(50, np.nan)}}, "NaN or infinity in its extra head"),
        ({"actions": GOOD.actions[1:]}, "ragged"),
        ({"obs": GOOD.obs | {"eef_pos": GOOD.obs["eef_pos"][1:]}}, "ragged"),
        ({"rewards": GOOD.rewards[:0]}, "empty"),
        ({"actions": GOOD.actions[:, :6]}, "takes 7 numbers"),
        ({"obs": GOOD.obs | {"force": np.ones((51, 3))}}, "observation force: none, not float64"),
        ({"obs": GOOD.obs | {"eef_pos": GOOD.obs["eef_quat"]}}, r"eef_pos: float32 \[3\], not float32 \[4\]"),
        ({"states": None}, "states: float64"),
        ({"extras": {"a/b": GOOD.rewards}}, "cannot take as a name"),
        ({"extras": {"things": np.full(50, None)}}, "plain numbers"),
        ({"actors": GOOD.actors + 9}, "actor"),
        ({"seed": -1}, "whole seed"),
        ({"source": "x" * 65}, "at most 64 bytes"),
        ({"failure": None}, "needs text"),
        ({"label": "fine"}, "Unknown label"),
    ],
)
def test_a_bad_episode_stores_nothing_of_its_batch(path, changes, words):
    before = write(path, [0]).read_bytes()
    with EpisodeWriter(path, SETUP) as writer:
        with pytest.raises(DemoforgeError, match=words):
            writer.add([episode(1), type(GOOD)(**vars(GOOD) | changes)])
        assert path.read_bytes() == before
        writer.add([episode(2)])
        assert [each.seed for each in writer.summaries()] == [0, 2]


def test_deleted_names_and_seeds_are_never_used_again(path):
    with EpisodeWriter(path, SETUP) as writer:
        writer.add([episode(5), episode(2**32 + 1), episode(9)])
        writer.delete_episodes(["demo_0", "demo_1", "demo_2", "demo_2"])
    with EpisodeWriter(path, SETUP) as writer:
        assert [writer.highest_seed(range(n * 2**32, (n + 1) * 2**32)) for n in range(3)] == [9, 2**32 + 1, None]
        writer.add([episode(10)])
        assert [each.name for each in writer.summaries()] == ["demo_3"]


def test_edits_are_all_or_nothing(path):
    before = write(path, range(3)).read_bytes()
    with pytest.raises(DemoforgeError, match="demo_7"):
        delete_episodes(path, ["demo_0", "demo_7"])
    with pytest.raises(DemoforgeError, match="demo_7"):
        set_labels(path, {"demo_0": "bad", "demo_7": "bad"})
    with pytest.raises(DemoforgeError, match="Unknown label"):
        set_labels(path, {"demo_0": "bad", "demo_1": "awful"})
    assert path.read_bytes() == before
    set_labels(path, {"demo_0": "bad", "demo_1": "good"})
    set_labels(path, {"demo_1": ""})
    with EpisodeFile(path) as file:
        assert [each.label for each in file] == ["bad", "", ""]


def test_deleting_keeps_other_tools_masks_right(path):
    with h5py.File(write(path, range(4)), "r+") as file:
        file["mask/train"] = np.array(["demo_0", "demo_1"], "S")
        file["mask/valid"] = ["demo_1", "demo_3"]
        del file["mask/success"]
    write(path, [4])
    delete_episodes(path, ["demo_1"])
    with h5py.File(path) as file:
        masks = {name: list(mask.asstr()) for name, mask in file["mask"].items()}
        assert masks == {"train": ["demo_0", "demo_4"], "valid": ["demo_3"], "success": ["demo_0", "demo_3", "demo_4"]}
        assert file["data"].attrs["total"] == 50 + 52 + 53 + 54


def test_a_second_writer_is_refused_at_once(path):
    with EpisodeWriter(path, SETUP) as writer:
        with pytest.raises(DemoforgeError, match="in use"):
            EpisodeWriter(path, SETUP)
        writer.add([episode(0)])
        with pytest.raises(DemoforgeError, match="in use"):
            delete_episodes(path, ["demo_0"])
    write(path, [1])


def test_a_reader_keeps_its_list_while_the_file_is_edited(path):
    with EpisodeFile(write(path, range(3))) as file:
        file.read(0)
        with EpisodeWriter(path) as writer:
            writer.delete_episodes(["demo_1"])
            writer.set_labels({"demo_2": "bad"})
        write(path, range(3, 30))
        assert len(file) == 3
        assert contents(file[2]) == contents(episode(2))
        with pytest.raises(DemoforgeError, match="demo_1 has been deleted"):
            file.read(1)


def test_every_change_alters_the_page_that_readers_watch(path):
    with EpisodeWriter(write(path, [0]), SETUP) as writer:
        pages = set()
        for _ in range(4):
            writer.set_labels({"demo_0": "good"})
            pages.add(path.read_bytes()[48:1024])
    assert len(pages) == 4


def test_threads_may_share_a_writer(path):
    with EpisodeWriter(path, SETUP) as writer:
        threads = [threading.Thread(target=writer.add, args=([episode(seed)],)) for seed in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(each.seed for each in writer.summaries()) == list(range(6))


def test_listing_many_episodes_takes_few_reads(tmp_path):
    class CountingFile(io.FileIO):
        reads = 0

        def readinto(self, buffer):
            self.reads += 1
            return super().readinto(buffer)

    names = [f"demo_{number}" for number in range(30_000)]
    with h5py.File(tmp_path / "a.hdf5", "w", libver=("v108", "v108")) as file:
        group = file.create_group(names[0])
        for name in names[1:]:
            file.id.links.create_hard(name.encode(), group.id, b".")
    with CountingFile(tmp_path / "a.hdf5") as stream, HDF5File(stream, "r") as file:
        assert file.root().names() == sorted(names)
        assert stream.reads < len(names) / 10
