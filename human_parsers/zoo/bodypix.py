"""BodyPix's 24 parts as Pascal-Person-Part's logits."""

import torch

PARTS_OF_CLASSES = [(0, 2), (12, 14), (2, 6), (6, 12), (14, 18), (18, 24)]


def pascal_logits(output: dict[str, torch.Tensor]) -> torch.Tensor:
    parts, person = output["part_heatmaps"], output["segments"]  # channels last
    best = torch.stack([parts[..., a:b].amax(-1) for a, b in PARTS_OF_CLASSES], -1)
    foreground = best - best.amax(-1, keepdim=True) + person
    return torch.cat([torch.zeros_like(person), foreground], -1).permute(0, 3, 1, 2)
