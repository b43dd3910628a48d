import pytest
from wcwidth import wcswidth

from tests.support import ODD_NAMES, PETS, shared_result
from torch_confmat import ConfusionMatrix


def words(result):
    return [" ".join(line.split()) for line in str(result).splitlines()]


def test_the_table_shows_the_matrix_and_each_class():
    lines = words(ConfusionMatrix(*PETS))
    assert lines[0] == "Confusion matrix: 3 classes, 25 samples, accuracy 0.8000"
    assert {"actual \\ predicted dog cat snake", "snake 1 1 8", "cat 0.6667 0.8571 0.7500 7"} <= set(lines)
    assert "macro avg 0.8056 0.8024 0.7963 25" in lines


def test_zero_over_zero_and_unseen_classes_are_marked():
    lines = words(ConfusionMatrix([[1, 0, 0], [1, 0, 0], [0, 0, 0]]))
    assert {"1 0.0000* 0.0000 0.0000 1", "2 - - - 0", "* 0/0, scored as zero_division=0."} <= set(lines)


def test_multilabel_shows_each_labels_four_cells():
    assert {"label TN FP FN TP", "a 5 1 2 6"} <= set(words(ConfusionMatrix([[[5, 1], [2, 6]]], ["a"])))


@pytest.mark.parametrize("names", [ODD_NAMES, ["猫", "ｗｉｄｅ", "e\u0301clair", "고양이", "🐍", "แมว", "👩‍🔬", "❤️"]])
def test_columns_line_up_and_names_stay_as_typed(names):
    text = str(ConfusionMatrix([[12] * len(names)] * len(names), names))
    for table in text.split("\n\n")[1:3]:
        assert len({wcswidth(line) for line in table.splitlines()}) == 1
        assert all(name in table for name in names)


def test_a_name_cannot_steer_the_terminal():
    text = str(ConfusionMatrix([[1, 0], [0, 1]], ["a\nb", "\x1b[2J\u202e"]))
    assert all(escaped in text for escaped in (r"a\nb", r"\x1b[2J\u202e"))
    assert "\x1b" not in text


def test_many_classes_show_the_worst_and_the_top_confusions():
    result = shared_result("imagenet")
    lines, counts = words(result), result.counts
    f1 = 2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))
    actual, predicted = divmod(int(counts.fill_diagonal_(0).argmax()), 1000)
    names = result.class_names
    assert len(lines) < 35
    assert lines[lines.index("Worst classes by F1") + 2].startswith(names[f1.argmin()])
    assert lines[lines.index("Top confusions") + 2].startswith(f"{names[actual]} {names[predicted]} {counts.max()}")
