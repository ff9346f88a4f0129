"""Installs the last commit from its wheel and from a git URL, and uses each outside the checkout."""

import shutil
import subprocess
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
LOAD = """
import spacy, spacy_han, sys
assert spacy_han.__file__.startswith(sys.prefix), spacy_han.__file__
doc = spacy.load("en_han")("The parcel is late.")
assert doc._.decision == "delivery", doc.cats
"""


def use(python: Path, source: str, folder: Path) -> None:
    def run(*arguments: object) -> None:
        subprocess.run([python, *map(str, arguments)], cwd=folder, check=True)

    folder.mkdir()
    shutil.copy(ROOT / "assets" / "samples" / "tickets.csv", folder)
    run("-m", "pip", "uninstall", "-qy", "spacy-han", "en-han")
    run("-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt", source)
    run("-m", "spacy", "han", "train", "tickets.csv", "out")
    run("-m", "spacy", "han", "predict", "out/model-best", "tickets.csv", "predicted.csv")
    run("-m", "spacy", "han", "evaluate", "out/model-best", "tickets.csv", "--html", "report.html")
    run("-m", "spacy", "han", "package", "out/model-best", "packages")
    run("-m", "pip", "install", "-q", *folder.glob("packages/*.whl"))
    run("-c", LOAD)
    print(f"It works from {source}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        work, url = Path(temporary), f"git+{ROOT.as_uri()}"
        venv.create(work / "venv", with_pip=True)
        python = work / "venv" / "bin" / "python"
        subprocess.run([python, "-m", "pip", "wheel", "-q", "--no-deps", "-w", work, url], check=True)
        use(python, str(next(work.glob("*.whl"))), work / "wheel")
        use(python, url, work / "git")
