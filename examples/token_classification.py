"""Token classification with the Hugging Face Trainer: a tiny BERT learns to tag generated sentences, offline."""

import random
import tempfile

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments, set_seed

from torch_confmat import ConfusionMetrics
from torch_confmat.huggingface import compute_metrics

TAGS = {0: "O", 1: "PERSON", 2: "PLACE"}
WORDS = [range(2, 30), range(30, 42), range(39, 50)]  # for each tag; a few words can be a person or a place
START, PADDING = 1, 0


def sentence() -> dict[str, list[int]]:
    tags = random.choices(list(TAGS), weights=[6, 1, 1], k=random.randint(4, 12))
    return {"input_ids": [START, *(random.choice(WORDS[tag]) for tag in tags)], "labels": [-100, *tags]}


def collate(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    words = pad_sequence([torch.tensor(row["input_ids"]) for row in rows], True, PADDING)
    labels = pad_sequence([torch.tensor(row["labels"]) for row in rows], True, -100)
    return {"input_ids": words, "attention_mask": words != PADDING, "labels": labels}


set_seed(0)
size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
model = BertForTokenClassification(BertConfig(vocab_size=50, id2label=TAGS, **size))
score = compute_metrics(ConfusionMetrics(class_names=model.config.id2label, exclude_from_average="O"))

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, num_train_epochs=2, learning_rate=5e-3, eval_strategy="epoch", batch_eval_metrics=True, report_to=[]
    )
    train, val = [sentence() for _ in range(400)], [sentence() for _ in range(101)]
    Trainer(model, arguments, collate, train, val, compute_metrics=score).train()
print(score.result)
