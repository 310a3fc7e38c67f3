"""A user's own code, named by import path: `my.module:name`.

Only a `Plugin` can be imported, and only what the user names in a command, a call or a recipe that they run
becomes one. A name that is read from a stored model, run or report is a plain string, which imports nothing.
"""

import inspect
import re
import sys
from collections.abc import Iterable
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from longloom.code_digest import instruction_digest
from longloom.errors import InputError, first_line, suggest

_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")

Allowed = Iterable[str | ModuleType | type | object]
"""What `plugins=` takes: modules or their names, and the classes or functions themselves."""


def is_import_path(name: str) -> bool:
    """None of Longloom's own names has a colon."""
    return ":" in name


class Plugin(str):
    """An import path that may be imported. It is stored as text, and takes its code along to Ray."""

    _folder: str
    _value: Any
    _expected: tuple[str, str] | None = None
    """In another process: the sender's version of Python, and the digest of the code that it has."""

    def __new__(cls, path: str, folder: str | None = None, value: Any = None) -> Self:
        """`folder` is searched for the module too, and is by default the working folder."""
        if not _IMPORT_PATH.fullmatch(path):
            raise InputError(
                f"'{path}' is no import path. For `name` in the file my/module.py, write my.module:name."
            )
        plugin = super().__new__(cls, path)
        plugin._folder, plugin._value = folder or str(Path.cwd()), value
        return plugin

    @classmethod
    def of(cls, given: Any) -> "Plugin":
        """For an import path, or for a class, function or object, such as one defined in a notebook."""
        if isinstance(given, str):
            return given if isinstance(given, Plugin) else cls(given)
        named = given if hasattr(given, "__name__") else type(given)
        if not named.__name__.isidentifier():
            raise InputError("A lambda has no name to be recorded under. Define the function with `def`.")
        return cls(f"{named.__module__}:{named.__name__}", _import_root(named.__module__), given)

    @property
    def module(self) -> str:
        return self.partition(":")[0]

    @property
    def name(self) -> str:
        """Its last word, such as `length` for my.module:length."""
        return self.partition(":")[2].rpartition(".")[2]

    def load(self) -> Any:
        if self._value is not None:
            return self._value
        module = self._import()
        try:
            found = reduce(getattr, self.partition(":")[2].split("."), module)
        except AttributeError:
            public = [name for name in vars(module) if not name.startswith("_")]
            raise InputError(
                f"{self}: the module has no '{self.name}'. {suggest(self.name, public)}"
            ) from None

        if self._expected and self._expected[0] == sys.implementation.cache_tag:
            if self._expected[1] != instruction_digest(found):
                raise InputError(
                    f"{self} in {module.__file__} is not the code that the calling process has imported. "
                    "After an edit, reload the module or restart Python. Every node needs the same file."
                )
            self._expected = None
        return found

    def _import(self) -> ModuleType:
        if self._folder not in sys.path:  # As `python -m` has it, and the `longloom` command has not.
            sys.path.append(self._folder)
        try:
            return import_module(self.module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and f"{self.module}.".startswith(f"{error.name}."):
                raise InputError(
                    f"{self}: there is no module {self.module}. Run from the folder that holds it, or "
                    "install it. On a cluster, every node needs it."
                ) from None
            raise InputError(f"{self} cannot be imported: {describe_failure(error)}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Code that another process can import goes by name. Ray sends any other whole."""
        value = self.load()
        if self.module == "__main__" or (self._value is not None and not self._is_in_module()):
            return Plugin, (str(self), self._folder, value)
        expected = sys.implementation.cache_tag, instruction_digest(value)
        return Plugin, (str(self), self._folder), {"_expected": expected}

    def _is_in_module(self) -> bool:
        return getattr(sys.modules.get(self.module), self.name, None) is self._value

    def __deepcopy__(self, memo: object) -> Self:
        return self


def allowed_plugin(path: str, allowed: Allowed) -> Plugin | None:
    """An import path from a stored file, if the user has named its module or the thing itself."""
    if isinstance(path, Plugin):
        return path
    module = path.partition(":")[0]
    for given in [allowed] if isinstance(allowed, str | ModuleType) else allowed:
        if isinstance(given, ModuleType):
            if given.__name__ == module:
                return Plugin(path, _import_root(module))
        elif isinstance(given, str) and not is_import_path(given):
            if given == module:
                return Plugin(path)
        elif Plugin.of(given) == path:
            return Plugin.of(given)
    return None


def required_plugin(path: str, allowed: Allowed, owner: str) -> Plugin:
    """`owner` is what needs the code, such as "The model in runs/a"."""
    plugin = allowed_plugin(path, allowed)
    if plugin is not None:
        return plugin
    module, _, name = path.partition(":")
    if module == "__main__":
        raise InputError(
            f"{owner} needs {name}, which was defined in a script or a notebook (the module __main__). "
            f"Define it again, and give plugins=[{name}]."
        )
    raise InputError(
        f"{owner} needs the code {path}, and a stored file never imports code by itself. If you trust it, "
        f'give --plugin {module}, or in Python plugins=["{module}"].'
    )


def describe_failure(error: BaseException) -> str:
    """What a user's code raised, with the file and line where it did."""
    frames = inspect.getinnerframes(error.__traceback__, 0) if error.__traceback__ else []
    own = [frame for frame in frames if not _is_library(frame.filename)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {first_line(error)}{place}"


def _is_library(file: str) -> bool:
    return file.startswith(("<frozen", sys.prefix, sys.base_prefix, str(Path(__file__).parent)))


def _import_root(module: str) -> str | None:
    """The folder on the import path under which a module was found."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file:
        return None
    depth = module.count(".") + (Path(file).stem == "__init__")
    return str(Path(file).absolute().parents[depth])
