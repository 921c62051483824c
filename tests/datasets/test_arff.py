import gzip
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse
from scipy.io import arff as scipy_arff
from sklearn.tree import DecisionTreeClassifier

from sklip.datasets import _arff_syntax, load_arff
from tests.limits import refused

pytestmark = pytest.mark.filterwarnings("error")

WEATHER = """\
% Three days.
@relation weather
@attribute 'air temp' numeric
@attribute sky {clear, 'light rain', café}
@attribute play {yes, no}
@data
21.5,clear,yes
?,'light rain',no
-3e1,café,?
"""
SONGS = """\
@relation {relation}
@attribute a {{0,1}}
@attribute b {{0,1}}
@attribute tempo numeric
@attribute c {{0,1}}
@attribute d {{1,0}}
@data
1,0,90,0,1
1,1,120,1,0
"""
WORDS = """\
@relation words
@attribute w0 numeric
@attribute w1 {0,1}
@attribute l0 {0,1}
@attribute l1 {0,1}
@data
{0 2.5,2 1}
{}
{ 3 1, 1 1, 0 ? }
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, *args, **kwargs):
        path = tmp_path / "data.arff"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_arff(path, *args, **kwargs)

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        WEATHER,
        WEATHER.encode("utf-8-sig"),
        WEATHER.encode("utf-16"),
        WEATHER.encode("latin-1"),
        gzip.compress(WEATHER.encode(), mtime=0),
        WEATHER.replace("\n", "\r\n"),
        WEATHER.replace("\n", "\r"),
        WEATHER.replace("\n", " \t\n\n  "),
        WEATHER.replace("\n", " % it's a note\n"),
        WEATHER.rstrip(),
        WEATHER.replace("@attribute ", "@ATTRIBUTE\t").replace("@data", "@Data"),
        WEATHER.replace("numeric", "REAL [-50,50]"),
        WEATHER.replace("sky {", "sky{"),
        WEATHER.replace("'", '"'),
        WEATHER.replace("'light rain'", "light rain"),
        WEATHER.replace("21.5,clear", "'21.5','clear'"),
        WEATHER.replace(",", " , "),
        WEATHER.replace(",", "\t"),
        WEATHER.replace("yes\n", "yes,\n"),
        WEATHER.replace("21.5,clear,yes", "{0 21.5}"),
    ],
    ids=range(20),
)
def test_files_as_people_save_them(load, content):
    X, y = load(content)
    skies = ["clear", "light rain", "café"]
    expected = {"air temp": [21.5, np.nan, -30], "sky": pd.Categorical(skies, skies)}
    assert_frame_equal(X, pd.DataFrame(expected))
    play = pd.Categorical(["yes", "no", None], ["yes", "no"])
    assert_series_equal(y, pd.Series(play, name="play"))


@pytest.mark.parametrize("word", ["é", "Zñ1", "½", "5µm", "Ærø", "€", "“a”", "\x81é"])
@pytest.mark.parametrize("comment", ["", "%%%%%%%%\n", "% encoding: latin-1\n"])
def test_a_few_accents_are_read_in_any_encoding(load, word, comment):
    text = comment + WEATHER.replace("café", word)
    contents = [text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16")]
    contents.append(f"\ufeff{text}".encode("utf-16-be"))
    contents.append(text.encode("latin-1" if "\x81" in word else "cp1252"))
    for content in contents:
        assert load(content)[0]["sky"].tolist() == ["clear", "light rain", word]


@pytest.mark.parametrize("package", ["pandas", "charset_normalizer"])
def test_a_missing_package_gets_an_install_hint(load, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match="pip install pandas charset-normalizer"):
        load(WEATHER)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("21.5,clear,yes", "21.5,clear", "line 7: the row has 2 values, but 3"),
        (
            "21.5,",
            "warm,",
            "line 7: 'warm' is not a valid numeric value for 'air temp'",
        ),
        ("21.5,", ",", "line 7: 'air temp' is empty"),
        ("?,'light rain'", "?,'light rain", "line 8: a quote .* is never closed"),
        ("?,'light rain'", "?,'light' rain", "line 8: a comma is missing"),
        ("-3e1,café", "-3e1,fog", "line 9: 'fog' is not among the values .* 'sky'"),
        ("clear,yes", "clear,yes,{2}", "line 7: .*row weights"),
        ("21.5,clear,yes", "{3 1}", "line 7: the index 3 is past the last, 2"),
        ("21.5,clear,yes", "{0 1, 0 2}", "line 7: the index 0 is given twice"),
        ("21.5,clear,yes", "{0 1, x}", "line 7: expected 'index value'"),
        ("21.5,clear,yes", "{0 1", "line 7: the line does not end with"),
        ("numeric", "relational", "line 3: 'air temp' has the type 'relational'"),
        (" numeric", "", "line 3: an attribute needs a name and a type"),
        ("play", "sky", "line 5: the attribute 'sky' is declared twice"),
        ("yes, no", "yes, yes", "line 5: the values of 'play' must be distinct"),
        ("@data\n", "", "line 6: expected @relation, @attribute or @data"),
        ("@data\n", "@data ", "line 6: @data must stand alone"),
        (WEATHER, "", "no @data line"),
        (WEATHER[WEATHER.index("21.5") :], "", "no rows"),
    ],
    ids=range(19),
)
def test_a_broken_file_gives_the_line_and_cause(load, old, new, message):
    with pytest.raises(ValueError, match=message):
        load(WEATHER.replace(old, new))


def test_a_truncated_gzip_file_says_so(load):
    with pytest.raises(ValueError, match="damaged gzip"):
        load(gzip.compress(WEATHER.encode())[:-12])


@pytest.mark.parametrize(
    ("relation", "options", "names"),
    [
        ("'songs: -C 2'", {}, "ab"),
        ("'songs: -C -2 -split-number 1'", {}, "cd"),
        ("'songs: -C 2'", {"labels": 2}, "ab"),
        ("'songs: -C 2'", {"labels": -2}, "cd"),
        ("songs", {"labels": 2}, "cd"),
        ("songs", {"labels": 2, "label_location": "start"}, "ab"),
        ("songs", {"labels": ["d", "a"]}, "ad"),
        ("'songs: -C 2-weka.filters.unsupervised.instance.Resample'", {}, "ab"),
        ("'generators.Songs -C 2'", {"labels": 2}, "cd"),
        ("songs % once: -C 2", {"labels": 2}, "cd"),
        ("'songs: -C 2nd'", {"labels": 2}, "cd"),
        ("'songs: new-weka.filters.Cut -C 2'", {"labels": 2}, "cd"),
        ("songs-weka.filters.Discretize-C 2", {"labels": 2}, "cd"),
    ],
)
def test_label_conventions(load, relation, options, names):
    X, y = load(SONGS.format(relation=relation), **options)
    truth = pd.DataFrame({"a": [1, 1], "b": [0, 1], "c": [0, 1], "d": [1, 0]})
    assert_frame_equal(y, truth[list(names)].astype(np.uint8))
    assert set(X) == {"tempo", *"abcd"} - set(names)


@pytest.mark.parametrize("labels", [None, 2])
@pytest.mark.parametrize(
    ("step", "side", "names"),
    [("Remove-R1-2", "last", "cd"), ("Normalize", "first", "ab")],
)
def test_an_option_that_filters_may_have_outdated(load, labels, step, side, names):
    relation = f"'songs: -C 2 -I 0-weka.filters.unsupervised.attribute.{step}'"
    text = SONGS.format(relation=relation)
    with pytest.warns(UserWarning, match=f"says -C 2.*the {side} 2.*label_location"):
        assert list(load(text, labels)[1]) == list(names)
    assert list(load(text, labels, label_location="end")[1]) == ["c", "d"]
    assert list(load(text.replace("d {1,0}", "d real"), labels)[1]) == ["a", "b"]


def test_mulan_xml_with_a_hierarchy(load, tmp_path):
    xml = tmp_path / "songs.xml"
    xml.write_text(
        '<labels xmlns="http://mulan.sourceforge.net/labels">'
        '<label name="c"><label name="a"/></label></labels>'
    )
    assert list(load(SONGS.format(relation="songs"), xml)[1]) == ["a", "c"]
    assert list(load(SONGS.format(relation="songs"), str(xml))[1]) == ["a", "c"]
    xml.write_text("<labels>\n<label>")
    with pytest.raises(ValueError, match="not valid XML.*line 2"):
        load(SONGS.format(relation="songs"), xml)


@pytest.mark.parametrize(
    ("labels", "error", "message"),
    [
        (5, ValueError, "5 targets .* 5 attributes"),
        (["a", "z"], ValueError, r"no attributes named \['z'\]"),
        ("z", FileNotFoundError, "neither an attribute nor an XML file"),
        (1.5, ValueError, "'labels' parameter"),
    ],
)
def test_bad_labels(load, labels, error, message):
    with pytest.raises(error, match=message):
        load(SONGS.format(relation="songs"), labels)


def test_one_named_target_and_a_missing_label(load):
    songs = SONGS.format(relation="songs")
    assert load(songs, "tempo")[1].tolist() == [90, 120]
    _, y = load(songs.replace("90,0,1", "90,?,1"), 2)
    assert_array_equal(y, [[np.nan, 1], [1, 0]])


def test_a_sparse_file_stays_sparse_and_can_be_fitted(load):
    X, y = load(WORDS, 2)
    assert sparse.issparse(X)
    assert_array_equal(X.toarray(), [[2.5, 0], [0, 0], [np.nan, 1]])
    assert_array_equal(y, [[1, 0], [0, 0], [0, 1]])
    assert DecisionTreeClassifier().fit(X[:2], y[:2]).score(X[:2], y[:2]) == 1
    assert load(WORDS, 2, as_frame=True)[0]["w1"].tolist() == ["0", "0", "1"]


def test_a_nominal_left_out_of_a_sparse_row_is_its_first_value(load):
    words = WORDS.replace("w1 {0,1}", "w1 {7,1}")
    assert load(words, 2)[0]["w1"].tolist() == ["7", "7", "1"]
    with pytest.raises(ValueError, match="'w1' is not"):
        load(words, 2, as_frame=False)


def test_strings_and_dates(load):
    X, _ = load(
        "@attribute text string\n@attribute day date 'dd/MM/yyyy HH:mm'\n"
        "@attribute iso date\n@attribute y real\n@data\n"
        "'it\\'s 5%, {so}\\n',\"01/02/2024 13:05\",2024-02-01T13:05:00,1\n"
        "'?',?,?,2\nO'Brien 10%,?,?,3\n?,?,?,4\n"
    )
    assert X["text"].tolist()[:3] == ["it's 5%, {so}\n", "?", "O'Brien 10%"]
    assert X["day"][0] == X["iso"][0] == pd.Timestamp(2024, 2, 1, 13, 5)
    assert X.iloc[3].isna().all()


def test_years_follow_javas_rules(load):
    def read(pattern, dates):
        header = f'@attribute t date "{pattern}"\n@attribute y real\n@data\n'
        return load(header + "".join(f'"{date}",0\n' for date in dates))[0][
            "t"
        ].tolist()

    today = pd.Timestamp.now().normalize()
    dates = [pd.Timestamp("1968-12-31"), pd.Timestamp("1969-01-02")]
    dates += [today + pd.DateOffset(years=y, days=d) for y, d in [(-80, 2), (20, -2)]]
    assert read("yyMMdd", [f"{date:%y%m%d}" for date in dates]) == dates
    assert read("HH'h' mm%", ["05h 15%"]) == [pd.Timestamp("1970-01-01 05:15")]
    with pytest.raises(ValueError, match="line 1: 'dd' in a date format comes twice"):
        read("dd dd", [])


@pytest.mark.parametrize(
    "filler",
    ["\n" * 10**6, f"'{'x' * 10**6}',1\n", "'" + "\\n" * 10**5 + "',1\n"],
    ids=["blank lines", "long string", "escapes"],
)
def test_memory_is_in_proportion_to_the_text(load, filler):
    text = f"@attribute s string\n@attribute y real\n@data\n{filler}a,2\n"
    content = gzip.compress(text.encode())
    load(WEATHER)  # Imports take memory too.
    tracemalloc.start()
    try:
        assert load(content)[1].iloc[-1] == 2
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(text) + 2**22


def test_a_file_that_unpacks_to_too_much_is_refused(load, monkeypatch):
    content = gzip.compress(b"\n" * 2**24) * 1000  # It unpacks to 16 GiB.
    with refused("of text from .*data.arff would take.*Split the file", 200):
        load(content)
    monkeypatch.setattr(_arff_syntax, "MAX_UNPACKED_BYTES", 2**24)
    with refused("unpacks to more than the limit of 16.0 MiB", 200):
        load(content)


@pytest.mark.parametrize("seed", range(3))
def test_random_files_agree_with_scipy(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cells = rng.normal(size=(30, 4)).astype(str).astype(object)
    cells[:, 3] = rng.choice(list("pqr"), 30)
    cells[rng.random(cells.shape) < 0.1] = "?"
    header = [f"@attribute x{j} numeric" for j in range(3)] + ["@attribute y {r,p,q}"]
    path = tmp_path / "random.arff"
    path.write_text("\n".join(["@relation r", *header, "@data", *map(",".join, cells)]))
    X, y = load_arff(path)
    expected = pd.DataFrame(scipy_arff.loadarff(path)[0])
    assert_array_equal(X, expected.iloc[:, :3])
    assert y.astype(object).fillna("?").tolist() == [v.decode() for v in expected["y"]]
