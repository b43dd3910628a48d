import pytest

from tests.support import ODD_NAMES, PETS
from torch_confmat import ConfusionMatrix

pandas = pytest.importorskip("pandas")


def test_the_three_tables():
    result = ConfusionMatrix(*PETS)
    matrix = result.to_pandas()
    assert (matrix.index.name, matrix.columns.name, matrix.loc["dog", "cat"]) == ("actual", "predicted", 2)
    assert result.to_pandas("classes").loc["snake", ["recall", "support"]].tolist() == [0.8, 10]
    assert result.to_pandas("confusions").iloc[0].tolist() == ["dog", "cat", 2, 0.25]
    assert ConfusionMatrix([[[5, 1], [2, 6]]], ["a"]).to_pandas().loc["a", "fn"] == 2


def test_a_data_frame_gives_a_result():
    result = ConfusionMatrix(*PETS)
    assert ConfusionMatrix(result.to_pandas()) == result


@pytest.mark.parametrize("table", ["matrix", "classes", "confusions"])
def test_names_are_as_typed_unless_escaped_for_a_spreadsheet(table):
    result = ConfusionMatrix([[1] * 6] * 6, ODD_NAMES)
    assert all(name in result.to_pandas(table).to_csv() for name in ODD_NAMES)
    escaped = result.to_pandas(table, escape_formulas=True).to_csv()
    assert escaped.count("'=1+1") == escaped.count("=1+1") > 0
