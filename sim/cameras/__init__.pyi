from .clouds import save_cloud as save_cloud
from .rig import Rig as Rig
from .rig import channels as channels
from .rig import labels as labels
from .spec import Cameras as Cameras
from .spec import View as View
from .spec import make_cameras as make_cameras
