from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Public reference files that the project may not hold, in a folder beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no ../shared folder")
    return folder
