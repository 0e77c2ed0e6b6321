"""`kgen specs`."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def specs() -> None:
    """Print the folder that holds the specs that come with kgen, and their records."""
    installed, in_checkout = _PACKAGE / "specs", _PACKAGE.parent / "specs"
    print(installed if installed.is_dir() else in_checkout)
