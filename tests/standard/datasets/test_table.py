import pytest

import xaibench
from support import photo_folder

CLEAN = "image,label,split,group\na/0.png,NO,train,01\nb/1.png,01,test,02\n"


def listed(tmp_path, text, encoding="utf-8"):
    photo_folder(tmp_path)
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    items = xaibench.resolve("dataset", {"use": "table", "file": "labels.csv"}).items()
    return [(item.name, item.label, item.split, item.group) for item in items]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("a/0", "./a/0"),
        CLEAN.replace("image,label", "Image,LABEL").replace("test", "Test"),
        "\ufeff" + CLEAN,
        "Line 3, March,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert listed(tmp_path, text) == [
        ("a/0.png", "NO", "train", "01"),
        ("b/1.png", "01", "test", "02"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/0.png,NO\n", "no header with the columns image and label"),
        (CLEAN.replace("image,", "shot,"), "which column holds the image.*`columns"),
        (CLEAN.replace("0.png", "0.pgn"), "line 2: .* does not exist. Did you mean '0.png'"),
        (CLEAN + "a/0.png,b,,\n", "line 4: a/0.png is already listed on line 2"),
        (CLEAN + "a/1.png,no,,\n", "'no' and 'NO' differ only in case"),
        (CLEAN.replace("test", "spare"), "line 3: the split 'spare'"),
        (CLEAN + "a/1.png,b,train,1,2\n", "line 4: there are more cells"),
    ],
)
def test_a_faulty_table_names_its_line(tmp_path, text, message):
    with pytest.raises(xaibench.InputError, match=message):
        listed(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(xaibench.InputError, match="not UTF-8"):
        listed(tmp_path, CLEAN.replace("NO", "Rißbild"), "cp1252")


def test_masks_and_another_root(tmp_path):
    photo_folder(tmp_path / "photos")
    (tmp_path / "labels.csv").write_text("label,mask,image\nx,b/0.png,a/0.png\n,,a/1.png\n")
    first, second = xaibench.resolve(
        "dataset", {"use": "table", "file": "labels.csv", "root": "photos"}
    ).items()
    assert (first.mask, first.label) == (tmp_path / "photos/b/0.png", "x")
    assert (second.mask, second.label) == (None, None)


def test_accents_match_however_they_are_stored(tmp_path):
    photo_folder(tmp_path, ["Pru\u0308fung"])
    text = "image,label\nPr\u00fcfung/0.png,Pr\u00fcfung\nPru\u0308fung/1.png,Pru\u0308fung\n"
    assert [row[:2] for row in listed(tmp_path, text)] == [
        (f"Prüfung/{n}.png", "Prüfung") for n in (0, 1)
    ]


def table(tmp_path, text, **settings):
    photo_folder(tmp_path)
    (tmp_path / "labels.csv").write_text(text)
    return xaibench.resolve("dataset", {"use": "table", "file": "labels.csv", **settings})


@pytest.mark.parametrize(
    ("text", "columns", "metadata"),
    [
        ("File name,Class,Line\na/0.png,Dent,07\nb/1.png,OK,\n", {}, {"Line": "07"}),
        (
            "shot,label,QA\n/a/0.png,x,Dent\nb/1,y,OK\n",
            {"image": "shot", "label": "qa"},
            {"label": "x"},
        ),
        ("image,OK,Dent\na/0,0.0e+00,1.0e+00\nb/1,1E0,0\n", {}, {}),
        ("image;OK;Dent\na/0;0,0;1,0\nb/1;1,0;0,0\n", {}, {}),
        ("image,OK,Dent,lot\na/0,FALSE,TRUE,7\nb/1,TRUE,FALSE,8\n", {}, {"lot": "7"}),
        ("image,OK,Dent,wet\na/0,0,1,1\nb/1,1,0,0\n", {"label": ["OK", "Dent"]}, {"wet": "1"}),
    ],
)
def test_other_columns_and_one_hot_labels(tmp_path, text, columns, metadata):
    dataset = table(tmp_path, text, columns=columns)
    items = list(dataset.items())
    assert [(item.name, item.label) for item in items] == [("a/0.png", "Dent"), ("b/1.png", "OK")]
    assert items[0].metadata == metadata
    assert list(dataset.passed_over().values()) == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,rust,dent\na/0,1,0\na/1,1,1\n", "a/1.png .* rust, dent. Set `task: multi-label`"),
        ("image,rust,dent\na/0,1,0\na/1,0,0\n", "No class is marked for a/1.png"),
        ("image,grade,wet,old\na/0,B,1,1\na/1,A,0,1\n", "`columns: {label: NAME}`.* grade"),
        ("image,class,category\na/0,x,y\n", "which column holds the label"),
    ],
)
def test_labels_are_never_guessed(tmp_path, text, message):
    with pytest.raises(xaibench.InputError, match=message):
        xaibench.resolve("task", "classification").labelled(list(table(tmp_path, text).items()))
