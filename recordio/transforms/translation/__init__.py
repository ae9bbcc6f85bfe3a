"""Pasted recipes: torchvision's and timm's transform objects as ours. Neither library is imported here."""
