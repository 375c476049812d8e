import pytest

from peermr.errors import InputError, Refused
from peermr.notes import taking_notes
from tests.support.reading import values

ROWS = [{"id": "1", "city": "Oslo"}, {"id": "2", "city": "Bern"}]


def rows(text, **options):
    return values(text.encode(), "csv", **options)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "text",
    [
        "id,city\n1,Oslo\n2,Bern",
        "\ufeffid,city\r\n1,Oslo\r\n2,Bern\r\n",
        "id,city\r1,Oslo\r2,Bern\r",
        '\ufeff"id","city"\n"1","Oslo"\n"2","Bern"\n',
        "\n,\nid,city\n\n1,Oslo\n , \n2,Bern\n,\n  \n",
        'id, city\n1, "Oslo"\n2, Bern\n',
        "id,city,,\n1,Oslo,,\n2,Bern,,\n,,,\n",
    ],
)
def test_the_ways_a_table_is_saved(text, delimiter):
    assert rows(text.replace(",", delimiter), maps=3) == ROWS


def test_the_rows_settle_the_delimiter():
    assert rows("name;price, net\na;1,5\nb;2\n")[0] == {"name": "a", "price, net": "1,5"}
    assert rows('"a,b";"c,d"\n"1,2";"3,4"\n') == [{"a,b": "1,2", "c,d": "3,4"}]
    assert rows("note\na;b\nc\nd\n") == [{"note": "a;b"}, {"note": "c"}, {"note": "d"}]


def test_spaces_are_data_unless_the_header_has_them_too():
    assert rows("a,b\n1, 2 \n") == [{"a": "1", "b": " 2 "}]


def test_a_doubtful_delimiter_is_not_guessed():
    with pytest.raises(InputError, match="--delimiter"):
        rows("a;b,c\n1;2,3\n")
    assert rows("a;b,c\n1;2,3\n", delimiter=";") == [{"a": "1", "b,c": "2,3"}]


@pytest.mark.parametrize("delimiter", ["", "ab", '"', "\n"])
def test_an_impossible_delimiter_is_refused(delimiter):
    with pytest.raises(Refused, match="--delimiter"):
        rows("a\n1\n", delimiter=delimiter)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("title", ["Cities\n", "Cities,\n,\n", "Cities\nof 2024\n\n", '"A" list\n'])
def test_a_title_is_named_with_the_flag_that_skips_it(title, delimiter):
    text = (title + "id,city\n1,Oslo\n2,Bern\n").replace(",", delimiter)
    count = title.count("\n")
    with pytest.raises(InputError, match=rf"/in.*title.*--skip-rows {count}\b"):
        rows(text)
    assert rows(text, skip_rows=count, maps=4) == ROWS


def test_a_title_with_a_comma_above_another_delimiter():
    with pytest.raises(InputError, match=r"title.*--skip-rows 1"):
        rows("Cities, 2024\nid;city\n1;Oslo\n")


def test_duplicate_names():
    with pytest.raises(InputError, match=r"/in.*duplicate.*'a'.*--rename-duplicates"):
        rows("a,a_2,a\n1,2,3\n")
    assert rows("a,a_2,a\n1,2,3\n", rename_duplicates=True) == [{"a": "1", "a_2": "2", "a_3": "3"}]


def test_an_unnamed_first_column_and_a_name_on_two_lines():
    assert rows(',"a\nb"\n0,x\n1,y\n', maps=9) == [{"": "0", "a\nb": "x"}, {"": "1", "a\nb": "y"}]


@pytest.mark.parametrize("text", ["\n\n", "id,city", "\ufeff"])
def test_no_rows(text):
    assert rows(text, maps=2) == []


@pytest.mark.parametrize(
    "text",
    [
        "id|city\n1|Oslo\n2|Bern\n",
        "sep=;\r\nid;city\r\n1;Oslo\r\n2;Bern\r\n",
        '\ufeff"sep=^"\nid^city\n1^Oslo\n2^Bern\n',
    ],
)
def test_pipes_and_excels_sep_line(text):
    assert rows(text, maps=3) == ROWS


def test_skipping_the_sep_line_by_hand_still_works():
    assert rows("sep=;\nid;city\n1;Oslo\n2;Bern\n", skip_rows=1) == ROWS


def test_pipes_in_cells_are_no_delimiter():
    assert rows("tags\na|b\nc|d\n") == [{"tags": "a|b"}, {"tags": "c|d"}]
    assert rows("id,tags\n1,a|b|c\n2,d|e|f\n")[0] == {"id": "1", "tags": "a|b|c"}


def test_a_rare_delimiter_is_not_taken_for_one_column():
    with pytest.raises(InputError, match="--delimiter :"):
        rows("id:city\n1:Oslo\n2:Bern\n")
    assert rows("time\n10:30\n11:45\n") == [{"time": "10:30"}, {"time": "11:45"}]


@pytest.mark.parametrize(
    "title",
    [
        "Sales Q3,,Printed 2026-01-01\n",
        ",Sales Q3,\n",
        "Sales,Q3,\nRegion,,North\n,,\n",
        "Sales, Q3, north, draft\n",
        "Sales|Q3\n",
    ],
)
def test_a_title_of_several_cells(title):
    text, count = f"{title}id,name,city\n1,Ann,Oslo\n2,Bob,Bern\n", title.count("\n")
    with pytest.raises(InputError, match=rf"title.*--skip-rows {count}\b"):
        rows(text)
    assert rows(text, skip_rows=count)[0] == {"id": "1", "name": "Ann", "city": "Oslo"}


@pytest.mark.parametrize("title", ["Largest cities,Europe", "Cities,Printed 2026-01-01"])
def test_a_title_with_a_word_in_every_column_is_the_header_until_it_is_skipped(title):
    text = f"{title}\nid,city\n" + "1,Oslo\n2,Bern\n" * 2
    assert list(rows(text)[0]) == title.split(",")
    assert rows(text, skip_rows=1) == ROWS * 2


@pytest.mark.parametrize("maps", [1, 6])
@pytest.mark.parametrize("header", ["id,city", "\ufeffid,city", '\ufeff"id","city"'])
def test_the_headers_of_joined_files_are_left_out_and_counted(header, maps):
    with taking_notes() as notes:
        found = rows(f"{header}\n1,Oslo\n{header}\r\n2,Bern\n3,city\n{header}", maps=maps)
    assert found == [*ROWS, {"id": "3", "city": "city"}]
    assert notes["repeated_headers"].count == 2


@pytest.mark.parametrize(
    "text",
    [
        ",name,city\nann,Ann,Oslo\nbob,Bob,Bern\n",
        "id,,city\n1,x,Oslo\n2,y,Bern\n",
        "sku,price,stock\nwidget,TBD,pending\nbolt,2,60\nnut,3,80\n",
        "name,height,weight\nunit,cm,kg\nann,170,60\nbob,180,80\n",
        ",price,stock\nwidget,TBD,pending\nbolt,2,60\nnut,3,80\n",
        "name,age\nAnn,unknown\nBob,30\n",
        "land,2020,2021\nPeru,1,2\nChad,3,4\n",
        "0,1\na,b\nc,d\n",
        "0,1\n0,1\n1,1\n",
        "word\nword\nother\n",
        "name,age\nAnn,pending\n" + "Bob,30\n" * 9,
        *(
            f"full name,age\nAnn,{x}\n" + "Bob,30\n" * 9
            for x in ("N/A", "-inf", "#REF!", "about 5")
        ),
        "name,age,size\nAnn,-,unknown\n" + "Bob,30,2\n" * 9,
    ],
)
def test_odd_headers_are_no_titles(text):
    header, *body = [line.split(",") for line in text.splitlines()]
    assert rows(text) == [dict(zip(header, cells, strict=True)) for cells in body]


@pytest.mark.parametrize("text", ["1,Oslo\n2,\n", "\ufeff1;Oslo\r\n\r\n2;", "\n1\tOslo\n2\t\n"])
@pytest.mark.parametrize("maps", [1, 5])
def test_no_header(text, maps):
    expected = [{"column_1": "1", "column_2": "Oslo"}, {"column_1": "2", "column_2": ""}]
    assert rows(text, no_header=True, maps=maps) == expected
