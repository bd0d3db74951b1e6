"""The README's picture: data set C's truth, its reconstruction, and the contours from a bootstrap."""

from pathlib import Path

from truths import PS, STAR, paper_case

import organic_fast as of
from organic_fast.plots import draw_image, save_figure
from organic_fast.plots.canvas import Box, caption, new_figure, panel
from organic_fast.plots.errors import draw_contours

if __name__ == "__main__":
    case = paper_case("C")
    errors, figure = of.bootstrap(case.data, STAR, ps=PS, nboot=100), new_figure(10.2, 3.8)
    convolved = errors.smoothed(errors.image)
    panels = {"Truth": case.truth, "Reconstruction": errors.image, "Convolved, with asymmetries": convolved}
    for i, (title, image) in enumerate(panels.items()):
        axes = panel(figure, Box(0.75 + 3.15 * i, 0.5, 3.0, 3.0))
        draw_image(axes, image, PS, errors.beam if i else None, STAR, radius=18)
        caption(axes, title)
        if i:
            axes.set(ylabel="", yticklabels=[])
    draw_contours(axes, errors, asymmetry=True)
    save_figure(figure, Path(__file__).parents[1] / "docs" / "images" / "example.png", overwrite=True)
