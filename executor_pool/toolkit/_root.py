"""A folder that no path leads out of."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import BinaryIO, Self

from planner_client.core import codec
from planner_client.core.errors import ConfigError
from planner_client.core.files import File, pieces_of

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.signals import OutcomeUnknown, ToolError

TENANTS = ".tenants"
"""The folder within a root that has a folder for each tenant."""
_UNFINISHED = ".executor-pool-"
"""How the name of a file begins while it is being written."""

_LONGEST_PATH, _DEEPEST, _LONGEST_NAME = 1024, 32, 200


class Root:
    """A path is resolved and checked, and then walked without following links.

    So a link within the root works, and one that is swapped in after the check leads nowhere.
    """

    def __init__(self, folder: str | Path) -> None:
        self.path = self._top = Path(folder).expanduser().resolve()
        if not str(folder) or not self.path.is_dir():
            raise ConfigError(f"There is no folder {str(folder)!r}. Make it first, or name another.")

    def of_tenant(self, tenant: str) -> Self:
        """That tenant's folder within this one. The first write makes it."""
        own = copy(self)
        own.path = self.path / TENANTS / _folder_name(tenant)
        return own

    def locate(self, path: str) -> tuple[str, ...]:
        """The names that lead from the root to where `path` really is."""
        if "\0" in path or len(path) > _LONGEST_PATH or path.count("/") > _DEEPEST:
            said = f"A path has at most {_LONGEST_PATH} characters and {_DEEPEST} folders, and no NUL."
            raise ToolError(said, code="path_not_allowed")
        real = Path(os.path.realpath(self.path / path))
        names = real.relative_to(self.path).parts if real.is_relative_to(self.path) else None
        if names is None or (names and names[0].casefold() == TENANTS):
            said = f"{path!r} is outside this tool's folder. Give a path within it, like 'reports/may.md'."
            raise ToolError(said, code="path_not_allowed")
        return names

    @contextmanager
    def entries(self, path: str) -> Iterator[Iterator[os.DirEntry[str]]]:
        """Those of a folder, without the pool's own."""
        if not (names := self.locate(path)) and not self.path.exists():
            yield iter(())
            return
        with self._walk(path, names) as descriptor, os.scandir(descriptor) as found:
            yield (each for each in found if not each.name.startswith(_UNFINISHED) and (names or each.name != TENANTS))

    def made(self) -> AbstractContextManager[int]:
        """A descriptor of the folder itself, which is made if need be."""
        return self._walk(".", (), make=True)

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        *folders, name = self.locate(path) or (".",)
        with self._walk(path, folders) as folder, _open_file(path, name, folder) as file:
            yield file

    def write(self, path: str, data: bytes | File, *, overwrite: bool) -> None:
        """Readers see the old file or the new one. Writing what is already there succeeds, so a retry does."""
        if path.endswith("/") or not (names := self.locate(path)):
            raise ToolError(f"{path!r} names a folder. Add the name of a file.", code="file_error")
        *folders, name = names
        source = data if isinstance(data, File) else File(data, name)
        draft = f"{_UNFINISHED}{os.urandom(8).hex()}"
        with self._walk(path, folders, make=True) as folder:
            mode = None
            with suppress(FileNotFoundError), _open_file(path, name, folder) as old:
                if all(old.read(len(piece)) == piece for piece in pieces_of(source)) and not old.read(1):
                    return
                mode = os.fstat(old.fileno()).st_mode & 0o777
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                    if mode is not None:
                        os.fchmod(file.fileno(), mode)
                    file.writelines(pieces_of(source))
                    file.flush()
                    os.fsync(file.fileno())
                # Unlike a rename, a link fails if the name is taken, even by a writer that came in between.
                (os.replace if overwrite else os.link)(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except FileExistsError:
                said = f"{path!r} exists, with other content. Choose another name, or set overwrite."
                raise ToolError(said, code="file_exists") from None
            finally:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
            try:
                os.fsync(folder)
            except OSError as error:
                raise OutcomeUnknown(f"{path!r} was written, but may not be on disk: {error.strerror}.") from error

    @contextmanager
    def _walk(self, path: str, names: list[str] | tuple[str, ...], make: bool = False) -> Iterator[int]:
        """Also words the errors of the block within, without the root's own path."""
        descriptor = os.open(self._top, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in (*self.path.relative_to(self._top).parts, *names):
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = inner
            yield descriptor
        except OSError as error:
            code = "not_found" if isinstance(error, FileNotFoundError) else "file_error"
            raise ToolError(f"{codec.clean(path, 200)!r}: {error.strerror}.", code=code) from None
        finally:
            os.close(descriptor)


class Folders:
    """A tool's root, of which each tenant sees only its own part."""

    def __init__(self, folder: str | Path, options: ToolOptions) -> None:
        """Takes `shared` out of the tool's `options`, unless it also applies to a cache."""
        self._common = Root(folder)
        self._is_shared = options.get("shared", False) if options.get("cache_for") else options.pop("shared", False)
        if not isinstance(self._is_shared, bool):
            raise ConfigError(f"shared must be True or False, not {self._is_shared!r}.")

    def of(self, ctx: Context) -> Root:
        return self._common if self._is_shared or not ctx.tenant else self._common.of_tenant(ctx.tenant)


def _folder_name(tenant: str) -> str:
    """A tenant's name as a folder's. Capitals are escaped too, since some file systems take Acme for acme."""
    name = re.sub(r"[^a-z0-9_@.-]|^\.|\.$", lambda found: "%" + found[0].encode().hex("%"), tenant)
    return name if len(name) <= _LONGEST_NAME else f"{name[:100]}~{codec.digest(tenant)}"


def _open_file(path: str, name: str, folder: int) -> BinaryIO:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)  # a pipe would block
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ToolError(f"{path!r} is a folder, or some other thing than a file.", code="file_error")
    return open(descriptor, "rb")
