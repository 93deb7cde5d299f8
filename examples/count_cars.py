"""Track the cars in a video, and count those that cross its middle each way.

pip install supervision trackers
python examples/count_cars.py VIDEO [DRAWN.mp4] [--model MODEL] [--classes car]
"""

import argparse
from contextlib import ExitStack

import supervision as sv
from trackers import ByteTrackTracker

import multibox


def count(detector, video, classes, drawn=None):
    """How many went up the picture, and how many down."""
    info, sure = sv.VideoInfo.from_video_path(str(video)), min(detector.spec.thresholds)
    # Sure detections begin a track, and doubtful ones only carry it on.
    tracker = ByteTrackTracker(frame_rate=info.fps, track_activation_threshold=sure, high_conf_det_threshold=sure)
    ends = sv.Point(0, info.height / 2), sv.Point(info.width, info.height / 2)
    line = sv.LineZone(*ends, triggering_anchors=[sv.Position.CENTER], minimum_crossing_threshold=2)
    with ExitStack() as files:
        sink = files.enter_context(sv.VideoSink(str(drawn), info)) if drawn else None
        for found in detector.stream(video, sure / 3, classes=classes, agnostic_nms=True):
            tracked = tracker.update(found.to_supervision())
            tracked = tracked[tracked.tracker_id >= 0]
            line.trigger(tracked)
            if sink:
                frame = found.pixels()[..., ::-1].copy()  # supervision draws on BGR
                frame = sv.BoxAnnotator(color_lookup=sv.ColorLookup.TRACK).annotate(frame, tracked)
                sink.write_frame(sv.LineZoneAnnotator().annotate(frame, line))
    return line.in_count, line.out_count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video")
    parser.add_argument("drawn", nargs="?")
    parser.add_argument("--model", default="mobile-voc")
    parser.add_argument("--classes", nargs="+", default=["car"])
    options = parser.parse_args()
    up, down = count(multibox.load(options.model), options.video, options.classes, options.drawn)
    print(f"{up} up, {down} down")
