import pytest

import benchmark_builder
from tests.support import photo, save


@pytest.fixture(scope="session")
def album(tmp_path_factory):
    """A benchmark of 22 photographs, which no test may change."""
    root = tmp_path_factory.mktemp("album")
    for seed in range(22):
        save(root / f"photos/{seed:02}.jpg", photo(32 + seed % 3, 36, seed))
    return benchmark_builder.build("photos", source=root / "photos", out=root / "b", jobs=1)
