"""`inference.selection` as ONNX nodes in text form, for programs that take finished detections."""

from multibox.geometry.voting import OWN_WEIGHT
from multibox.spec import ModelSpec

_SUPPRESS = """
    zero = Constant <value_float = 0.0> ()
    axis0 = Constant <value_ints = [0]> ()
    axis1 = Constant <value_ints = [1]> ()
    one = Constant <value_int = 1> ()
    two = Constant <value_int = 2> ()
    limit = Constant <value_ints = [{limit}]> ()
    overlap = Constant <value_floats = [{iou:.6f}]> ()
    threshold = Constant <value_floats = [{threshold:.9f}]> ()
    positive = Max(all_boxes, zero)
    clipped = Min(positive, size)
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    {gate}
    chosen = NonMaxSuppression({rivals}, {candidates}, limit, overlap, threshold)
    chosen_labels = Gather <axis = 1> (chosen, one)
    chosen_rows = Gather <axis = 1> (chosen, two)
    chosen_scores = GatherND(by_class, chosen)
    flat = Squeeze({rivals}, axis0)
    chosen_boxes = Gather(flat, chosen_rows)
"""

# NonMaxSuppression has one threshold, so scores under their class's own are made zero.
_GATE = """
    listed = Constant <value_floats = [{}]> ()
    thresholds = Unsqueeze(listed, axis1)
    passes = Greater(by_class, thresholds)
    passing = Where(passes, by_class, zero)
"""

# Areas are taken in units of 32 pixels, as a consumer that runs in float16 would overflow on square pixels.
# Axes count from the front: older ONNX Runtimes ignore a negative one when they reduce an empty tensor.
_VOTE = """
    above = Constant <value_float = {above:.6f}> ()
    tiny = Constant <value_float = {own_weight:.9f}> ()
    class_table = Squeeze(by_class, axis0)
    highest = ReduceMax <axes = [0], keepdims = 0> (class_table)
    voting = Greater(highest, above)
    voting_row = NonZero(voting)
    voter_rows = Squeeze(voting_row, axis0)
    voters = Gather(flat, voter_rows)
    voter_table = Gather <axis = 1> (class_table, voter_rows)
    voter_scores = Gather(voter_table, chosen_labels)
    own_scores = Unsqueeze(chosen_scores, axis1)
    capped = Min(voter_scores, own_scores)
    margin = Sub(capped, above)
    confidence = Relu(margin)
    squared = Mul(confidence, confidence)

    unit = Constant <value_float = 32.0> ()
    small_chosen = Div(chosen_boxes, unit)
    small_voters = Div(voters, unit)
    own = Unsqueeze(small_chosen, axis1)
    own_low, own_high = Split <axis = 2> (own)
    voter_low, voter_high = Split <axis = 1> (small_voters)
    own_sides = Sub(own_high, own_low)
    voter_sides = Sub(voter_high, voter_low)
    low = Max(own_low, voter_low)
    high = Min(own_high, voter_high)
    spans = Sub(high, low)
    shared_sides = Relu(spans)
    own_area = ReduceProd <axes = [2], keepdims = 0> (own_sides)
    voter_area = ReduceProd <axes = [1], keepdims = 0> (voter_sides)
    shared = ReduceProd <axes = [2], keepdims = 0> (shared_sides)
    both = Add(own_area, voter_area)
    union = Sub(both, shared)
    divisor = Max(union, tiny)
    ious = Div(shared, divisor)
    excess = Sub(ious, overlap)
    closeness = Relu(excess)

    weights = Mul(closeness, squared)
    weight_sums = ReduceSum(weights, axis1)
    totals = Add(weight_sums, tiny)
    votes = MatMul(weights, voters)
    own_vote = Mul(chosen_boxes, tiny)
    all_votes = Add(votes, own_vote)
    voted = Div(all_votes, totals)
"""

_RANK = """
    pad_one = Constant <value_ints = [0, {limit}]> ()
    pad_two = Constant <value_ints = [0, 0, {limit}, 0]> ()
    no_label = Constant <value_int = -1> ()
    by_four = Constant <value_ints = [{limit}, 4]> ()
    padded_scores = Pad(chosen_scores, pad_one)
    padded_labels = Pad(chosen_labels, pad_one, no_label)
    padded_boxes = Pad({placed}, pad_two)
    top_scores, order = TopK(padded_scores, limit)
    top_labels = Gather(padded_labels, order)
    top_boxes = Gather(padded_boxes, order)
    top_positive = Max(top_boxes, zero)
    top_clipped = Min(top_positive, size)
    best_scores = Reshape(top_scores, limit)
    best_labels = Reshape(top_labels, limit)
    best_boxes = Reshape(top_clipped, by_four)
"""


def selection_nodes(spec: ModelSpec, limit: int) -> str:
    """From all_boxes, all_scores and size, to best_boxes [limit, 4], best_scores and best_labels.

    Padding comes last, with score 0 and label -1.
    """
    rules, thresholds = spec.selection, spec.thresholds
    votes, differ = rules.vote_above < 1, len(set(thresholds)) > 1
    return (_SUPPRESS + _VOTE * votes + _RANK).format(
        limit=limit,
        iou=rules.nms_iou,
        threshold=min(thresholds),
        gate=_GATE.format(", ".join(f"{each:.9f}" for each in thresholds)) * differ,
        candidates="passing" if differ else "by_class",
        rivals="clipped" if rules.clip_before_nms else "all_boxes",
        above=rules.vote_above,
        own_weight=OWN_WEIGHT,
        placed="voted" if votes else "chosen_boxes",
    )
