"""Minimal files in each data set's original layout, and downloads from a local HTTP server."""

import hashlib
import shutil
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import py7zr
import pytest

import seqrec_lib as sr
from seqrec_lib.data.splits import split_log
from seqrec_lib.datasets import download
from seqrec_lib.datasets.sources import SOURCES

TITLES = b"1,1999,Caf\xe9\n2,NULL,One, Two\n"
ML_1M_FILES = {
    "ratings.dat": b"7::1::5::978300761\n7::2::3::978300760\n",
    "movies.dat": b"1::Caf\xe9 (1999)::Drama\n2::One, Two::Drama\n",
}
NETFLIX_PRIZE_FILES = {
    "training_set/mv_0000001.txt": b"1:\n7,5,2005-09-06\n",
    "training_set/mv_0000002.txt": b"2:\n7,3,2005-01-02\n",
}
LAYOUTS = [
    ("ml-1m", ML_1M_FILES),
    ("ml-100k", {"u.data": b"7\t1\t5\t20\n7\t2\t3\t10\n", "u.item": b"1|Caf\xe9 (1999)|x\n2|One, Two|x\n"}),
    (
        "ml-latest-small",
        {
            "ratings.csv": b"userId,movieId,rating,timestamp\r\n7,1,5.0,20\r\n7,2,3.0,10\r\n",
            "movies.csv": 'movieId,title,genres\r\n1,Café (1999),x\r\n2,"One, Two",x\r\n'.encode(),
        },
    ),
    (
        "netflix-small",
        {
            "combined_data_1.txt": b"1:\r\n7,5,2005-09-06\r\n9:\r\n2:\r\n7,3,2005-01-02",
            "movie_titles.csv": TITLES,
        },
    ),
    (
        "netflix",
        {
            "combined_data_1.txt": b"1:\n7,5,2005-09-06\n",
            "combined_data_2.txt": b"2:\n7,3,2005-01-02\n3:\n",
            "movie_titles.csv": TITLES,
        },
    ),
    ("netflix", {**NETFLIX_PRIZE_FILES, "movie_titles.txt": TITLES}),
]


@pytest.fixture(autouse=True)
def small_sources(monkeypatch):
    """Set each data set's expected size to that of its test files, and retry downloads without delay."""
    sizes = {"yoochoose": (18, 3), "yoochoose-100k": (4, 2)}
    for name, source in SOURCES.items():
        monkeypatch.setitem(SOURCES, name, replace(source, size=sizes.get(name, (2, 2))))
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def assert_expected_log(log):
    assert log.to_frame()[["user", "item", "rating"]].to_numpy().tolist() == [["7", "2", 3], ["7", "1", 5]]
    assert log.titles == {"1": "Café (1999)", "2": "One, Two"}


@pytest.mark.parametrize(("name", "files"), LAYOUTS)
@pytest.mark.parametrize("packaging", ["flat", "subdirectory", "zip", "gztar"])
def test_load_dataset_reads_local_files_and_archives_without_writing_beside_them(
    name, files, packaging, tmp_path
):
    dataset_directory = tmp_path / "data" / name
    if packaging in ("flat", "subdirectory"):
        write_files(dataset_directory / ("inner" if packaging == "subdirectory" else ""), files)
    else:
        shutil.make_archive(
            dataset_directory / "archive", packaging, write_files(tmp_path / "source" / "inner", files).parent
        )
    before = sorted(dataset_directory.rglob("*"))
    assert_expected_log(sr.load_dataset(name))
    assert sorted(dataset_directory.rglob("*")) == before


def test_load_dataset_reads_the_nested_netflix_archive(tmp_path):
    directory = write_files(tmp_path / "outer" / "download", {"movie_titles.txt": TITLES})
    shutil.make_archive(
        directory / "training_set", "tar", write_files(tmp_path / "inner", NETFLIX_PRIZE_FILES)
    )
    shutil.make_archive(tmp_path / "data" / "netflix" / "nf_prize_dataset", "gztar", directory.parent)
    assert_expected_log(sr.load_dataset("netflix"))


def test_load_dataset_filters_raw_yoochoose_as_published(tmp_path):
    sessions = [(1, "1 2 1 2"), (1, "2 1 9 2"), (2, "1"), (2, "1 9"), (2, "2 1"), (7, "1 2 9"), (7, "9 2")]
    lines = [
        f"{n},2014-04-0{day}T10:51:0{step}.277Z,{item},S\n"
        for n, (day, items) in enumerate(sessions)
        for step, item in enumerate(items.split())
    ]
    (tmp_path / "data" / "yoochoose").mkdir(parents=True)
    with py7zr.SevenZipFile(tmp_path / "data" / "yoochoose" / "yoochoose-data.7z", "w") as archive:
        archive.writestr("".join(lines), "yoochoose-clicks.dat")
    log = sr.load_dataset("yoochoose")
    split = split_log(log, "sessions")
    assert (len(log), len(split.train), list(split.train.users), len(split.item)) == (
        18,
        9,
        ["0", "1", "4"],
        1,
    )


def test_load_dataset_keeps_the_split_of_yoochoose_100k(tmp_path):
    header = b"SessionId\tItemId\tTime\n"
    parts = {"train_full": b"3\t5\t900000.25\n3\t6\t900001.5\n", "test": b"1\t6\t10.1\n1\t5\t10.2\n"}
    write_files(
        tmp_path / "data" / "yoochoose-100k",
        {f"yoochoose-clicks-100k_{part}.txt": header + rows for part, rows in parts.items()},
    )
    assert list(split_log(sr.load_dataset("yoochoose-100k"), "sessions").train.users) == ["3"]


@pytest.fixture
def serve_archive(tmp_path, monkeypatch):
    """Yield a function that points ml-1m at a local archive, by default with the correct checksum."""
    archive = tmp_path / "site" / "ml-1m.zip"
    shutil.make_archive(
        archive.with_suffix(""), "zip", write_files(tmp_path / "source" / "ml-1m", ML_1M_FILES).parent
    )
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=archive.parent)
    )
    threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def set_download(checksum="sha256:" + hashlib.sha256(archive.read_bytes()).hexdigest(), **changes):  # noqa: B008
        url = f"http://127.0.0.1:{server.server_port}/ml-1m.zip"
        monkeypatch.setitem(SOURCES, "ml-1m", replace(SOURCES["ml-1m"], downloads={url: checksum}, **changes))
        return archive

    yield set_download
    server.shutdown()
    server.server_close()


def test_download_shows_progress_and_is_cached(serve_archive, capsys):
    archive = serve_archive()
    assert_expected_log(sr.load_dataset("ml-1m"))
    assert "downloading http://127.0.0.1" in capsys.readouterr().err
    archive.unlink()
    assert_expected_log(sr.load_dataset("ml-1m"))


@pytest.mark.parametrize(
    "fault", ["checksum", "unpacked checksum", "not found", "truncated", "page", "unchecked page"]
)
def test_download_failure_names_the_expected_file_and_directory(serve_archive, fault, tmp_path, monkeypatch):
    wrong_checksum = "sha256:" + "0" * 64
    if fault == "not found":
        serve_archive().unlink()
    elif fault == "truncated":
        serve_archive(None)
        monkeypatch.setattr(
            SimpleHTTPRequestHandler, "copyfile", lambda _, file, output: output.write(file.read(99))
        )
    elif fault.endswith("page"):
        (serve_archive() if fault == "page" else serve_archive(None)).write_text(
            "<html>Try again later</html>"
        )
    else:
        serve_archive(wrong_checksum) if fault == "checksum" else serve_archive(
            None, unpacked_checksum=wrong_checksum
        )
    with pytest.raises(FileNotFoundError) as error:
        sr.load_dataset("ml-1m")
    assert f"Put ratings.dat, or the archive, in {tmp_path / 'data' / 'ml-1m'}" in str(error.value)
    assert not list((tmp_path / "cache").rglob("*.zip"))


def test_load_dataset_never_substitutes_another_data_set(tmp_path):
    write_files(tmp_path / "data" / "netflix", NETFLIX_PRIZE_FILES)
    with pytest.raises(FileNotFoundError, match="netflix-small is missing"):
        sr.load_dataset("netflix-small")
    with pytest.raises(ValueError, match="no data set 'ml-2m'"):
        sr.load_dataset("ml-2m")


@pytest.mark.parametrize(
    ("files", "message"),
    [({"ratings.dat": b"<html>"}, "original layout"), ({"ml-1m.zip": b"<html>"}, "cannot be unpacked")],
)
def test_load_dataset_reports_a_damaged_file_and_keeps_it(files, message, tmp_path):
    directory = write_files(tmp_path / "data" / "ml-1m", files)
    with pytest.raises(ValueError, match=message):
        sr.load_dataset("ml-1m")
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == files


def test_load_dataset_provides_the_sample_and_simulated_logs():
    sample, clicks = sr.load_dataset("ml-sample"), sr.load_dataset("simulated-clicks")
    assert (len(sample), len(sample.users), sample.titles["1"]) == (100_004, 671, "Toy Story (1995)")
    assert clicks.digest == sr.load_dataset("simulated-clicks").digest and clicks.repeats


@pytest.mark.parametrize("packaging", ["zip", "tar.gz"])
@pytest.mark.parametrize("absolute", [False, True])
def test_unpack_archive_blocks_path_traversal(serve_archive, packaging, absolute, tmp_path):
    archive = serve_archive(None).with_name(f"ml-1m.{packaging}")
    member = str(tmp_path / "escaped") if absolute else "../../../../escaped"
    if packaging == "zip":
        with zipfile.ZipFile(archive, "w") as file:
            file.writestr(member, "x")
    else:
        with tarfile.open(archive, "w:gz") as file:
            file.addfile(tarfile.TarInfo(member))
    (url,) = SOURCES["ml-1m"].downloads
    SOURCES["ml-1m"] = replace(SOURCES["ml-1m"], downloads={url.replace(".zip", f".{packaging}"): None})
    with pytest.raises(FileNotFoundError, match="ml-1m is missing"):
        sr.load_dataset("ml-1m")
    assert all(path.is_relative_to(tmp_path / "cache" / "unpacked") for path in tmp_path.rglob("escaped"))


def test_load_dataset_prefers_a_local_file_to_a_download(serve_archive, tmp_path):
    serve_archive()
    directory = write_files(tmp_path / "data" / "ml-1m", {"ratings.dat": b"9::9::1::5\n9::8::1::6\n"})
    assert list(sr.load_dataset("ml-1m").users) == ["9"]
    assert (directory / "ratings.dat").read_bytes() == b"9::9::1::5\n9::8::1::6\n"


def test_unpack_archive_is_safe_under_concurrent_calls(tmp_path, monkeypatch):
    extract = download._extract_archive
    monkeypatch.setattr(download, "_extract_archive", lambda *paths: (time.sleep(0.2), extract(*paths)))
    archive = Path(
        shutil.make_archive(tmp_path / "ml-1m", "zip", write_files(tmp_path / "files", ML_1M_FILES))
    )
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(download.unpack_archive, [archive] * 2)
    assert first == second and (first / "ratings.dat").read_bytes() == ML_1M_FILES["ratings.dat"]


def test_load_dataset_rejects_an_incomplete_data_set(tmp_path):
    write_files(tmp_path / "data" / "netflix", {"combined_data_1.txt": b"1:\n7,5,2005-09-06\n"})
    with pytest.raises(ValueError, match=r"netflix has 2 events on 2 items, but .* has 1 on 1"):
        sr.load_dataset("netflix")


def test_load_dataset_unpacks_an_upper_case_archive(tmp_path):
    archive = shutil.make_archive(
        tmp_path / "data" / "ml-1m" / "A", "zip", write_files(tmp_path / "files", ML_1M_FILES)
    )
    Path(archive).rename(Path(archive).with_suffix(".ZIP"))
    assert_expected_log(sr.load_dataset("ml-1m"))


def test_download_is_retried(serve_archive, monkeypatch):
    serve_archive()
    statuses, respond = [503], SimpleHTTPRequestHandler.do_GET
    monkeypatch.setattr(
        SimpleHTTPRequestHandler,
        "do_GET",
        lambda self: self.send_error(statuses.pop()) if statuses else respond(self),
    )
    assert_expected_log(sr.load_dataset("ml-1m"))
    assert not statuses


@pytest.mark.parametrize("name", ["ml-1m.zip", "ratings.dat"])
def test_download_is_repeated_if_the_cached_file_is_damaged(name, serve_archive, tmp_path):
    serve_archive()
    sr.load_dataset("ml-1m")
    (path,) = (tmp_path / "cache").rglob(name)
    path.write_bytes(path.read_bytes().replace(b"::5::", b"::1::").replace(b"PK", b"??"))
    assert_expected_log(sr.load_dataset("ml-1m"))
