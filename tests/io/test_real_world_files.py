"""One odd row never changes how a log is read, and the field's formats give the right events."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import seqrec_lib as sr

HISTORIES = {"1": "31 12 25", "2": "12 40 31 18", "3": "25 18"}
EVENTS = pd.DataFrame(
    [(int(user), int(item)) for user, items in HISTORIES.items() for item in items.split()],
    columns=["user", "item"],
).assign(rating=[2, 3, 4] * 3, time=1_700_000_000 + 60 * np.arange(9))
LISTS = EVENTS.groupby("user", as_index=False).agg(list)


@pytest.fixture
def read(tmp_path):
    def read_content(content, **options):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return sr.read_log(tmp_path / "log", **options)

    return read_content


def get_histories(log):
    return log.to_frame().groupby("user")["item"].agg(" ".join).to_dict()


def generate_ratings(user_count=60, item_count=50, length=20):
    """Each user rates distinct items within one hour, in random item order."""
    rng = np.random.default_rng(0)
    items = rng.permuted(np.tile(np.arange(item_count), (user_count, 1)), axis=1)[:, :length]
    times = 1_700_000_000 + rng.integers(10**7, size=(user_count, 1)) + 61 * np.arange(length)
    columns = {"user": np.repeat(np.arange(user_count), length), "item": items.ravel()}
    return pd.DataFrame(columns | {"rating": rng.integers(1, 6, items.size), "time": times.ravel()})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (EVENTS.to_json(orient="records", lines=True), {}),
        (EVENTS.to_json(orient="records", indent=2), {}),
        (
            EVENTS.set_axis(["reviewerID", "asin", "overall", "unixReviewTime"], axis=1).to_json(
                orient="records", lines=True
            ),
            {},
        ),
        (LISTS.to_json(orient="records", lines=True), {}),
        (LISTS.to_parquet(), {}),
        (LISTS.to_csv(index=False), {}),
        (
            LISTS.map(np.array)
            .set_axis(["session", "items", "ratings", "timestamps"], axis=1)
            .to_csv(index=False),
            {},
        ),
        (
            "".join(
                json.dumps({"session": user, "events": rows.drop(columns="user").to_dict("records")}) + "\n"
                for user, rows in EVENTS.groupby("user")
            ),
            {},
        ),
        (EVENTS.map("{:.18e}".format).to_csv(sep=" ", header=False, index=False), {}),
        ("# " + EVENTS.to_csv(sep=" ", index=False), {}),
        (EVENTS.to_string(index=False), {}),
        (EVENTS.to_string(index=False, header=False, col_space=12), {}),
        (
            EVENTS[:4].to_csv(index=False).encode("utf-8-sig")
            + EVENTS[4:].to_csv(index=False).encode("utf-8-sig"),
            {},
        ),
        (EVENTS.assign(time=EVENTS["time"] * np.where(EVENTS.index == 4, 1000, 1)).to_csv(index=False), {}),
        (EVENTS.assign(time=EVENTS["time"] * np.where(EVENTS.index == 4, 1, 1000)).to_csv(index=False), {}),
        (
            EVENTS.assign(
                time=pd.to_datetime(EVENTS["time"] - 4 * 3600, unit="s").dt.strftime(
                    "%a %b %d %H:%M:%S -0400 %Y"
                )
            ).to_csv(sep="\t", header=False, index=False),
            {},
        ),
        (
            EVENTS.assign(ref="x").to_csv(index=False, header=["user", "ref", "rating", "time", "ref"]),
            {"item": 2},
        ),
        (EVENTS.to_csv(index=False).replace(",12,", ",12.0,", 1), {}),
    ],
    ids=range(18),
)
def test_read_log_gives_the_same_events_for_every_format(read, content, options):
    assert read(content, **options).digest == sr.read_log(EVENTS).digest


@pytest.mark.parametrize("line", ["{} {}", "{}\t{}", "{}: {}", "{}, {}"])
@pytest.mark.parametrize("title", ["", "user items\n", "My export\n\n"])
def test_read_log_takes_one_history_per_line(read, line, title):
    text = title + "".join(line.format(*pair) + "\r\n" for pair in HISTORIES.items())
    assert get_histories(read(text, format="sequences")) == HISTORIES


@pytest.mark.parametrize("name", ["items", "item_id", "item_id_list:token_seq"])
def test_read_log_splits_a_cell_of_ids(read, name):
    text = f"user\t{name}\n" + "".join(f"{user}\t{items}\n" for user, items in HISTORIES.items())
    assert get_histories(read(text)) == HISTORIES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 31 12 25\n2 12 40 31 18\n3 25 18\n", 'format="sequences"'),
        ("1 31 12\n2 12 40 31 18\n3 25 18 1 2\n", 'format="sequences"'),
        ("1,a\n1,b,5\n2,a,4\n2,c,3\n", "Line 1 has 2 cells"),
        ("ann,tea\nann,jam\ncustomer,book\nbob,tea\n", "line 1 above it looks like data"),
        ("session\titem_id_list\titem_id\n1\t31 12\t25\n", "'item_id_list' holds lists"),
        ("user,order_number,product\n1,2,12\n1,1,31\n", "Is 'order_number' the time"),
        ("user,item,rating\n1,a,\n1,b,4\n", "'rating' is empty.*rating=\"\""),
        ("user,item,time\n1,a,1\n1,b,2\n1,c,1700000000000\n", "Line 4.*too large for seconds"),
        ("user,item,date\n1,a,20240130\n1,b,20240199\n1,c,20240131\n", "Line 3.*not a time like the others"),
        ("user,item,date\n1,a,soon\n1,b,2024-01-30\n1,c,2024-01-31\n", "Line 2.*'soon'"),
        ("user,item\n1,Café\n1,Müsli\n2,Caf".encode() + b"\xe9\n", "Line 4 of log is not UTF-8"),
        (b"user,item\n1,a\x81\n1,a\x8d\n", "Line 2 of log is not UTF-8"),
        ('{"user": 1, "item": 2}\n{"user": 1, "item": \n', "not JSON Lines"),
        ('{"user": 1, "item": [2, 3], "time": [5]}\n', "'time'.*differs in length"),
        ("user,item\nNULL,a\n,b\n", "No row has a user"),
        ("1 2 31 1700005000\n1 2 12 1700005060\n2 4 12 1700010000\n2 4 40 1700010060\n", "sessions or items"),
    ],
)
def test_read_log_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_read_log_takes_windows_1252_with_a_chance_utf8_pair(read):
    assert list(read("user,item\n1,„Spaß“\n".encode("cp1252")).items) == ["„Spaß“"]


@pytest.mark.parametrize("columns", [["user", "item", "rating", "time"], ["item", "user", "rating", "time"]])
@pytest.mark.parametrize("sort_by", ["user", "item", "time"])
def test_headerless_columns_are_never_transposed(read, columns, sort_by):
    events = generate_ratings()
    text = events.sort_values(sort_by)[columns].to_csv(header=False, index=False)
    if columns[0] == "item":
        with pytest.raises(ValueError, match="Which column is the user"):
            read(text)
    log = read(text, **({"user": 2, "item": 1} if columns[0] == "item" else {}))
    assert log.digest == sr.read_log(events).digest


@pytest.mark.parametrize("marker", ["", "NA", "NULL", r"\N", "None", None])
def test_rows_without_a_user_are_dropped_and_counted(read, marker):
    events = pd.DataFrame(
        {"customer": ["u", marker, "u", marker], "visit_id": 7, "item": ["NA", "b", "c", "d"]}
    )
    for read_events in (lambda: read(events.to_csv(index=False)), lambda: sr.read_log(events)):
        with pytest.warns(UserWarning, match="without a user in 'customer': 2.*user='visit_id'"):
            log = read_events()
        assert get_histories(log) == {"u": "NA c"} and "without a user" in log.report()


def test_quotes_in_tab_separated_ids_are_text(read):
    items = ['"Dawn" (Live)', "Dawn (Live)", '"Open Title', '12" mix']
    text = "user\titem\n" + "".join(f"u\t{item}\n" for item in items) + 'u\t"say ""x"""\n'
    assert read(text).to_frame()["item"].tolist() == [*items, 'say "x"']


def test_one_id_rule_holds_at_every_entry_point(read):
    log = read(
        "user,item,rating\n1.0,1.0,5\n1,Café,3\n1,A B,1\n2,1,4\n2,Cafe\u0301,3\n2,A\xa0B,2\n",
        titles={"1.0": "One"},
    )
    assert len(log.items) == 3 and list(log.users) == ["1", "2"] and log.titles == {"1": "One"}
    model = sr.LFM(epochs=2).fit(log)
    for spellings in (
        ["1", "1.0", 1.0, "1.000000000000000000e+00"],
        ["Café", "Cafe\u0301"],
        ["A B", "A\xa0B"],
    ):
        lists = [model.recommend([each]) for each in spellings]
        lists += [
            model.recommend_all(sr.read_log(pd.DataFrame({"user": [1], "item": [each]}))).drop(columns="user")
            for each in spellings
        ]
        assert all(each.equals(lists[0]) and not each.attrs["skipped"] for each in lists)
    ratings = model.predict_ratings(log, pd.DataFrame({"user": ["1", "1.0"], "item": ["Café", "Cafe\u0301"]}))
    assert ratings[0] == ratings[1] != log.rating.mean()


def test_several_sources_are_one_log(tmp_path):
    EVENTS[:2].to_csv(tmp_path / "a.csv", sep=";", index=False)
    EVENTS[2:5].assign(time=pd.to_datetime(EVENTS["time"], unit="s")).iloc[:, ::-1].to_parquet(tmp_path / "b")
    (tmp_path / "empty.csv").write_text("user,item\n")
    log = sr.read_log([tmp_path / "a.csv", tmp_path / "empty.csv", tmp_path / "b", EVENTS[5:]])
    assert log.digest == sr.read_log(EVENTS).digest and log.name == "a.csv and 3 more"
    with pytest.raises(ValueError, match=r"Only some .* have a rating column"):
        sr.read_log([tmp_path / "a.csv", EVENTS.drop(columns="rating")])
    with pytest.raises(ValueError, match=r"a\.csv twice"):
        sr.read_log([tmp_path / "a.csv"] * 2)
    with pytest.raises(ValueError, match="log: Row 1: 'item' is empty"):
        sr.read_log([tmp_path / "a.csv", EVENTS.assign(item="")])


def test_a_single_listeners_export_becomes_sessions(read):
    text = EVENTS.assign(time=EVENTS["time"] + 3600 * EVENTS["user"])[::-1].to_csv(
        columns=["time", "item"], index=False
    )
    assert list(get_histories(read(text, user="", session_gap="30min")).values()) == list(HISTORIES.values())


@pytest.mark.parametrize("is_newest_first", [False, True])
@pytest.mark.parametrize("has_odd_row", [False, True])
def test_ties_of_a_chronological_file_keep_their_order(is_newest_first, has_odd_row):
    events = generate_ratings().assign(time=np.tile(np.arange(20) // 5, 60) * 86_400)
    rows = pd.concat([events, events[:1].assign(item=99)]) if has_odd_row else events
    log = sr.read_log(rows[::-1] if is_newest_first else rows)
    assert log.to_frame().query("item != '99'")["item"].astype(int).tolist() == events["item"].tolist()
    assert ("from the last row to the first" in log.report()) == is_newest_first


@pytest.mark.parametrize("time", [{"time": 0}, {}])
def test_one_unsorted_row_does_not_make_id_order_real(time):
    events = generate_ratings(item_count=500)[["user", "item"]].sort_values(["user", "item"]).assign(**time)
    log = sr.read_log(pd.concat([events, events[:1]]))
    assert log.ties == "shuffle" and re.search("sort(s them|ed) by item", log.report())


@pytest.mark.parametrize(
    ("copied_rows", "delay", "repeats"), [(1, 0, False), (1, 7, False), (300, 0, False), (300, 7, True)]
)
def test_seen_items_are_removed_unless_the_repeat_rate_is_high(copied_rows, delay, repeats):
    events = generate_ratings()
    log = sr.read_log(
        pd.concat([events, events[:copied_rows].assign(time=events["time"][:copied_rows] + delay)])
    )
    assert log.repeats == repeats
    assert len(sr.ItemKNN().fit(log).recommend(["1", "2"], k=50)) == (50 if repeats else 48)


def test_unused_lists_of_objects_change_no_event(read):
    images = [[{"url": "a"}] * (index % 3) for index in range(9)]
    events = EVENTS.assign(images=images, price=[3, "n/a", None] * 3)
    text = events.rename(columns={"price": "@price"}).iloc[:, ::-1].to_json(orient="records", lines=True)
    for content in (text, events.drop(columns="price").to_parquet()):
        assert read(content).digest == sr.read_log(EVENTS).digest


@pytest.mark.parametrize(
    "form", ["4711 {}", "4711|{}", "978 0 1 {} 6", "[Deleted item {}]", "{{6F96-{}}}", "Heat, part {}"]
)
def test_ids_with_parts_are_not_split(form):
    items = [form.format(item) for item in EVENTS["item"]]
    assert sr.read_log(EVENTS.assign(item=items)).to_frame()["item"].tolist() == items


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("The Matrix|Heat", ["The Matrix", "Heat"]),
        ("whole milk", ["whole milk"]),
        ("(1, 2, 3)", ["1", "2", "3"]),
        ("101 103 127", ["101", "103", "127"]),
        ('["Caf\\u00e9 1", "a, b"]', ["Café 1", "a, b"]),
        ("['a' 'b c']", ["a", "b c"]),
        ("[np.int64(1), np.int64(2)]", ["1", "2"]),
        ("{a1,b 2}", ["a1", "b 2"]),
    ],
)
def test_text_lists_give_their_elements(cell, items):
    assert sr.read_log(pd.DataFrame({"user": [1], "items": [cell]})).to_frame()["item"].tolist() == items


@pytest.mark.parametrize(
    "cell",
    ["[(8, 1700027391), (9, 5)]", '[{"id": 8, "q": 1}]', "[0 1 ... 28 29]", "[1, null]", [(8, 5)], {1, 2}],
)
def test_lists_that_hold_no_plain_ids_are_refused(cell):
    with pytest.raises(ValueError, match="'items'"):
        sr.read_log(pd.DataFrame({"user": [1], "items": [cell]}))


def test_baskets_are_split_unless_the_format_is_events():
    baskets = pd.DataFrame({"user": 1, "item": ["i1|i2|i3", "i4", "i5|i6"]})
    assert len(sr.read_log(baskets)) == 6 and len(sr.read_log(baskets, format="events")) == 3


@pytest.mark.parametrize("odd_row", [None, 8, 11])
@pytest.mark.parametrize("is_newest_first", [False, True])
def test_sessions_within_one_date_keep_their_order(odd_row, is_newest_first):
    events = generate_ratings(length=6).assign(time=lambda frame: (5 + frame["user"] // 6) * 86_400)
    rows = events.assign(time=events["time"].mask(events.index == odd_row, 0))
    frame = sr.read_log(rows[::-1] if is_newest_first else rows).to_frame()
    assert (
        frame.query("user != '1'")["item"].astype(int).tolist() == events.query("user != 1")["item"].tolist()
    )


def test_order_of_daily_sources_does_not_matter():
    events = generate_ratings().assign(time=np.tile(np.arange(20) // 5, 60) * 86_400)
    days = [rows for _, rows in events.groupby("time")]
    assert sr.read_log(days[::-1]).digest == sr.read_log(events).digest


@pytest.mark.parametrize("marker", ["N/a", "(anonymous)", "[NULL]", "#NULL!", "?", "--", 0, -1])
def test_frequent_placeholder_users_are_dropped(marker):
    events = generate_ratings().assign(user=lambda frame: frame["user"] + 1)
    with pytest.warns(UserWarning, match="without a user in 'user': 400"):
        assert (
            len(
                sr.read_log(
                    events.assign(user=events["user"].astype(object).mask(events.index % 3 == 0, marker))
                )
            )
            == 800
        )


def test_real_users_that_resemble_placeholders_are_kept():
    users = ["0", "-1", "Nan", "电影", "none1", *map(str, range(1, 11))]
    assert len(sr.read_log(pd.DataFrame({"user": users, "item": 1})).users) == len(users)


def test_robot_or_duplicated_ratings_do_not_make_a_log_repeat():
    events = generate_ratings().assign(time=np.tile(np.arange(20) // 5, 60) * 86_400)
    robot = pd.DataFrame({"user": 99, "item": 1, "rating": 3, "time": np.arange(300)})
    assert not sr.read_log(pd.concat([events, robot])).repeats and not sr.read_log([events, events]).repeats


@pytest.mark.parametrize("line", ["Index,User,Item", "---,----,----"])
def test_repeated_headers_and_rules_are_no_events(read, line):
    assert get_histories(read(f"index,user,item\n0,1,a\n{line}\n0,1,b\n")) == {"1": "a b"}
    with pytest.raises(ValueError, match="Line 3 is a header with the columns in another order"):
        read("user,item\n1,a\nitem,user\nb,1\n")


def test_multi_line_cell_with_delimiters_is_one_cell(read):
    assert (
        len(read(EVENTS.assign(review="Good, cheap, fast, small, light.\nBuy it").to_csv(index=False))) == 9
    )


@pytest.mark.parametrize("text", ["20231115 050000", "11/15/2023 05 AM", "05:00 15.11.2023", "2023111505"])
def test_rare_time_forms(read, text):
    assert read(f"user,item,time\n1,a,{text}\n").to_frame()["time"][0] == pd.Timestamp("2023-11-15 05:00")


def test_offset_in_milliseconds_by_name(read):
    assert read("user,item,time,offset_msec\n1,a,1,5\n", offset="offset_msec").time.tolist() == [1_005_000]
