"""The TensorFlow Lite file that phones, boards and MediaPipe expect of an SSD."""
