import gzip

import pytest

from skipstream import Embeddings
from skipstream.errors import InputError
from skipstream.reader.labels import read_labels, read_model_labels

EXPECTED = {"007": "Élan, The", "8": "Up"}


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n007,"Élan, The",a|b\n8,Up,c|d\n9,,e\n',
        "007\tÉlan, The\n8\tUp",
        "\ufeffCatalog;;\r\n\r\nProduct Name;price;SKU\r\nÉlan, The;1,5;007\r\n;;\r\nUp;2,5;8\r\n",
        '# comment\nid, title\n007, "Élan, The"\n8, Up\n8, Up\n',
    ],
)
def test_layouts_give_same_labels(tmp_path, text):
    (tmp_path / "labels.gz").write_bytes(gzip.compress(text.encode()))
    assert read_labels(tmp_path / "labels.gz") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,a\n1,b\n", "line 2: id '1' has the titles"),
        (b"id,title\n1,a\n2,b, The\n", "line 3 has 3 columns"),
        (b'1,"a\n2,b\n', "quote"),
        (b"1,\xe9\n", "not UTF-8"),
        ("1,a\n".encode("utf-16"), "UTF-16"),
        (b"a\nb\n", "no row with an id and a title"),
        (b"1.0,a\n", "the file has '1.0', and the model has '1'"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, content, message):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_model_labels(tmp_path / "labels", Embeddings([1], [[1]]))


@pytest.mark.parametrize(
    "header",
    [
        "Category ID,Category Name,Product,Product Name",
        "ID,Vendor Name,Variant SKU,Title",
        "ID,Vendor,ISBN,Title",
    ],
)
def test_columns_of_the_item_are_chosen_in_a_catalog(tmp_path, header):
    expected = {f"SKU {index}": f"Tent {index}" for index in range(5)}
    rows = [f"1,Camping,{item},{title}" for item, title in expected.items()]
    (tmp_path / "labels").write_text("\n".join([header, *rows]))
    embeddings = Embeddings(expected, [[1]] * len(expected))
    assert read_model_labels(tmp_path / "labels", embeddings) == expected


def test_id_column_of_the_model_is_chosen_among_unique_columns(tmp_path):
    (tmp_path / "labels").write_text("id,sku,title\n1,2,Tent\n2,30,Stove\n")
    labels = read_model_labels(tmp_path / "labels", Embeddings([2, 30], [[1], [1]]))
    assert labels == {"2": "Tent", "30": "Stove"}
