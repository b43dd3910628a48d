"""What changed, between results whose classes or class sizes differ."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, f1_score

from torch_confmat import ConfusionMatrix, evaluate

NAMES = np.array(list("abcdefg"))
ROWS_OF = """id => [...document.querySelectorAll(`#${id} tbody tr`)]
    .map((row) => [...row.children].map((cell) => cell.textContent))"""


def drawn(random):
    """Some of the classes in any order, of which one may have no rows."""
    names = random.permutation(NAMES)[: random.integers(4, 8)]
    target = random.choice(names[random.integers(2) :], random.integers(200, 600))
    preds = np.where(random.random(len(target)) < 0.6, target, random.choice(names, len(target)))
    return preds, target, evaluate(preds=preds, target=target, class_names=names.tolist())


def listed(page, name):
    """For each cell, its figures as numbers."""
    while page.locator(f"#{name}-more").count():
        page.click(f"#{name}-more")
    as_number = str.maketrans({"−": "-", "≈": None, ",": None})
    return {cell: [float(each.translate(as_number)) for each in rest] for cell, *rest in page.evaluate(ROWS_OF, name)}


@pytest.mark.parametrize("seed", range(4))
def test_every_confusion_that_moved_is_listed_and_its_columns_add_up(visit, seed):
    random = np.random.default_rng(seed)
    (old_preds, old_target, before), (preds, target, after) = drawn(random), drawn(random)
    was, now = confusion_matrix(old_target, old_preds, labels=NAMES), confusion_matrix(target, preds, labels=NAMES)
    on_both_sides = (was.sum(1) > 0) & (now.sum(1) > 0)
    scaled = was * np.where(on_both_sides, now.sum(1) / was.sum(1).clip(min=1), 1)[:, None]
    page = visit(after, before=before)
    for name in (None, *random.permutation(after.class_names)[:3]):
        page.evaluate("name => go(selectClass(name))", name)
        for title, sign in (("grew", 1), ("shrank", -1)):
            wanted = {
                f"{NAMES[row]} → {NAMES[column]}": pytest.approx(
                    [was[row, column], scaled[row, column], now[row, column], (now - scaled)[row, column]], rel=1e-4
                )
                for row, column in np.argwhere(sign * (now - scaled) > 1e-9)
                if row != column and name in (None, NAMES[row], NAMES[column])
            }
            found = listed(page, title)
            unscaled = {cell: [each[0], *each] for cell, each in found.items() if len(each) == 3}
            assert found | unscaled == wanted
        if name in before.class_names:
            old, new = (
                f1_score(actual == name, said == name) for actual, said in ((old_target, old_preds), (target, preds))
            )
            assert old == new or f"went from {old:.4f} to {new:.4f}" in page.text_content("#own-change")
        elif name:
            assert "that class is new" in page.text_content("#own-change")


def test_a_new_class_that_takes_dogs(visit):
    before = ConfusionMatrix([[200, 0], [0, 200]], ["dog", "cat"])
    page = visit(ConfusionMatrix([[65, 0, 135], [0, 200, 0], [0, 0, 0]], ["dog", "cat", "other"]), before=before)
    assert listed(page, "grew") == {"dog → other": [0, 135, 135]}
    assert "Only after: other." in page.text_content("#changes")


def test_a_selected_class_is_named_and_no_list_speaks_for_all(visit):
    before, after = ConfusionMatrix([[9, 1, 0], [0, 5, 5], [0, 0, 10]]), ConfusionMatrix(np.diag([10, 10, 10]))
    said = visit(after, before=before, hash="class=0").text_content("#changes")
    assert f"The F1 of 0 went from {18 / 19:.4f} to 1.0000" in said
    assert "Confusions that grew in the selection: none." in said
    assert "These scores are for all classes." in said and "F1 fell" not in said
