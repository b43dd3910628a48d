"""Segments generated shapes, shows the worst images, and tests one model against another."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, max_pool2d, pad

from torch_confmat import ConfusionMatrix, ConfusionMetrics

NAMES = ["background", "red disc", "orange disc", "square"]
COLOURS = torch.tensor([[0.2, 0.2, 0.2], [0.9, 0.1, 0.1], [0.9, 0.35, 0.1], [0.1, 0.4, 0.9]])
VOID, SIZE = 255, 32
SCENES = [f"scene_{index:02}.png" for index in range(64)]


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


def evaluated(model: nn.Module) -> ConfusionMatrix:
    metric.reset()
    with torch.inference_mode():
        metric.update(model(val_images), val_masks, ids=SCENES)
    return metric.result()


def show(name: str) -> Tensor:
    """The image, its mask and the new model's prediction, side by side."""
    index = SCENES.index(name)
    with torch.inference_mode():
        predicted = new_model(val_images[index : index + 1])[0].argmax(0)
    masks = (COLOURS[mask.cpu() % VOID].permute(2, 0, 1) for mask in (val_masks[index], predicted))
    return torch.cat([pad(each, (0, 1), value=1) for each in (val_images[index].cpu().clamp(0, 1), *masks)], dim=2)


def trained(kernel: int) -> nn.Module:
    layers = nn.Conv2d(3, 12, 3, padding="same"), nn.ReLU(), nn.Conv2d(12, len(NAMES), kernel, padding="same")
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    for _ in range(150):
        images, masks = (part.to(device) for part in scenes(16))
        optimizer.zero_grad()
        cross_entropy(model(images), masks, ignore_index=VOID).backward()
        optimizer.step()
    return model


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
val_images, val_masks = (part.to(device) for part in scenes(len(SCENES)))

# Void pixels do not count at all. Background pixels count, but its own score stays out of the means.
metric = ConfusionMetrics(
    class_names=NAMES,
    scores=["dice_mean_sample", "dice", "iou"],
    group_by="sample",  # a matrix for each image
    ignore_index=VOID,
    exclude_from_average="background",
).to(device)

old_model, new_model = trained(kernel=1), trained(kernel=5)
old, new = evaluated(old_model), evaluated(new_model)
print(new, end="\n\n")
print(f"With the discs merged: IoU {new.merge_classes({'disc': ['red disc', 'orange disc']}).score('iou'):.4f}")
for image, dice, pixels in new.by("sample").worst(5, "dice"):
    print(f"{image}  Dice {dice:.4f}  of {pixels} pixels")
test = new.paired_test(old, "dice_mean_sample")
print(f"The wider kernel gains {test.difference:.4f} ({test.low:.4f} to {test.high:.4f}), p = {test.p_value:.3f}")
print("Report:", new.to_html("reports/segmentation.html", title="Shapes", show=show).resolve())
