"""Keeps the credentials in a URL out of everything that is shown."""

import re
from urllib.parse import unquote

from shardrec.errors import UsageError

_USER = re.compile(r"(?<=://)([^/?#]*)@")
_QUERY = re.compile(r"\?(.*)", re.DOTALL)
# In "user:pass/word@host" the password reads as a port and a path.
_UNESCAPED = re.compile(r"://[^/?#@:\[]*:(?!\d+[/?#])[^/?#@]*[/?#].*@")


def public(url: str) -> str:
    """The URL without its user, password and query."""
    if _UNESCAPED.search(url):
        raise UsageError("the URL's password holds '/', '?' or '#'.", hint="Write these as %2F, %3F and %23.")
    return _QUERY.sub("", _USER.sub("", url)).rstrip("/")


def scrub(text: str, url: str) -> str:
    """A library's message without the credentials of `url`, or of any URL that it quotes."""
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s'\"]+", "", text)
    secrets = [part for user in _USER.findall(url) for part in user.split(":", 1)]
    secrets += [pair.split("=", 1)[-1] for query in _QUERY.findall(url) for pair in query.split("&")]
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text
