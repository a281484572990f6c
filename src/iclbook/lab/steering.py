"""A figure with a slider. Python draws every position, and the page only picks one to show."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from iclbook.lab.plots import figure_output, send_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Inline, since a notebook has no script of its own. There is one picture, whose source changes: an
# untrusted notebook is stripped of scripts and of `hidden`, and would show all that there are.
_ON_INPUT = """const box = this.closest('.iclbook-steer'), picture = box.querySelector('img');
const frame = box.querySelectorAll('[data-src]')[this.value].dataset;
[picture.src, picture.alt] = [frame.src, frame.alt];
box.querySelector('output').value = frame.value;
this.setAttribute('aria-valuetext', frame.value);"""
_IF_UNTRUSTED = "<small hidden>To move the slider, trust this notebook or run its cells.</small>"


def _contents(fig: "Figure") -> list[Any]:
    return [one for axes in fig.axes for one in (*axes.containers, *axes.get_children())]


@contextmanager
def _for_a_moment(fig: "Figure") -> Iterator[None]:
    """Afterwards removes whatever has been added to the panels."""
    background = _contents(fig)
    yield
    kept = set(map(id, background))
    # Removing a container takes its bars along, so the contents are listed anew each time.
    while added := [one for one in _contents(fig) if id(one) not in kept]:
        added[0].remove()


def _picture(fig: "Figure") -> str:
    image = io.BytesIO()
    fig.savefig(image, format="webp", dpi=140, facecolor="white", pil_kwargs={"method": 2})
    return f"data:image/webp;base64,{base64.b64encode(image.getvalue()).decode()}"


def _slider(label: str, names: Sequence[str], first: int) -> str:
    return (
        '<label style="display:flex;flex-wrap:wrap;gap:0 .6em;align-items:center">'
        f"<span>{escape(label)}: <output>{names[first]}</output></span>"
        f'<input type="range" min="0" max="{len(names) - 1}" value="{first}" autocomplete="off" '
        f'aria-label="{escape(label)}" aria-valuetext="{names[first]}" oninput="{_ON_INPUT}" '
        # JupyterLab takes the arrow keys for its shortcuts.
        'data-lm-suppress-shortcuts onkeydown="event.stopPropagation()" '
        'style="flex:1 0 100%;min-height:2em;margin:0"></label>'
    )


def steer(
    fig: "Figure",
    draw: Callable[[Any], object],
    label: str,
    values: Sequence[float],
    alt: str,
    *,
    start: float,
    data: pd.DataFrame | None = None,
) -> None:
    """Like `show`, with a slider over `values`. `draw(value)` adds to the panels of `fig`.

    The picture at `start` opens the page and is the one that prints. It also fixes the layout and
    the limits of the axes. `data` is the tidy table of all positions.
    """
    values = sorted({*values, start})
    names, frames = [f"{value:g}" for value in values], []
    with _for_a_moment(fig):
        draw(start)
        output, metadata = figure_output(fig, alt)
    for axes in fig.axes:
        axes.set_autoscale_on(False)
    width = metadata["image/png"]["width"]
    for value, name in zip(values, names, strict=True):
        with _for_a_moment(fig):
            draw(value)
            source, words = _picture(fig), escape(f"{alt} At {label}: {name}.")
        frames.append(f'<span data-src="{source}" data-alt="{words}" data-value="{name}"></span>')
        if value == start:
            picture = f'<img src="{source}" alt="{words}" style="width:100%">'
    output["text/html"] = (
        f'<div class="iclbook-steer" style="max-width:{width}px;margin:auto">'
        f"<div>{picture}{''.join(frames)}</div>{_slider(label, names, values.index(start))}"
        f"{_IF_UNTRUSTED}</div>"
    )
    metadata["iclbook"]["figure"]["position"] = f"{label}: {start:g}"
    send_figure(fig, output, metadata, data)
