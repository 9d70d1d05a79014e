import pytest

from hybridnet.errors import HybridnetError
from hybridnet.formats.image_list import as_line, find_images, read_image_list


def read(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    return list(read_image_list(tmp_path / "list.txt"))


@pytest.mark.parametrize(
    ("line", "path", "label"),
    [
        ("a.jpg", "a.jpg", ""),
        ("a.jpg 3 ", "a.jpg", "3"),
        ("my cat 2.JPG\t-1", "my cat 2.JPG", "-1"),
        ("a.jpg tabby cat", "a.jpg", "tabby cat"),
        ("a, b.png,7", "a, b.png", "7"),
        ('"a, b.png","7",', "a, b.png", "7"),
        ("a.jpg copy.jpg", "a.jpg copy.jpg", ""),
        ("no suffix 12", "no suffix", "12"),
        ("no suffix\tdog", "no suffix", "dog"),
        ("no suffix", "no suffix", ""),
    ],
)
def test_line_is_split_into_path_and_label(tmp_path, line, path, label):
    assert read(tmp_path, line.encode()) == [(path, label, 1)]


def test_list_as_windows_saves_it(tmp_path):
    content = "\ufeffété.jpg 0\r\n\r\n,\r\nb.jpg\t1 \r\n\r\n".encode()
    assert read(tmp_path, content) == [("été.jpg", "0", 1), ("b.jpg", "1", 4)]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused_by_name(tmp_path, encoding):
    with pytest.raises(HybridnetError, match=r"list\.txt: not UTF-8"):
        read(tmp_path, "été.jpg 0\n".encode(encoding))


@pytest.mark.parametrize(
    "name", ["a\nb.jpg", "caf\udce9.jpg", '"q".jpg', " x.jpg", "\x1b\u2028", "IMG 2"]
)
def test_any_name_survives_as_one_line(tmp_path, name):
    assert as_line(name).isprintable()
    assert read(tmp_path, as_line(name).encode()) == [(name, "", 1)]


def test_folders_are_searched_in_depth_and_in_order(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("z.JPG", "a.png", "sub/b.jpeg", "._a.png", "notes.txt", "phone.HEIC"):
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    expected = ("a.png", "phone.HEIC", "sub/b.jpeg", "z.JPG")
    assert find_images([tmp_path]) == [str(tmp_path / name) for name in expected]


def test_listed_photos_are_found_from_here_or_beside_the_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set").mkdir()
    (tmp_path / "set/list.txt").write_text("a.jpg 0\nb.jpg 1\n")
    (tmp_path / "a.jpg").touch()
    assert find_images(["set/list.txt"]) == ["a.jpg", "b.jpg"]
    (tmp_path / "set/a.jpg").write_text("another photo")
    with pytest.raises(HybridnetError, match=r"a\.jpg.*set/a\.jpg"):
        find_images(["set/list.txt"])
    (tmp_path / "set/b.jpg").touch()
    assert find_images(["set/list.txt"]) == ["set/a.jpg", "set/b.jpg"]


def test_mistyped_path_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="fotos"):
        find_images([tmp_path / "fotos"])
