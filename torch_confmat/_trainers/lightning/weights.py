"""Knows which weights are being evaluated: their run, epoch and step, and the threshold that was tuned for them."""

from collections.abc import Mapping
from typing import Any

from torch_confmat._migrations import sampled_fingerprints
from torch_confmat._trainers.lightning.tuning import NOT_TUNED, Tuner
from torch_confmat._trainers.shared.fingerprint import Fingerprints, fingerprints
from torch_confmat._trainers.shared.origin import Origin, Place
from torch_confmat._trainers.shared.reporting import Reporter


class Weights:
    def __init__(self, reporter: Reporter, tuner: Tuner | None) -> None:
        self._reporter, self.tuner, self.origin = reporter, tuner, Origin()
        self.place = Place(None, 0, "")  # of the evaluation under way
        self.hashes = Fingerprints()  # and of its weights
        self.are_identified = False  # whether those two are known yet

    def _hash(self, trainer: Any) -> Fingerprints:
        return fingerprints(trainer.lightning_module) if self.tuner or self._reporter.folder else Fingerprints()

    def note(self, trainer: Any) -> None:
        """Records the model's weights as those of this step. Every rank must call it."""
        hashes = self._hash(trainer)
        self.origin.note(hashes.whole)
        if self.tuner is not None:
            self.tuner.extend_to(hashes, trainer.global_step)

    def extend_threshold(self, trainer: Any) -> None:
        """For when the module's hooks after a validation have run."""
        if self.tuner is not None:
            self.tuner.extend_to(self._hash(trainer), trainer.global_step)

    def start_evaluation(self, is_counted: bool) -> None:
        self.hashes, self.are_identified = Fingerprints(), not is_counted

    def identify_training(self, trainer: Any) -> None:
        self.hashes = self._hash(trainer) if self._reporter.folder else Fingerprints()

    def identify(self, stage: str, trainer: Any) -> Any:
        """Call it once a step has begun, when any averaged weights have been swapped in. Gives a test's threshold."""
        self.hashes, self.are_identified = self._hash(trainer), True
        if trainer.state.fn == "fit":
            return None
        module, weights, is_tuned = trainer.lightning_module, self.hashes.whole, stage == "test" and self.tuner
        saved, loaded = self._reporter.saved() if trainer.is_global_zero else [], bool(trainer.ckpt_path)
        place, tuned = self.origin.locate(module, weights, saved, loaded), None
        if self.tuner is not None and is_tuned:
            former = sampled_fingerprints.among(self.tuner.by_weights, module)
            tuned = self.tuner.threshold_for(weights, former, loaded)
        place, tuned = trainer.strategy.broadcast((place, tuned))  # shards and buffers differ between ranks
        self.place = Place(*place)
        if is_tuned and tuned is None:
            raise ValueError(NOT_TUNED)
        return tuned

    def settle_place(self, stage: str, trainer: Any) -> None:
        """For a pass that has ended."""
        if trainer.state.fn == "fit":
            self.origin.move_to(trainer.current_epoch, trainer.global_step)
            self.place = self.origin.place
        if stage != "train" and self.place == self.origin.place:
            self.origin.note(self.hashes.whole)

    def state(self) -> dict[str, Any]:
        return self.origin.state() | (self.tuner.state() if self.tuner else {})

    def restore(self, state: Mapping[str, Any], checkpoint: Mapping[str, Any]) -> None:
        self.origin.restore(state, checkpoint.get("epoch"), checkpoint.get("global_step", 0))
        if self.tuner is not None:
            self.tuner.restore(state, self.origin.step)
