import io

import numpy as np
import pandas as pd
import pytest
import seaborn as sns

from iclbook.lab import curves, figure, show
from iclbook.lab.figure_data import figure_data


def drawn(fig, kind, columns=("x", "y")):
    return figure_data(fig).query("kind == @kind")[list(columns)].to_numpy().tolist()


def test_lines_keep_their_numbers_and_the_names_of_the_legend():
    runs = pd.DataFrame({"n": [1, 1, 2, 2] * 2, "error": range(8), "method": [*"aaaabbbb"]})
    fig, ax = figure()
    curves(ax, runs, "n", "error", hue="method")
    ax.set_yscale("log")
    lines = [["a", 1, 0.5], ["a", 2, 2.5], ["b", 1, 4.5], ["b", 2, 6.5]]
    assert drawn(fig, "line", ["series", "x", "y"]) == lines
    # Student's t with one degree of freedom is 12.706, and each standard error is a half.
    assert max(y for _, y in drawn(fig, "band")) == pytest.approx(6.5 + 12.706 / 2, abs=1e-3)


def test_a_band_is_cut_to_the_values_that_are_possible():
    fig, ax = figure()
    curves(
        ax, pd.DataFrame({"n": [1, 1, 2, 2], "error": [0, 0.2] * 2}), "n", "error", within=(0, 1)
    )
    assert {y for _, y in drawn(fig, "band")} == {0, 1}


def test_a_line_across_a_panel_has_one_coordinate():
    fig, ax = figure()
    ax.axhline(0.25)
    ax.axvline(7)
    np.testing.assert_array_equal(drawn(fig, "line"), [[np.nan, 0.25], [7, np.nan]])


def test_categories_are_named_and_cells_have_their_values():
    fig, (left, right) = figure(2)
    left.errorbar([10, 20], [0, 1], xerr=[1, 2], fmt="o")
    left.set_yticks([0, 1], ["first", "second"])
    sns.heatmap(pd.DataFrame([[1, 2], [3, 4]], index=[*"ab"], columns=[*"cd"]), ax=right)
    assert drawn(fig, "points") == [[10, "first"], [20, "second"]]
    assert [x for x, _ in drawn(fig, "interval")] == [9, 11, 18, 22]
    cells = [["c", "a", 1], ["d", "a", 2], ["c", "b", 3], ["d", "b", 4]]
    assert drawn(fig, "cells", ["x", "y", "value"]) == cells


def test_bars_images_and_contours():
    fig, (left, middle, right) = figure(3)
    left.barh([3, 5], [0.5, -2])
    middle.imshow([[1, 2, 3]])
    right.contourf([0, 1], [0, 1], [[0, 4], [0, 4]], levels=[0, 1, 4])
    assert drawn(fig, "bars") == [[0.5, 3], [-2, 5]]
    assert drawn(fig, "cells", ["x", "y", "value"]) == [[0, 0, 1], [1, 0, 2], [2, 0, 3]]
    corners = {tuple(row) for row in drawn(fig, "contour", ["x", "value"])}
    assert corners == {(0, 0.5), (0.25, 0.5), (0.25, 2.5), (1, 2.5)}


def test_the_same_figure_gives_the_same_files(monkeypatch):
    shown = []
    monkeypatch.setattr("iclbook.lab.plots.display", lambda _, **one: shown.append(one["metadata"]))
    for _ in range(2):
        fig, ax = figure()
        ax.scatter([1 / 3], [2])
        show(fig, "One point.")
    files = shown[0]["iclbook"]["figure"]
    assert shown[0] == shown[1] and "<svg" in files["svg"]
    assert pd.read_csv(io.StringIO(files["csv"])).x.tolist() == [1 / 3]
