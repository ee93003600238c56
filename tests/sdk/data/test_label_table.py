from pathlib import Path

import pytest

from armplan import UsageError
from armplan.data.label_table import read_table
from armplan.listener import SILENT

NUMBERED = [(Path("in/a.png"), "2"), (Path("in/été 1.JPG"), "10")]


def read(text, may_be_numbers=True):
    Path("labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(Path("labels.csv"), SILENT, may_be_numbers)


@pytest.mark.parametrize(
    "text",
    [
        "in/a.png,2\nin/été 1.JPG,10",
        "\ufefffile,digit\r\nin\\a.png,2\r\n,\r\nin\\été 1.JPG,10\r\n,\r\n",
        "in/a.png,2\rin/été 1.JPG,10\r",
        'in/a.png, "2"\n"in/été 1.JPG" , 10\n',
        "sep=;\nfile;label;weight\nin/a.png;2;0,5\nin/été 1.JPG;10;1,5\n",
        "in/a.png\t2\nin/été 1.JPG\t10\n",
        ",Labels of March,\n\nfile,digit,note\nin/a.png,2,\nin/été 1.JPG,10,\n",
        "in/a.png,2.0\nin/été 1.JPG,1.00E+01\n",
        "2,in/a.png\n10,in/été 1.JPG\n",
        ",path,width,Label\n0,in/a.png,8,2\n1,in/été 1.JPG,8,10\n",
        'file,note,class\nin/a.png,"two\nlines",2\nin/été 1.JPG,,10\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read(text) == NUMBERED


def test_names_stay_as_written():
    assert [label for _, label in read('a.png;tench, Tinca\nb.png;"猫;"\nc.png;7')] == ["tench, Tinca", "猫;", "7"]
    assert [label for _, label in read("a.png,1.0\nb.png,1.5", may_be_numbers=False)] == ["1.0", "1.5"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,1\nb.png,#N/A\nc.png,2", "line 2 of labels.csv has the label '#N/A'"),
        ("a.png;1\nb.png;1.000", "line 2 of labels.csv has the label '1.000'"),
        ("a.png,1\nb.png,1.5", "has the label '1.5'"),
        ("a.png,1\n\nb.png,", "line 3 of labels.csv must be"),
        ("a.png,1\nTotal,1", "line 2 of labels.csv must be"),
        ("0,a.png,7", "which column"),
        ("file,label", "holds no samples"),
        ("été.png,1".encode("cp1252"), "UTF-8"),
        pytest.param('a.png,"1\n' + "b.png,2\n" * 20_000, "never closed", id="open quote"),
    ],
)
def test_what_is_ambiguous_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)
