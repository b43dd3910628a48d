"""Named entities with the Hugging Face Trainer: a tiny BERT learns to tag generated sentences, offline."""

import random
import tempfile

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments, set_seed

from torch_confmat import EntityConfusionMetrics
from torch_confmat.huggingface import compute_metrics

TAGS = {0: "O", 1: "B-PERSON", 2: "I-PERSON", 3: "B-PLACE", 4: "I-PLACE"}
WORDS = [range(2, 21), range(20, 30), range(29, 36), range(35, 44), range(42, 50)]  # a few fit more than one tag
START, PADDING = 1, 0


def sentence() -> dict[str, list[int]]:
    phrases = random.choices([[0], [1], [1, 2], [3], [3, 4]], weights=[12, 1, 1, 1, 1], k=random.randint(4, 12))
    tags = [tag for phrase in phrases for tag in phrase]
    return {"input_ids": [START, *(random.choice(WORDS[tag]) for tag in tags)], "labels": [-100, *tags]}


def collate(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    words = pad_sequence([torch.tensor(row["input_ids"]) for row in rows], True, PADDING)
    labels = pad_sequence([torch.tensor(row["labels"]) for row in rows], True, -100)
    return {"input_ids": words, "attention_mask": words != PADDING, "labels": labels}


def show(index: int) -> str:
    """A validation sentence, with the true tag after each word of an entity."""
    words = zip(val[index]["input_ids"][1:], val[index]["labels"][1:], strict=True)
    return " ".join(f"w{word}/{TAGS[tag]}" if tag else f"w{word}" for word, tag in words)


set_seed(0)
train, val = [sentence() for _ in range(400)], [sentence() for _ in range(101)]
size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
model = BertForTokenClassification(BertConfig(vocab_size=50, id2label=TAGS, **size))
score = compute_metrics(EntityConfusionMetrics(model.config.id2label, group_by="sample"), ids=range(len(val)))

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, num_train_epochs=3, learning_rate=5e-3, eval_strategy="epoch", batch_eval_metrics=True, report_to=[]
    )
    trainer = Trainer(model, arguments, collate, train, val, compute_metrics=score)
    score.attach(trainer, report_dir="reports/entities", show=show)
    trainer.train()
print(f"{score.result}\n\nReport: reports/entities/report.html")
