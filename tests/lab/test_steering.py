import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from iclbook.lab import figure, steer

HEIGHTS = pd.DataFrame({"x": [1, 2, 3], "height": [6, 3, 2]})


@pytest.fixture
def steered(monkeypatch):
    sent = []
    monkeypatch.setattr(
        "iclbook.lab.plots.display", lambda data, metadata, raw: sent.append((data, metadata))
    )
    fig, ax = figure()
    ax.plot([0, 1], [7, 7], color="black")
    ax.set(ylim=(0, 8))
    steer(
        fig,
        lambda x: ax.bar([0], [6 / x], color="red"),
        "a <b>",
        [3, 1],
        'A "bar".',
        start=2,
        data=HEIGHTS,
    )
    return sent[0]


def test_each_frame_shows_its_own_value_and_nothing_of_the_others(steered):
    html = steered[0]["text/html"]
    frames = [
        np.array(Image.open(io.BytesIO(base64.b64decode(one))).convert("RGB"), dtype=int)
        for one in re.findall(r'data-src="[^,]+,([^"]+)', html)
    ]
    red = np.array([(frame[..., 0] - frame[..., 1] > 128).sum() for frame in frames])
    assert red / red[0] == pytest.approx([1, 1 / 2, 1 / 3], abs=0.01)
    assert "<b>" not in html and '"bar"' not in html


def test_stripped_of_scripts_and_attributes_it_is_the_opening_picture(steered):
    (picture,) = re.findall(r"<img [^>]+>", steered[0]["text/html"])
    assert "&gt;: 2." in picture


def test_its_files_are_the_given_table_and_a_drawing_that_names_its_position(steered):
    files = steered[1]["iclbook"]["figure"]
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(files["csv"])), HEIGHTS)
    assert files["position"] == "a <b>: 2"
