import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from neuralcf.errors import DataError
from neuralcf.io import datasets, read


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A made-up ml-1m.zip and its checksum, served on the loopback interface."""
    path = tmp_path / "ml-1m.zip"
    with zipfile.ZipFile(path, "w") as packed:
        packed.writestr("ml-1m/ratings.dat", "1::10::5::978300760\n")
        packed.writestr("ml-1m/movies.dat", "10::A Film (1995)::Drama\n")
    digest = hashlib.md5(path.read_bytes()).hexdigest()
    (tmp_path / "ml-1m.zip.md5").write_text(f"MD5 (ml-1m.zip) = {digest}\n")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(datasets, "PUBLISHER", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NEURALCF_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        server.shutdown()


def test_a_data_set_is_downloaded_once_with_its_names(archive, rows):
    assert rows(read("ml-1m")) == [(1, 10, 978300760)]
    archive.unlink()
    assert read("ml-1m").item_names.tolist() == ["A Film (1995)"]


def test_a_damaged_download_leaves_nothing_behind(archive, tmp_path):
    archive.write_bytes(archive.read_bytes().replace(b"::5::", b"::4::"))
    with pytest.raises(DataError, match="checksum"):
        read("ml-1m")
    assert not list((tmp_path / "cache" / "ml-1m").iterdir())


def test_a_failed_download_says_where_the_files_go(archive):
    with pytest.raises(DataError, match=r"404.*u\.data and u\.item in .*cache"):
        read("ml-100k")


def test_a_file_of_the_same_name_comes_first(archive, write, rows, monkeypatch):
    monkeypatch.chdir(write("user,item\n3,4\n", "ml-1m").parent)
    assert rows(read("ml-1m")) == [(3, 4)]
