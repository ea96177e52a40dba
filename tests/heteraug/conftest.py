import shutil

import pytest

import heteraug
from tests.heteraug.tiny import TINY, write_training


@pytest.fixture
def train(tmp_path):
    """Five images: with batches of two, one is left over in every epoch."""
    source = write_training(tmp_path / "training")

    def run(recipe="schp-lip-heteraug", out="run", benchmark=None, **changes):
        settings = TINY | changes
        return heteraug.train(
            recipe,
            source=source,
            out=tmp_path / out,
            set=settings,
            benchmark=benchmark,
            device="cpu",
        )

    yield run
    shutil.rmtree(tmp_path)  # the checkpoints are large
