"""3D images of chromatin: reading, segmentation, features and open/closed models."""
