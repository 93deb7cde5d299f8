import numpy as np
import pytest

from multibox.inference.captions import caption
from multibox.inference.drawing import class_colour, draw_boxes

WHITE = (255, 255, 255)


@pytest.mark.parametrize("text", ["", "cat", "cat ", "Кошка 0.50", "two\nlines", "\udcff\x00", "long " * 40])
@pytest.mark.parametrize("corner", [(30, 40), (0, 0), (95, 70), (-9, -9)])
def test_a_caption_fits_wherever_its_box_is(text, corner):
    drawn = draw_boxes(np.zeros((80, 100, 3), np.uint8), np.array([[*corner, 100, 80]]), [3], [text], thickness=1)
    strip = caption(text, 11, class_colour(3))[:, :98]
    windows = np.lib.stride_tricks.sliding_window_view(drawn, strip.shape)
    assert (windows == strip).all((-3, -2, -1)).any()


def test_a_caption_has_dark_letters_and_grows_with_its_text():
    short, long = (caption(text, 14, WHITE) for text in ("cat", "cat 0.50"))
    assert short.min() < 64
    assert short.shape[0] == long.shape[0]
    assert short.shape[1] < long.shape[1]
