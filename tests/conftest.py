from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data that lies beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED
