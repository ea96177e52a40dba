import io

import pytest
from PIL import Image

from manifests.imaging.jpeg import encode_jpeg
from tests.support import photo


@pytest.mark.parametrize("size", [(1, 1), (37, 21), (700, 900)])  # the last fills several buffers
@pytest.mark.parametrize("quality", [7, 95])
def test_the_bytes_are_those_that_pillow_saves(size, quality):
    saved = io.BytesIO()
    Image.fromarray(photo(*size)).save(saved, "JPEG", quality=quality, subsampling="4:2:0")
    assert encode_jpeg(photo(*size), quality) == saved.getvalue()
