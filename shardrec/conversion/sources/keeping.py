"""Keeping what a cluster's worker has inflated, so that its next task need not inflate it again."""

import threading
import uuid
from typing import Any

from shardrec.conversion.sources.files import Holder

_KEEP_SECONDS = 600  # A worker lets go of its holders when no task has come for this long.

_kept: dict[str, "KeptHolder"] = {}
_timers: list[threading.Timer] = []


class KeptHolder(Holder):
    """A holder that a process builds only once from its `arguments`, however often it is sent there."""

    def __init__(self, *arguments: object) -> None:
        self._arguments, self._token = arguments, uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (type(self), self._arguments, self._token)


def _received(kind: type[KeptHolder], arguments: tuple[object, ...], token: str) -> KeptHolder:
    holder = _kept.setdefault(token, kind(*arguments))
    holder._token = token
    timer = threading.Timer(_KEEP_SECONDS, _kept.clear)
    timer.daemon = True
    timer.start()
    _timers.append(timer)
    if len(_timers) > 1:
        _timers.pop(0).cancel()
    return holder
