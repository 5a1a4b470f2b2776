"""`sealift init`: a recipe that builds as it is."""

from pathlib import Path

from sealift_runtime.errors import UsageError

_RUN = '#!/bin/sh\necho "Started in $PWD, with state in $SEALIFT_STATE_DIR and this config:"\ncat "$SEALIFT_CONFIG"\n'


def write(folder: Path) -> Path:
    recipe = folder / "recipe.yaml"
    if recipe.exists():
        raise UsageError(f"{recipe} already exists", remedy="Name another folder.")
    files = {
        folder / "payload/bin/run.sh": (_RUN, 0o755),
        folder / "config.yaml": ("# Your application's settings.\n", 0o644),
        folder / ".gitignore": ("*.key\n*.tar.gz\n", 0o644),
        recipe: (Path(__file__).with_suffix(".yaml").read_text(), 0o644),
    }
    for path, (text, mode) in files.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(mode)
    return recipe
