"""Bundled recipes, studies, word lists and the demo's sample."""

from pathlib import Path


def bundled_recipes() -> dict[str, Path]:
    """By name, such as `hint/roc`."""
    folder = Path(__file__).parent
    paths = (path for path in folder.glob("*/*.yaml") if path.parent.name != "cluster")
    return dict(sorted((path.relative_to(folder).with_suffix("").as_posix(), path) for path in paths))
