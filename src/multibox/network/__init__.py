"""The SSD network, its parts and its presets."""
