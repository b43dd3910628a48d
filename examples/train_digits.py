"""A plain PyTorch loop: four scores each epoch, then the table and a report with the misread digits as pictures."""

import torch
from digits import NAMES, datasets, network, picture
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from tqdm import tqdm

from torch_confmat import ConfusionMetrics

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
train, val = datasets()
model = network().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
metric = ConfusionMetrics(class_names=NAMES, keep_mistakes=50).to(device)

for epoch in range(1, 9):
    for images, labels, _ in tqdm(DataLoader(train, 32, shuffle=True), f"epoch {epoch}", leave=False):
        optimizer.zero_grad()
        cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()

    metric.reset()
    with torch.inference_mode():
        for images, labels, ids in DataLoader(val, 128):
            metric.update(model(images.to(device)), labels.to(device), ids=ids)
    print(f"epoch {epoch}", *(f"{name} {value:.4f}" for name, value in metric.compute().items()), sep="  ")

result = metric.result()
print(f"\n{result}\n")
print("Report:", result.to_html("reports/digits.html", title="Digits", show=picture).resolve())
