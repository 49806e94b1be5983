"""anjana and pycanon, each in an environment of its own, since they pin an old pandas.

`python -m benchmarks.views_peers NAME` installs one, and prints the path of its Python.
"""

import json
import subprocess
import sys
import venv

from benchmarks.workspace import FOLDER, ROOT

VERSIONS = {"anjana": "1.2.3", "pycanon": "1.3.6"}


def environment(name):
    folder = FOLDER / "peers" / f"{name}-{VERSIONS[name]}"
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", f"{name}=={VERSIONS[name]}"], check=True)
        done.touch()
    return python


def anjana(adult, k, bands):
    """Its loss, classes, suppressed rows and CPU seconds on Adult, with 5% suppression."""
    command = [environment("anjana"), "-m", "benchmarks.views_anjana", adult, *map(str, (k, *bands))]
    return json.loads(
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]
    )


if __name__ == "__main__":
    print(environment(sys.argv[1]))
