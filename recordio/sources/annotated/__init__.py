"""Images with objects marked on them: COCO, YOLO and VOC."""
