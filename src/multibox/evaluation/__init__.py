"""VOC and COCO scores."""
