import gzip

import numpy as np
import pandas as pd
import pytest

import seqrec_lib as sr


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return sr.read_log(tmp_path / "log.csv", **options)

    return read_text


def get_histories(log):
    return log.to_frame().groupby("user")["item"].agg(" ".join).to_dict()


def test_read_log_preserves_id_text(read_text):
    ids = ["007", "7", "nan", "NA", "null", "9007199254740992", "9007199254740993", "#1", "é"]
    log = read_text("user,item\n" + "".join(f"u,{item}\n" for item in ids))
    assert log.to_frame()["item"].tolist() == ids and len(log.items) == len(ids)


def test_read_log_treats_a_number_and_its_text_as_one_id():
    expected = sr.read_log(pd.DataFrame({"user": ["1", "1", "10"], "item": ["12", "3", "12"]}))
    for items in ([12, 3, 12], [12.0, 3.0, 12.0], [12, "3", "12"], pd.Categorical([12, 3, 12])):
        assert sr.read_log(pd.DataFrame({"user": [1, 1, 10], "item": items})).digest == expected.digest


@pytest.mark.parametrize(
    "times",
    [
        ["978300761", "978300760"],
        ["978300761.0", "978300760"],
        ["31/12/2000 22:12:41", "31/12/2000 22:12:40"],
        ["12/31/2000 10:12:41 PM", "12/31/2000 10:12:40 PM"],
        ["2000/12/31 22:12:41", "2000/12/31 22:12:40"],
        ["36891.925474537", "36891.925462963"],
        ["978300761000", "978300760000"],
        ["978300761000000000", "978300760000000000"],
        ["2000-12-31T22:12:41", "2000-12-31 22:12:40.000"],
        ["2000-12-31T22:12:41Z", "2000-12-31T23:12:40+01:00"],
    ],
)
def test_read_log_parses_time_formats_to_the_second(read_text, times):
    frame = read_text(f"user,item,time\nu,B,{times[0]}\nu,A,{times[1]}\n").to_frame()
    assert frame["item"].tolist() == ["A", "B"]
    assert frame["time"].tolist() == [
        pd.Timestamp("2000-12-31 22:12:40"),
        pd.Timestamp("2000-12-31 22:12:41"),
    ]


def test_read_log_groups_interleaved_sessions_and_does_not_mutate_the_frame():
    frame = pd.DataFrame(
        {"Session ID": list("tstss"), "ITEM_ID": list("abcde"), "timestamp": [1, 2, 3, 4, 5]},
        index=[9, 9, 2, 1, 0],
    )
    before = frame.copy()
    assert get_histories(sr.read_log(frame)) == {"s": "b d e", "t": "a c"}
    assert sr.read_log(frame).digest == sr.read_log(frame.sort_values("Session ID", kind="stable")).digest
    pd.testing.assert_frame_equal(frame, before)


PLAIN_CSV = "user,item,rating,time\n1,a,4.5,10\n1,b,3,20\n2,a,1,30\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV.replace(",", ";"),
        PLAIN_CSV.replace(",", ";").replace(".", ","),
        PLAIN_CSV.replace(",", "\t"),
        PLAIN_CSV.replace(",", ", "),
        PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n1,b", "\n\n,,,\n1,b"),
        "\ufeff" + PLAIN_CSV.replace("user,item", "UserID,Movie Id"),
        "My export\n\n" + PLAIN_CSV,
        PLAIN_CSV.replace("2,a", "user,item,rating,time\n2,a"),
        "My export,,,\n,,,\n" + PLAIN_CSV,
    ],
)
def test_read_log_accepts_csv_dialects_and_preambles(read_text, text):
    assert read_text(text).digest == read_text(PLAIN_CSV).digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item\n1,a\n1,\n", "Line 3: 'item' is empty"),
        ("user,item,time\n1,a,01/02/2024\n", "Line 2: 'time' '01/02/2024' could have the day or the month"),
        ("user,item,time\n1,a,13/02/2024\n1,a,02/13/2024\n", "Line 3: 'time' '02/13/2024' is not a time"),
        ("user;item;rating\n1;a;1,000\n", "'1,000' is not a number"),
        ("Title\n\nuser,item\n\n1,\n", "Line 5: 'item' is empty"),
        ("user,item,dwell time\n1,a,5\n", "Is 'dwell time' the time"),
        ("user,item,item\n1,a,b\n", "2 columns are called 'item'"),
        ("", "no events"),
        ("user,item,time\n1,a,5\n1,b,soon\n", "Line 3: 'time' 'soon'"),
        ("user,item,rating\n1,a,good\n", "Line 2: 'rating' 'good' is not a number"),
        ("user,session,item\n1,1,a\n", "'user' or 'session' could be the user column"),
        ("who,item\n1,a\n", "usual name for the user"),
        ("user,item\n", "no events"),
        ("user,item\n1,a\n1,b,c\n1,d\n", "Line 3 has 3 cells"),
    ],
)
def test_read_log_error_names_the_invalid_input(read_text, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text)


def test_read_log_selects_columns_by_keyword(read_text):
    assert get_histories(
        read_text("who,what,when\nu,b,2\nu,a,1\n", user="who", item="what", time="when")
    ) == {"u": "a b"}
    assert get_histories(read_text("user,item,time\nu,b,2\nu,a,1\n", time="")) == {"u": "b a"}
    with pytest.raises(ValueError, match="no column 'whom'"):
        read_text("who,item\nu,a\n", user="whom")


def test_read_log_infers_day_first_from_one_unambiguous_row(read_text):
    frame = read_text("user,item,date\nu,a,01.02.2024\nu,b,13.01.2024\n").to_frame()
    assert frame["time"].tolist() == [pd.Timestamp("2024-01-13"), pd.Timestamp("2024-02-01")]


def test_read_log_parses_spreadsheet_serial_days_only_in_a_date_column(read_text):
    assert read_text("user,item,date\nu,a,45322\n").to_frame()["time"][0] == pd.Timestamp("2024-01-31")
    assert read_text("user,item,time\nu,a,45322\n").time.tolist() == [45322e6]


def test_read_log_parses_eight_digits_as_a_date_only_if_every_row_is_valid(read_text):
    assert read_text("user,item,date\nu,a,20240131\n").to_frame()["time"][0] == pd.Timestamp("2024-01-31")
    assert read_text("user,item,time\nu,a,20240131\nu,b,20240132\n").time.tolist() == [20240131e6, 20240132e6]


HEADERLESS_CSV = "1,a,4.5,978300010\n1,b,3,978300020\n2,a,1,978300030\n"
CSV_WITH_HEADER = "user,item,rating,time\n" + HEADERLESS_CSV


@pytest.mark.parametrize(
    "text",
    [
        HEADERLESS_CSV,
        HEADERLESS_CSV.replace(",", "::"),
        HEADERLESS_CSV.replace(",", " "),
        HEADERLESS_CSV.replace(",", "\t"),
        HEADERLESS_CSV.replace(",", ";").replace(".", ","),
        "Export of May\n\n" + HEADERLESS_CSV,
        "1,a,978300010,4.5\n1,b,978300020,3\n2,a,978300030,1\n",
        CSV_WITH_HEADER.replace(",", "::"),
        CSV_WITH_HEADER.replace("\n", "\r"),
        CSV_WITH_HEADER.replace("0\n", "0,\n"),
        CSV_WITH_HEADER.replace(
            "user,item,rating,time", "user_id:token,item_id:token,rating:float,timestamp:float"
        ),
        "sep=;\n" + CSV_WITH_HEADER.replace(",", ";"),
        CSV_WITH_HEADER.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    ],
)
def test_read_log_accepts_headerless_and_other_layouts(read_text, text):
    assert read_text(text).digest == read_text(CSV_WITH_HEADER).digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "1,2,n/a,978300010\n" + "1,3,4,978300011\n1,4,3,978300012\n" * 10,
            "Line 1: '3' 'n/a' is not a number",
        ),
        ("1,view,a\n1,view,b\n", "not clear what column 3 holds"),
        ("1,a,1\n1,b,2\n1,c,3\n1,a,4\n", "not clear what column 3 holds"),
        ("1,a,978300010,978300011\n", "Column 3 or 4 could be the time"),
        ("who,what\nann,tea\n", "usual name for the user"),
        ("user,item,when\n1,a,2024-01-31\n", "Is 'when' the time"),
        ("user,item\n1,1.23457E+11\n", "Line 2: 'item' '1.23457E.11' has lost digits"),
        ("user,item,time\n1,a,1.7E+12\n", "has lost digits"),
        ('user,item\n1,"a\n1,b\n2,c\n', "quote"),
        ("user,item\n \n\t\n1,\n", "Line 4: 'item' is empty"),
        ("PK\x03\x04", "Save the table in it as CSV"),
        ("user,item,date,time\n1,a,2024-01-31,1706659200\n", "'date' or 'time' could be the time"),
    ],
)
def test_read_log_rejects_ambiguous_input(read_text, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text)


def test_read_log_accepts_column_numbers_and_day_first(read_text):
    log = read_text("1,view,b,02/01/2024\n1,buy,a,01/02/2024\n", user=1, item=3, rating="", day_first=True)
    assert log.to_frame()["time"].tolist() == [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-02-01")]
    assert get_histories(read_text("user,item,date\n1,b,02/01/24\n1,a,01/02/24\n", day_first=False)) == {
        "1": "a b"
    }


@pytest.mark.parametrize(
    "text",
    [
        "session;item;timeframe;eventdate\n1;b;46801000;2024-01-31\n1;a;1000;2024-01-31\n",
        "user,item,date,offset\n1,b,2024-01-31,46801\n1,a,2024-01-31,1\n",
        "user,item,Date,Time\n1,b,31.01.2024,13:00:01\n1,a,31.01.2024,0:00:01\n",
        "user,item,Date,Time\n1,b,1/31/24,1:00:01 PM\n1,a,1/31/24,12:00:01 AM\n",
    ],
)
def test_read_log_adds_an_offset_column_to_a_date(read_text, text):
    assert read_text(text).to_frame()["time"].astype(str).tolist() == [
        "2024-01-31 00:00:01",
        "2024-01-31 13:00:01",
    ]


@pytest.mark.parametrize("gap", [1800, "1800", "30min", pd.Timedelta(minutes=30)])
def test_read_log_starts_a_session_after_session_gap(read_text, gap):
    log = read_text("user,item,time\nu,a,0\nv,x,5\nu,b,1800\nu,c,3601\n", session_gap=gap)
    assert get_histories(log) == {"u/1": "a b", "u/2": "c", "v/1": "x"}
    with pytest.raises(ValueError, match="needs times"):
        read_text("user,item\nu,a\n", session_gap=gap)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("movies.dat", b"1::Caf\xe9::Drama\n2::One, Two::Drama\n"),
        ("u.item", b"1|Caf\xe9|01-Jan-1995|0\n2|One, Two|01-Jan-1995|1\n"),
        ("movie_titles.csv", b"1,NULL,Caf\xe9\n2,NULL,One, Two\n"),
        ("movie_titles.csv", 'movieId,title,genres\n1,Café,x\n2,"One, Two",x\n'.encode()),
        ("shops.csv", ',business_id,city,name\n0,1,x,Café\n1,2,x,"One, Two"\n'.encode()),
        ("products.csv", 'id,product_id,name\n8,1,Café\n9,2,"One, Two"\n'.encode()),
        ("items.csv", 'genre,Title,movieId\nx,Café,1\nx,"One, Two",2\nx,Unused,3\n'.encode()),
    ],
)
def test_read_log_reads_title_files(read_text, name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert read_text("user,item\nu,1\nu,2\n", titles=tmp_path / name).titles == {"1": "Café", "2": "One, Two"}


def test_read_log_detects_netflix_and_yoochoose_files_by_content(read_text, tmp_path):
    assert get_histories(read_text("1:\n7,5,2005-09-06\n2:\n7,3,2005-01-02\n")) == {"7": "2 1"}
    clicks = "1,2014-04-07T10:51:09.277Z,1214536502,0\n1,2014-04-07T10:51:09.276Z,1214536500,0\n"
    (tmp_path / "yoochoose-clicks.dat").write_text(clicks)
    for log in (read_text(clicks), sr.read_log(tmp_path / "yoochoose-clicks.dat")):
        assert get_histories(log) == {"1": "1214536500 1214536502"} and log.rating is None


def test_log_report_lists_the_detected_layout_and_ignored_input(read_text):
    report = read_text("Export\nUser ID;item;note;time\n1;a;x;86400\n;;;\n1;b;y;86400\n").report()
    fragments = "2 events, 1 histories", "semicolons", "user 'User ID'", "not used: 'note'", "empty rows: 1"
    assert all(
        fragment in report
        for fragment in (*fragments, "above the table: 1", "1970-01-02T00:00:00", "shuffled")
    )


def test_read_log_accepts_an_encoding_and_rejects_rounded_float_ids(tmp_path):
    (tmp_path / "log.csv").write_bytes("user,item\n1,电影\n".encode("gbk"))
    assert list(sr.read_log(tmp_path / "log.csv", encoding="gbk").items) == ["电影"]
    with pytest.raises(ValueError, match="too long for a floating-point column"):
        sr.read_log(pd.DataFrame({"user": [1], "item": [9007199254740993.0]}))


@pytest.mark.parametrize("seed", range(40))
def test_read_log_round_trips_generated_files(seed, tmp_path):
    rng, size = np.random.default_rng(seed), 60

    def choose_option(*options):
        return options[rng.integers(len(options))]

    items = ["007", "7", "NA", "é ü", "a,b", 'say "x"', "=1+1", "x;y", "9007199254740993"]
    time = pd.Series(
        pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.choice(10**7, size, replace=False), "s")
    )
    frame = pd.DataFrame({"user": rng.integers(8, size=size), "item": rng.choice(items, size)})
    frame = frame.assign(rating=rng.integers(-4, 21, size) / 2, time=time)
    time_formats = "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d %b %Y %H:%M:%S"
    seconds = time.to_numpy("datetime64[s]").astype(int)
    saved = frame.assign(time=choose_option(seconds, seconds * 1000, *map(time.dt.strftime, time_formats)))
    separator, path = choose_option(",", ";", "\t", "|"), tmp_path / "log"
    header = choose_option(False, True, ["UserID", "Movie Id", "Stars", "Created At"])
    style = {"decimal": "," if separator == ";" else ".", "lineterminator": choose_option("\n", "\r\n")}
    text = choose_option("", "My export\n\n") + saved.to_csv(
        sep=separator, header=header, index=False, **style
    )
    path.write_bytes(
        choose_option(bytes, gzip.compress)(
            text.encode(choose_option("utf-8", "utf-8-sig", "utf-16", "cp1252"))
        )
    )
    if seed % 8 == 0:
        saved.to_parquet(path)
    expected = frame.astype({"user": str}).sort_values(["user", "time"])
    assert sr.read_log(path).to_frame()[list(frame)].to_numpy().tolist() == expected.to_numpy().tolist()


def test_read_log_rejects_a_stray_quote_and_accepts_a_multiline_field(read_text):
    with pytest.raises(ValueError, match="Line 3 has a quote"):
        read_text('user,item,note\n1,a,x\n1,b,"Song\n1,c,12" mix\n1,d,y\n')
    assert len(read_text('user,item,review\n1,a,"Good,\nreally"\n1,b,bad\n')) == 2


@pytest.mark.parametrize("column", ["watch_time,12:30,00:45", "offset,900,0"])
def test_read_log_adds_no_offset_to_a_full_timestamp_by_default(read_text, column):
    name, first, second = column.split(",")
    log = read_text(f"user,item,timestamp,{name}\nu,a,1700000000,{first}\nu,b,1700000001,{second}\n")
    assert get_histories(log) == {"u": "a b"}


@pytest.mark.parametrize(
    "times",
    [
        ("20240531100000", "20240601180000"),
        ("202405311000", "202406011800"),
        ("2024-05-31 10:00:00 UTC", "2024-06-01 18:00:00 UTC"),
        ("31-May-24 10:00", "01-Jun-24 18:00"),
        ("31.05.24 10:00", "01.06.24 18:00"),
    ],
)
def test_read_log_parses_compact_and_named_month_times(read_text, times):
    frame = read_text("user,item,time\nu,a,{}\nu,b,{}\n".format(*times)).to_frame()
    assert frame["time"].tolist() == [pd.Timestamp("2024-05-31 10:00"), pd.Timestamp("2024-06-01 18:00")]


def test_read_log_rejects_an_ambiguous_short_year_and_ids_that_resemble_times(read_text):
    with pytest.raises(ValueError, match="could have the year first"):
        read_text("user,item,date\nu,a,24/01/30\nu,b,24/02/02\n")
    with pytest.raises(ValueError, match="Column 2 could hold times or ids"):
        read_text("1,3017620422003,5\n1,3017620422004,4\n")
