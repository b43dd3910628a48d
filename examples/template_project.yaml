seed_everything: 0
optimizer:
  class_path: torch.optim.Adam
  init_args: {lr: 0.003}
trainer:
  max_epochs: 6
  log_every_n_steps: 10
  logger:
    class_path: lightning.pytorch.loggers.CSVLogger
    init_args: {save_dir: reports, name: template_project}
  callbacks:
    - class_path: torch_confmat.lightning.ConfusionMatrixCallback
      init_args:
        key: "{stage}/{score}"
        best: acc
        metric:
          class_path: torch_confmat.ConfusionMetrics
          init_args:
            num_classes: 10
            scores: {acc: accuracy, acc3: top3_accuracy}
            soft_targets: argmax
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {monitor: val/acc, mode: max, filename: "epoch_{epoch}_{val/acc_best:.3f}", auto_insert_metric_name: false}
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {monitor: val/acc_best, mode: max}
