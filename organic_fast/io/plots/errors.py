from ...plots.errors import draw_contours as draw_contours
