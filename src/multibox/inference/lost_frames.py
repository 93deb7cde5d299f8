"""Counting the frames that damage takes out of a video. FFmpeg reports only some of them."""

import av

from multibox.notices import log

_STEADY = 20  # a video with fewer frames than this for each pause has an uneven rate by design


class LostFrames:
    """Is told of each packet that goes into the decoder, and of each frame that comes out."""

    def __init__(self, stream: av.VideoStream, live: bool) -> None:
        kinds = stream.container.format.name.split(",")
        # AVI's timestamps are not in the order of showing, and VP8 has packets that are never shown.
        self._frame_per_packet = "avi" not in kinds and stream.codec_context.name != "vp8"
        self._indexed = "mp4" in kinds  # so no packet goes missing unseen
        self._live, self._rate = live, float(stream.guessed_rate or 0)
        self._awaited: list[int] = []  # the timestamps of packets whose frames have not come
        self._given_up: list[int] = []  # those that were last passed over
        self._last: av.VideoFrame | None = None
        self._packets = self._refused = self._passed_over = self._shown = self._pauses = self._missed_beats = 0

    def sent(self, packet: av.Packet, refused: bool) -> None:
        if self._live and self._last is None:  # a live stream is joined between two key frames
            return
        self._packets += packet.size > 0 and not packet.is_discard
        self._refused += refused
        if packet.pts is not None and not packet.is_discard:
            self._awaited.append(packet.pts)

    def number(self, frame: av.VideoFrame) -> int | None:
        """The frame's place in the video, where lost frames keep theirs. None if it comes after its turn."""
        if frame.pts in self._given_up:
            return None
        last, self._last = self._last, frame
        if frame.pts is None or frame.interlaced_frame:  # each field may be a packet
            self._frame_per_packet = False
        if self._frame_per_packet and frame.pts is not None:
            # After a damaged key frame, the decoder drops all that depends on it without an error.
            due = [pts for pts in self._awaited if pts < frame.pts and (last is None or pts > (last.pts or 0))]
            self._given_up = due or self._given_up
            self._passed_over += len(due) if last or self._refused else 0
            self._awaited = [pts for pts in self._awaited if pts != frame.pts and pts not in due]
        else:
            self._passed_over, self._awaited = self._refused, []
        if last and last.time is not None and frame.time is not None:
            missed = max(0, round((frame.time - last.time) * self._rate) - 1)
            self._pauses, self._missed_beats = self._pauses + (missed > 0), self._missed_beats + missed
        self._shown += 1
        return self._shown - 1 + self._passed_over

    def ended(self) -> None:
        if self._refused and not (self._last and self._last.interlaced_frame):
            self._passed_over = max(self._passed_over, self._packets - self._shown)

    def report(self, name: str) -> None:
        damaged = max(self._refused, self._passed_over)
        if damaged:
            log.warning("Skipped %d damaged frame%s of %s.", damaged, "s" * (damaged > 1), name)
        # Where the container itself is damaged, FFmpeg looks for the next whole packet and says nothing.
        if not self._indexed and self._missed_beats > damaged and self._pauses * _STEADY < self._shown:
            missing = self._missed_beats - damaged
            log.warning("%s lacks %d frame(s) by its timestamps: damaged, or never recorded.", name, missing)
