"""The rules of passes, as a table of steps. tests/trainers/test_passes.py shows that a Trainer makes such steps.

A program is a line of words:

| Word | Means |
|---|---|
| `[` | a run of the Trainer starts |
| `]`, `!` | it finishes; it fails |
| `train`, `val`, `sanity`, `validate`, `test`, `predict` | a pass of that stage starts |
| `back` | the training epoch goes on after a validation |
| `+3`, `+3@1` | three rows are fed, perhaps of loader 1 |
| `=3`, `=3@1` | a read must give three rows |
| `reset` | the metric is reset |
"""

import dataclasses

import numpy as np
import pytest
import torch

from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._metric.book import Book
from torch_confmat._metric.settings import Settings
from torch_confmat._steps.step import NO_STEP, Pass, Step, TrainerRun
from torch_confmat._tallies.snapshot import Snapshot

RULES = {
    # Outside a Trainer
    "only reset forgets": "+1 =1 +2 =3 reset =0 +4 =4",
    "rows go on after a run": "[ validate +1 =1 ] +2 =3",
    "a reset forgets every stage": "[ train +1 val +2 ] reset =0 [ train +4 =4 ]",
    # A count that has been read ends with its pass
    "a training epoch that was read": "[ train +1 =1 train +2 =2 ]",
    "a test that was read": "[ test +1 =1 ] [ test +2 =2 ]",
    "a test that was read after its run": "[ test +1 ] =1 [ test +2 =2 ]",
    "rows that were read outside": "+1 =1 [ val +2 =2 ]",
    "rows that were read in a pass, with more from outside": "[ test +1 =1 ] +2 [ test +4 =4 ]",
    "a prediction after a fit": "[ train +1 =1 val +2 =2 ] [ predict +4 =4 ]",
    "a read within a pass loses nothing": "[ train +1 =1 +2 =3 =3 ]",
    # Rows that nobody has read go on until they are
    "a window across an epoch's end": "[ train +1 train +2 =3 train +4 =4 ]",
    "folds pool": "[ test +1 ] [ test +2 ] =3",
    "predictions pool": "[ predict +1 ] [ predict +2 ] =3",
    "folds pool past another stage": "[ test +1 ] [ validate +2 =2 ] [ test +4 =5 ]",
    "rows from outside": "+1 [ val +2 =3 ]",
    "rows from outside pass the sanity check": "+1 [ sanity +2 =2 train +4 =5 ]",
    # But not these
    "validation starts afresh": "[ val +1 val +2 =2 ]",
    "the sanity check reaches no score": "[ sanity +1 train =0 val +2 =2 ]",
    "nor does a run that failed": "[ test +1 ! [ test +2 =2 ]",
    "nor its training": "[ train +1 ! [ train +2 =2 ]",
    # Where a read goes
    "each stage has its own count": "[ train +1 val +2 =2 back +4 =5 ]",
    "to the running stage, if it was fed": "[ train +1 val +2 back =1 ]",
    "otherwise to the latest count": "[ train +1 val =1 ]",
    "and so from training to validation": "[ train val +2 back =2 ]",
    "to one loader, or to all": "[ val +1@0 +2@1 =1@0 =2@1 =0@2 =3 ]",
    # What reset does
    "it empties the running stage": "[ train +1 val +2 reset =0 back =1 ]",
    "it spares another stage if this one is then fed": "[ train +1 val reset +2 =2 back =1 ]",
    "it empties another stage if this one is not": "[ train +1 val reset back +2 =2 ]",
    "and that shows at once": "[ train +1 val reset =0 ]",
    "a read before it changes nothing": "[ train +1 =1 val reset +2 back =1 ]",
    "nor does a read after it": "[ train +1 val reset =0 +2 back =1 ]",
    "a second one does no more": "[ train +1 val +2 reset reset back =1 ]",
    "it forgets rows from outside": "+1 [ val reset +2 =2 ]",
}


def totals(program):
    """What each read gives, and what it should."""
    book = Book(Settings(task="multiclass", num_classes=2), torch.device("cpu"))
    step, epoch, found, wanted = NO_STEP, NO_STEP, [], []
    for word in program.split():
        rows, _, loader = word[1:].partition("@")
        loader = int(loader) if loader else None
        if word == "[":
            step = Step(TrainerRun())
        elif word in "]!":
            if word == "]":
                book.finish(step.run)
            step = NO_STEP
        elif word == "reset":
            book.reset(step)
        elif word == "back":
            step = epoch
        elif word[0] == "+":
            counted = Snapshot(np.array([FIRST_CELL]), np.array([int(rows)]), False, {})
            book.to_feed(step._replace(loader=loader)).absorb(counted)
        elif word[0] == "=":
            found.append(book.read(step, loader).state.snapshot().sums.sum())
            wanted.append(int(rows))
        else:
            step = Step(step.run, Pass(word, step.run))
            epoch = step if word == "train" else epoch
    return found, wanted


@pytest.mark.parametrize("rule", RULES)
def test_rule(rule):
    found, wanted = totals(RULES[rule])
    assert found == wanted != []


def test_nothing_in_a_step_can_be_written_to():
    run = TrainerRun()
    step = Step(run, Pass("val", run))
    assert hash(step) == hash(step._replace())  # which no list, set or dict in it would allow
    for value in (step.run, step.pass_):
        for field in dataclasses.fields(value):
            hash(getattr(value, field.name))
            with pytest.raises(dataclasses.FrozenInstanceError):
                setattr(value, field.name, None)
