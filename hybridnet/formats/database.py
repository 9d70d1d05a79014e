"""LMDB databases of Datum records."""

import errno
import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.atomic import draft_folder
from hybridnet.formats.lookalikes import refuse_failed_download
from hybridnet.formats.names import quote

_LONGEST_KEY = 511
_BYTES_PER_COMMIT = 32 << 20

# The library opens a file only once in a process, and a training and a test net may share one.
# Readers are counted, since a weak reference dies before another thread has finished closing.
_environments: dict[tuple[int, int], Any] = {}
_readers: Counter[tuple[int, int]] = Counter()
_opening = threading.RLock()  # The collector may release a reader at any time.
os.register_at_fork(after_in_child=lambda: globals().update(_opening=threading.RLock()))


class Record(NamedTuple):
    database: Path
    key: bytes
    content: bytes

    @property
    def place(self) -> str:
        return f"{self.database}, record {quote(self.key.decode(errors='replace'))}"

    def parse(self) -> schema.Message:
        try:
            return schema.Datum.FromString(self.content)
        except DecodeError:
            raise ModelError(f"{self.place}: not a Caffe Datum") from None


def require_lmdb(backend: str) -> None:
    """Refuse any other kind of database, named as in a definition or on a command line."""
    if backend.lower() == "leveldb":
        raise ModelError(
            "LevelDB is not supported. Make an LMDB with convert_imageset, and name LMDB as the "
            "backend (a Data layer that names none means LevelDB)."
        )
    if backend.lower() != "lmdb":
        raise ModelError(f"there is no database backend {backend!r}; use lmdb")


class Database:
    """The records of an LMDB, in the order of their keys."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reworded(path):
            self._environment = _shared_environment(path, self)
            self._count: int = self._environment.stat()["entries"]
        if not self._count:
            raise ModelError(f"{path} is empty")
        self._bookmark = (0, b"")  # An index, and its key. LMDB cannot seek by index.

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Record:
        """Return one record. This is quick for one that shortly follows the last."""
        position, key = self._bookmark if self._bookmark[0] <= index else (0, b"")
        with self._cursor() as cursor:
            cursor.set_range(key)
            for _ in range(index - position):
                cursor.next()
            self._bookmark = index, cursor.key()
            return Record(self.path, *cursor.item())

    def scan(self) -> Iterator[Record]:
        with self._cursor() as cursor:
            for key, content in cursor:
                yield Record(self.path, key, content)

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        with _reworded(self.path), self._environment.begin() as transaction:
            yield transaction.cursor()


class DatabaseWriter:
    """Adds records to the database that `create_database` is making."""

    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._waiting: list[tuple[bytes, bytes]] = []
        self._waiting_bytes = 0

    def put(self, key: str, datum: schema.Message) -> None:
        self._waiting.append((os.fsencode(key)[:_LONGEST_KEY], datum.SerializeToString()))
        self._waiting_bytes += sum(map(len, self._waiting[-1]))
        if self._waiting_bytes >= _BYTES_PER_COMMIT:
            self.commit()

    def commit(self) -> None:
        import lmdb

        while self._waiting:
            try:
                with self._environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(self._waiting, append=True)
            except lmdb.MapFullError:
                self._environment.set_mapsize(2 * self._environment.info()["map_size"])
            else:
                self._waiting, self._waiting_bytes = [], 0


@contextmanager
def create_database(path: Path) -> Iterator[DatabaseWriter]:
    """Yield a writer, for rising keys. The database appears once the block has ended well."""
    import lmdb

    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "Already exists; remove it first", str(path))
    try:
        with draft_folder(path) as draft:
            with closing(lmdb.open(str(draft), lock=False)) as environment:
                writer = DatabaseWriter(environment)
                yield writer
                writer.commit()
            draft.rename(path)
    except lmdb.Error as error:
        raise OSError(errno.EIO, f"Cannot be written ({error})", str(path)) from None


def _shared_environment(path: Path, reader: Database) -> Any:
    import lmdb

    if (path / "CURRENT").exists():
        require_lmdb("leveldb")
    file = path / "data.mdb" if path.is_dir() else path
    if not file.exists():
        raise FileNotFoundError(errno.ENOENT, "No such database", str(path))
    refuse_failed_download(file)
    status = file.stat()
    identity = status.st_dev, status.st_ino
    with _opening:
        _readers[identity] += 1
        weakref.finalize(reader, _release, identity).atexit = False
        if (environment := _environments.get(identity)) is None:
            environment = lmdb.open(str(file), subdir=False, readonly=True, lock=False)
            # The file is mapped, so reading a page that it lacks would kill the process.
            if status.st_size <= environment.info()["last_pgno"] * environment.stat()["psize"]:
                environment.close()
                raise ModelError(f"{path} is cut short. Copy or make it again.")
            _environments[identity] = environment
        return environment


def _release(identity: tuple[int, int]) -> None:
    with _opening:
        _readers[identity] -= 1
        if not _readers[identity]:
            del _readers[identity]
            if identity in _environments:
                _environments.pop(identity).close()


@contextmanager
def _reworded(path: Path) -> Iterator[None]:
    import lmdb

    try:
        yield
    except lmdb.Error as error:
        if "already open" in str(error):
            raise ModelError(f"{path} is open in this program: close() it first.") from None
        raise ModelError(f"{path} cannot be read as an LMDB: {error}") from None
