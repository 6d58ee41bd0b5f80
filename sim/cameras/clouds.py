"""Point clouds, with Open3D. A cloud is (N, 6) float32: metres in the base frame, then colour from 0 to 1."""

import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demoforge.sim.errors import DemoforgeError
from demoforge.sim.task import Interval


class Shot(NamedTuple):
    """One camera's observations at one step. A real camera's will do too."""

    image: np.ndarray
    depth: np.ndarray
    intrinsics: np.ndarray
    pose: np.ndarray


def load_open3d() -> Any:
    try:
        import open3d
    except ModuleNotFoundError:
        raise DemoforgeError('Point clouds need Open3D. Install it with: pip install "demoforge[open3d]"') from None
    except (ImportError, OSError) as error:
        raise DemoforgeError(
            f"Open3D cannot be loaded ({error}). On Debian or Ubuntu: sudo apt install libusb-1.0-0 libgl1 libgomp1"
        ) from None
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)  # It warns on standard output.
    return open3d


def fuse(shots: Iterable[Shot], crop: Sequence[Interval], points: int = 0) -> np.ndarray:
    """What the cameras see within the `crop`: all of it, or so many `points`, spread as far apart as they can be.

    Points are chosen and never averaged, so each lies on a surface. Too few are repeated; none at all give zeros.
    """
    open3d = load_open3d()
    geometry = open3d.geometry
    cloud = geometry.PointCloud()
    for image, depth, intrinsics, pose in shots:
        pictures = (geometry.Image(np.ascontiguousarray(each)) for each in (image, depth[..., 0]))
        both = geometry.RGBDImage.create_from_color_and_depth(*pictures, 1.0, np.inf, False)
        lens = open3d.camera.PinholeCameraIntrinsic(depth.shape[1], depth.shape[0], intrinsics.astype(float))
        cloud += geometry.PointCloud.create_from_rgbd_image(both, lens, np.linalg.inv(pose.astype(float)))
    cloud = cloud.crop(geometry.AxisAlignedBoundingBox(*np.transpose(crop)))
    if 0 < points < len(cloud.points):
        cloud = cloud.farthest_point_down_sample(points)
    rows = np.hstack([np.asarray(cloud.points), np.asarray(cloud.colors)], dtype=np.float32)
    return np.resize(rows, (points, 6)) if points else rows


def save_cloud(path: str | Path, cloud: np.ndarray) -> None:
    """Write (N, 6) points and colours, or (N, 3) points, as a binary PLY file."""
    open3d = load_open3d()
    if cloud.ndim != 2 or cloud.shape[1] not in (3, 6) or not len(cloud):
        raise DemoforgeError(f"A cloud has the shape (N, 3) or (N, 6) and at least one point, not {cloud.shape}.")
    stored = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(cloud[:, :3].astype(float)))
    if cloud.shape[1] == 6:
        stored.colors = open3d.utility.Vector3dVector(cloud[:, 3:].astype(float))
    with tempfile.TemporaryDirectory() as folder:  # Open3D goes by the name's ending, and never says why it fails.
        if not open3d.io.write_point_cloud(draft := str(Path(folder, "cloud.ply")), stored):
            raise DemoforgeError(f"Cannot write a cloud to {folder}. Check the free space there.")
        shutil.copyfile(draft, path)
