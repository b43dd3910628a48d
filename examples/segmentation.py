"""Segments generated shapes, and reports IoU and Dice with a void label and a background class."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, max_pool2d

from torch_confmat import ConfusionMetrics

NAMES = ["background", "red disc", "orange disc", "square"]
COLOURS = torch.tensor([[0.2, 0.2, 0.2], [0.9, 0.1, 0.1], [0.9, 0.35, 0.1], [0.1, 0.4, 0.9]])
VOID, SIZE = 255, 32


def scenes(count: int) -> tuple[Tensor, Tensor]:
    """Noisy images and their masks. As in real data sets, the rim around each shape is void."""
    y, x = torch.meshgrid(torch.arange(SIZE), torch.arange(SIZE), indexing="ij")
    masks = torch.zeros(count, SIZE, SIZE, dtype=torch.int64)
    for label in range(1, len(NAMES)):
        across, down = (x - torch.randint(SIZE, (count, 1, 1))).abs(), (y - torch.randint(SIZE, (count, 1, 1))).abs()
        masks[(across.maximum(down) if NAMES[label] == "square" else (across**2 + down**2).sqrt()) < 6] = label
    images = COLOURS[masks].permute(0, 3, 1, 2) + 0.4 * torch.randn(count, 3, SIZE, SIZE)
    rim = (max_pool2d(masks.float(), 3, 1, 1) > 0) & (masks == 0)
    return images, masks.masked_fill(rim, VOID)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.Conv2d(12, len(NAMES), 3, padding=1)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
val_images, val_masks = (part.to(device) for part in scenes(64))

# Void pixels do not count at all. Background pixels count, but its own score stays out of the means.
metric = ConfusionMetrics(
    class_names=NAMES, scores=("iou", "f1"), ignore_index=VOID, exclude_from_average="background"
).to(device)

for epoch in range(1, 6):
    for _ in range(30):
        images, masks = (part.to(device) for part in scenes(16))
        optimizer.zero_grad()
        cross_entropy(model(images), masks, ignore_index=VOID).backward()
        optimizer.step()

    metric.reset()
    with torch.inference_mode():
        metric.update(model(val_images), val_masks)
    scores = metric.compute()
    print(f"epoch {epoch}  mean IoU {scores['iou']:.4f}  mean Dice {scores['f1']:.4f}")

result = metric.result()
for name, iou, dice in zip(NAMES, result.score("iou", None), result.score("f1", None), strict=True):
    print(f"{name:12} IoU {iou:.4f}  Dice {dice:.4f}")
coarse = result.merge_classes({"disc": ["red disc", "orange disc"]})
print(f"With the discs merged: mean IoU {coarse.score('iou'):.4f}")
