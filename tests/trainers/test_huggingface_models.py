"""A real Trainer around real, tiny models."""

import gc
import weakref

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.support import expected
from tests.trainers.hugging_face import MODES, PRED, TARGET, rows_of, trainer_of, transformers
from torch_confmat import ConfusionMetrics, huggingface
from torch_confmat.huggingface import compute_metrics


def around(model, folder, score, **options):
    quiet = {"per_device_eval_batch_size": 3, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    return transformers.Trainer(
        model, transformers.TrainingArguments(str(folder), **quiet | options), compute_metrics=score
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_causal_model_must_say_whether_its_labels_are_shifted(mode, tmp_path):
    torch.manual_seed(0)
    sizes = {"vocab_size": 7, "n_embd": 16, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, use_cache=False))
    tokens, optimizer = (torch.arange(7)[:, None] + torch.arange(6)) % 7, torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    def accuracy(**options):
        score = compute_metrics(ConfusionMetrics(7, scores="accuracy"), **options)
        return around(model, tmp_path, score, **MODES[mode]).evaluate(rows_of(tokens, tokens))["eval_accuracy"]

    assert (accuracy(shift_labels=True), accuracy(shift_labels=False)) == (1, 0)
    with pytest.raises(ValueError, match="shift_labels=True"):
        accuracy()


@pytest.mark.parametrize("mode", MODES)
def test_small_logits_are_enlarged_as_in_the_models_loss(mode, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface, "_MOST_ENLARGED", 2 * 3 * 32 * 32)
    torch.manual_seed(0)
    sizes = {"num_encoder_blocks": 1, "depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "num_attention_heads": [1]}
    config = transformers.SegformerConfig(num_labels=3, decoder_hidden_size=8, initializer_range=1.0, **sizes)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    images, masks = torch.randn(5, 3, 32, 32), torch.randint(3, (5, 32, 32))
    score = compute_metrics(ConfusionMetrics(3, from_logits=True, scores="log_loss", group_by="sample"))
    rows = [{"pixel_values": image, "labels": mask} for image, mask in zip(images, masks, strict=True)]
    logged, theirs = around(model, tmp_path, score, **MODES[mode]).evaluate(rows), model(images, masks)
    enlarged = torch.nn.functional.interpolate(theirs.logits, (32, 32), mode="bilinear")
    assert logged["eval_log_loss"] == pytest.approx(theirs.loss.item(), rel=1e-5)
    assert score.result.by("sample")[4].counts.tolist() == expected(masks[4], enlarged[4].argmax(0), 3)


def test_mlflow_takes_the_keys_of_any_class_names(tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    metric = ConfusionMetrics(class_names=["猫", "犬", "鳥", "."], scores="recall", average=None, prefix="pet_")
    trainer_of(tmp_path, compute_metrics(metric), report_to=["mlflow"]).evaluate(rows_of(PRED[:25], TARGET[:25]))
    mlflow.flush_async_logging()
    logged = mlflow.get_run(mlflow.last_active_run().info.run_id).data.metrics
    mlflow.end_run()
    mlflow.set_tracking_uri(None)
    found = [logged[f"eval_pet_recall/__{index}"] for index in range(4)]
    assert found == pytest.approx(metrics.recall_score(TARGET[:25], PRED[:25], average=None).tolist())


def test_a_batchs_logits_are_freed_when_the_trainer_deletes_them(tmp_path):
    score, logits, alive = compute_metrics(ConfusionMetrics(4)), [], []

    def noting(prediction, compute_result):
        logits.append(weakref.ref(prediction.predictions[0]))
        return score(prediction, compute_result)

    def before_a_batch(*_):
        gc.collect()
        alive.append(sum(each() is not None for each in logits))

    runner = trainer_of(tmp_path, noting, batch_eval_metrics=True)
    runner.model.register_forward_pre_hook(before_a_batch)
    runner.evaluate(rows_of(PRED[:12], np.array(TARGET[:12])))
    assert alive == [0, 0, 0]
