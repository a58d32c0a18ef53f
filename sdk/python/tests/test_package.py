"""The package as a user gets it."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib import metadata

from packaging.requirements import Requirement
from support import ROOT, WAIT, Program

PACKAGE = ROOT / "sdk/python"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def copy_with_dependencies(name, site_packages):
    """Stands in for a download: it copies a package, and those that it requires, from the tools' environment."""
    distribution = metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        source, target = distribution.locate_file(top), site_packages / top
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        elif source.exists():
            shutil.copy(source, target)
    for requirement in map(Requirement, distribution.requires or []):
        is_needed = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if is_needed and not any(metadata.distributions(name=requirement.name, path=[str(site_packages)])):
            copy_with_dependencies(requirement.name, site_packages)


def test_the_wheel_runs_the_examples_of_the_readmes_in_an_empty_environment(endpoint, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, PACKAGE)
    [wheel] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    [site_packages] = tmp_path.glob("venv/lib/python*/site-packages")
    copy_with_dependencies("boto3", site_packages)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    # With no index, pip fails if the wheel needs anything but boto3.
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel, env=environment)

    assert "taskberth/py.typed" in zipfile.ZipFile(wheel).namelist()
    outputs = {ROOT / "README.md": "640 by 480\n", PACKAGE / "README.md": "{'width': 640, 'height': 480}\n"}
    for readme, output in outputs.items():
        [example] = re.findall(r"```python\n(.*?)```", readme.read_text(), re.DOTALL)
        (tmp_path / "example.py").write_text(example)
        options = {"cwd": tmp_path, "env": environment | {"TASKBERTH_ENDPOINT": endpoint}}
        assert run(python, "example.py", **options) == output


def test_the_example_worker_serves(endpoint, client, queue):
    environment = os.environ | {"TASKBERTH_ENDPOINT": endpoint, "PYTHONPATH": str(PACKAGE / "src")}
    example = Program([sys.executable, ROOT / "examples/worker.py", queue], environment)
    try:
        assert client.submit(queue, "shout", "hey").result(WAIT) == "HEY"
    finally:
        example.close()
