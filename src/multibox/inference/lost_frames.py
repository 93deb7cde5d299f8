"""Counting the frames that damage takes out of a video. FFmpeg reports only some of them."""

import av

from multibox.notices import log

_STEADY = 20  # a video with fewer frames than this for each pause has an uneven rate by design


class LostFrames:
    """Is told of each packet that goes into the decoder, and of each frame that comes out."""

    def __init__(self, stream: av.VideoStream, live: bool) -> None:
        self._live, self._rate = live, float(stream.guessed_rate or 0)
        self._indexed = "mp4" in stream.container.format.name  # so no packet goes missing unseen
        # These decoders drop frames without an error, as after a damaged key frame. Others refuse each packet.
        self._drops_silently = stream.codec_context.name in ("h264", "hevc")
        self._in_order = True  # remuxing can leave timestamps that are not in the order of showing
        self._awaited: list[int] = []  # the timestamps of packets whose frames have not come
        self._given_up: list[int] = []  # those that were last passed over
        self._last: av.VideoFrame | None = None
        self._latest_time: float | None = None
        self._packets = self._refused = self._lost = self._shown = self._pauses = self._missed_beats = 0

    def sent(self, packet: av.Packet, refused: bool) -> None:
        if self._live and self._last is None:  # a live stream is joined between two key frames
            return
        self._refused += refused
        if packet.size and not packet.is_discard:
            self._packets += 1
            if packet.pts is not None:
                self._awaited.append(packet.pts)

    def number(self, frame: av.VideoFrame) -> int | None:
        """The frame's place in the video, where lost frames keep theirs. None if it comes after its turn."""
        if frame.pts in self._given_up:
            return None
        if frame.time is not None:
            self._note_time(frame.time)
        if frame.pts is not None and self._in_order and not frame.interlaced_frame:  # a field may be a packet
            due = [pts for pts in self._awaited if pts < frame.pts]
            self._awaited = [pts for pts in self._awaited if pts > frame.pts]
            if due and self._refused:
                self._given_up, self._lost = due, self._lost + len(due)
        else:
            self._awaited, self._lost = [], max(self._lost, self._refused)
        self._last, self._shown = frame, self._shown + 1
        return self._shown - 1 + self._lost

    def ended(self) -> None:
        if self._drops_silently and not (self._last and self._last.interlaced_frame):
            self._lost = max(self._lost, self._packets - self._shown)

    def report(self, name: str) -> None:
        damaged = max(self._refused, self._lost)
        if damaged:
            log.warning("Skipped %d damaged frame%s of %s.", damaged, "s" * (damaged > 1), name)
        # Where the container itself is damaged, FFmpeg looks for the next whole packet and says nothing.
        if not self._indexed and self._missed_beats > damaged and self._pauses * _STEADY < self._shown:
            missing = self._missed_beats - damaged
            log.warning("%s lacks %d frame(s) by its timestamps: damaged, or never recorded.", name, missing)

    def _note_time(self, seconds: float) -> None:
        latest = seconds if self._latest_time is None else self._latest_time
        self._latest_time = max(latest, seconds)
        if seconds < latest:  # it fills a beat that was taken for missed
            self._in_order = False
            self._missed_beats -= 1
        elif (missed := round((seconds - latest) * self._rate) - 1) > 0:
            self._pauses += 1
            self._missed_beats += missed
