"""Box arithmetic, default boxes and NMS."""
