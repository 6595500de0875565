"""Takes URLs apart, and keeps their credentials out of everything that is shown."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from shardrec.errors import UsageError

# In Azure's `abfs://container@account`, what looks like a user is the container.
_USER = re.compile(r"(?<=://)(?<!\babfs://)(?<!\babfss://)(?<!\baz://)([^/?#]*)@", re.IGNORECASE)
_QUERY = re.compile(r"\?(.*)", re.DOTALL)
# In "user:pass/word@host" the password reads as a port and a path.
_UNESCAPED = re.compile(r"://(?!arn:aws)[^/?#@:\[]*:(?!\d+[/?#])[^/?#@]*[/?#].*@")
_AZURE_PASSWORD = re.compile(r"\b(abfss?|az)://[^/?#@]*:[^/?#]*@", re.IGNORECASE)
_SECRET_OPTION = re.compile("key|secret|token|password|connection_string|headers|cookies")


def public(url: str) -> str:
    """The URL without its user, password and query."""
    if _UNESCAPED.search(url):
        raise UsageError("the URL's password holds '/', '?' or '#'.", hint="Write these as %2F, %3F and %23.")
    if _AZURE_PASSWORD.search(url):
        raise UsageError("an Azure URL cannot hold a key.", hint="Use storage_options.")
    return _QUERY.sub("", _USER.sub("", url)).rstrip("/")


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def split_query(location: str) -> tuple[str, str]:
    """A location without its query, and the query with its "?". In a local path, "?" is an ordinary character."""
    path, mark, query = location.partition("?")
    return (path, mark + query) if "://" in path else (location, "")


def split_name(url: str) -> tuple[str, str]:
    """The URL of a file's folder, with the query, and the file's name."""
    path, query = split_query(url)
    folder, _, name = path.rpartition("/")
    return folder + query, unquote(name.partition("#")[0]) if is_web(url) else name


def scrub(text: str, url: str, options: Mapping[str, Any]) -> str:
    """A library's message without the credentials of `url` and `options`, or of any URL that it quotes."""
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s'\"]+", "", text)
    secrets = [part for user in _USER.findall(url) for part in user.split(":", 1)]
    secrets += [pair.split("=", 1)[-1] for query in _QUERY.findall(url) for pair in query.split("&")]
    secrets += _secret_values(options)
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text


def _secret_values(options: Mapping[str, Any], all_secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        is_secret = all_secret or bool(_SECRET_OPTION.search(str(name).lower()))
        if isinstance(value, Mapping):
            yield from _secret_values(value, is_secret)
        elif is_secret and isinstance(value, str):
            yield value.strip()
