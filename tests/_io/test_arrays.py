import numpy as np
import pytest

from gpkernels._io import arrays
from gpkernels._io.arrays import read_arrays
from gpkernels.errors import UsageError


@pytest.mark.parametrize(
    "text",
    [
        "group,log_dose\n0,1.5\n2,\n1,-2\n",
        "\ufeffTrial 7\r\n\r\nGROUP;Log Dose;\r\n0;1,5;\r\n2;NA;\r\n1;−2;\r\n;;\r\n",
        "\tlog_dose\tgroup\n0\t1.5\t0\n1\tnan\t2\n2\t-2.0\t1\n",
    ],
)
def test_read_arrays_keeps_integers_and_missing_values(tmp_path, text):
    (path := tmp_path / "rows.csv").write_text(text, newline="")
    result = read_arrays(path, ["log_dose", "group", "optional"])
    assert result.keys() == {"log_dose", "group"}
    np.testing.assert_array_equal(result["group"], np.array([0, 2, 1]), strict=True)
    np.testing.assert_array_equal(result["log_dose"], [1.5, np.nan, -2])


def test_read_arrays_distinguishes_names_that_differ_in_case(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,X,mask\n1.234,2,TRUE\n")
    result = read_arrays(path, ["X", "x", "mask"])
    assert {name: repr(array.item()) for name, array in result.items()} == {"x": "1.234", "X": "2", "mask": "True"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y\n1\n", "has no column 'x', which the model requires; it has 'y'"),
        ("", "has no column 'x'"),
        ("x,yy\n1,2\n", "has an extra column 'yy': the model takes only x, y"),
        ("x,X\n1,2\n", "more than one column 'x'"),
        ("x,y\n1,2\n2,north\n", "row 3, column y: 'north' is not a number"),
        ("x,y\n,1\nNA,2\n", "has no non-empty column 'x'"),
        ("x,y\n", "no rows"),
        ('x,y\n1,"1,234"\n2,987\n', "row 2, column y: '1,234' could be thousands or decimals"),
        ("x;y\n0,5;1.234\n2;987\n", "row 2, column y: '1.234' could be thousands or decimals"),
    ],
)
def test_read_arrays_names_the_cause_of_an_invalid_csv_file(tmp_path, text, message):
    (path := tmp_path / "rows.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_arrays(path, ["x", "y"], required=["x"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"y": [1]}, "has no array 'x'"),
        ({"x": [1], "z": [1]}, "has an extra array 'z'"),
        ({"x": ["a"]}, "array 'x' must hold numbers"),
        ({"x": np.array([{}])}, "cannot read .*Object arrays"),
        ({"x": np.zeros(1000)}, "larger than the limit"),
    ],
)
def test_read_arrays_names_the_cause_of_an_invalid_npz_file(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(arrays, "MAX_BYTES", 5000)
    np.savez_compressed(path := tmp_path / "arrays.npz", **content)
    with pytest.raises(UsageError, match=message):
        read_arrays(path, ["x", "y"], required=["x"])
