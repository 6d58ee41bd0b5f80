import subprocess
import sys
import tomllib
from pathlib import Path

from demoforge.launch.cli import COMMANDS

ROOT = Path(__file__).parents[1]


def test_the_package_list_equals_the_tree():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    tops = [path.parent for path in ROOT.glob("*/__init__.py") if path.parent.name != "tests"]
    found = [path.parent.relative_to(ROOT) for top in tops for path in top.rglob("__init__.py")]
    assert sorted(setuptools["packages"]) == sorted(".".join(("demoforge", *path.parts)) for path in found)
    assert setuptools["package-dir"] == {f"demoforge.{top.name}": top.name for top in tops}
    assert all((top / "py.typed").exists() for top in tops)


def modules_after(code):
    script = f"import sys\nfrom demoforge.launch.cli import main\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_help_imports_nothing_heavy():
    code = f"""for name in {list(COMMANDS)}:
    try: main([*name.split(), "--help"])
    except SystemExit as stop: assert not stop.code"""
    assert not modules_after(code) & {"torch", "numba", "mujoco", "h5py", "pygame"}


def test_generating_needs_neither_torch_nor_opengl(tmp_path):
    modules = modules_after(f"assert not main(['generate', 'stack', '-n', '1', '-o', {str(tmp_path / 'a.hdf5')!r}])")
    assert "mujoco" in modules and not modules & {"torch", "moderngl", "pygame"}
