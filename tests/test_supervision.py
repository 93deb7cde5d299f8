import runpy
from pathlib import Path

import numpy as np
import pytest

from multibox.data.pictures import read_picture

sv = pytest.importorskip("supervision")


def test_detections_convert_whole(detector, photo):
    found = detector(photo, 0.2)
    converted = found.to_supervision()
    assert len(converted) == len(found) > 0
    assert converted["class_name"].tolist() == found.names.tolist()
    for ours, theirs in zip(
        (found.xyxy, found.scores, found.labels),
        (converted.xyxy, converted.confidence, converted.class_id),
        strict=True,
    ):
        np.testing.assert_array_equal(ours, theirs)
    assert (sv.LabelAnnotator().annotate(found.pixels().copy(), converted) != read_picture(photo).pixels).any()
    assert found[:0].to_supervision().is_empty()


def test_the_example_counts_each_way(detector, tmp_path):
    pytest.importorskip("trackers")
    import av
    import cv2

    with av.open(tmp_path / "road.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 25, width=128, height=128, bit_rate=10**6)
        for step in range(40):
            pixels = np.full((128, 128, 3), 110, np.uint8)
            for x, y, colour in (
                (22, 104 - 2 * step, (230, 40, 40)),
                (64, 24 + 2 * step, (40, 230, 40)),
                (106, 104 - 2 * step, (250, 240, 60)),
            ):
                cv2.circle(pixels, (x, y), 15, colour, cv2.FILLED, cv2.LINE_AA)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
    count = runpy.run_path(Path(__file__).parents[1] / "examples/count_cars.py")["count"]
    assert count(detector, tmp_path / "road.mp4", detector.classes, tmp_path / "drawn.mp4") == (2, 1)
    assert len(list(detector.stream(tmp_path / "drawn.mp4"))) == 40
