from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The public data files, which live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data files are not in ../shared/data")
    return folder
