"""How long failed requests are tried again, and what is said meanwhile."""

import logging
import math
import os
import random
from asyncio import sleep
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar
from urllib.request import getproxies

import tenacity

from shardrec.errors import ShardrecError, UsageError
from shardrec.storage.failures import Failure, RangeIgnoredError

T = TypeVar("T")

ATTEMPTS = 5
PART_ATTEMPTS = 3  # For one part of an upload, before the whole file is started again.
PAUSE = 0.1  # Before the second attempt. It doubles each time. All times here are in seconds.
TIMEOUT = 15.0  # Of silence.
CONNECT_TIMEOUT = 5.0
_PATIENCE = 600
_PATIENCE_WITH_STRANGERS = 10
_LONGEST_PAUSE = 15
_LONGEST_STATED_WAIT = 3600
_BETWEEN_WARNINGS = 30
_SLOWEST = 10_000  # Bytes a second.
_jitter = random.SystemRandom()  # Leaves the user's seeded generator alone.
_log = logging.getLogger("shardrec")


class Retrier:
    """Repeats the requests to one host or bucket, and knows what they have learnt about it."""

    def __init__(self) -> None:
        self.has_answered = False
        self._resume_at = self._warned_at = -math.inf

    @property
    def wait_left(self) -> float:
        """How much longer the server has asked to be left alone."""
        return max(0, self._resume_at - monotonic())

    async def retrying(
        self,
        request: Callable[[], Awaitable[T]],
        file: str,
        scrub: Callable[[str], str],
        *,
        once: bool = False,
        failed: Exception | None = None,
    ) -> T:
        """The result of `request`, or a `StorageError` that names `file`.

        `scrub` takes credentials out of a text. `failed` is the error of a first attempt that the caller has made.
        """
        started = monotonic()
        failures = [self._learn(failed)] if failed else []

        async def attempt() -> T:
            while not once and self.wait_left:
                await sleep(self.wait_left)
            try:
                result = await request()
            except Exception as error:
                failures.append(self._learn(error))
                raise
            self.has_answered = True
            return result

        def try_again(error: BaseException) -> bool:
            return not once and isinstance(error, Exception) and self._is_worth(failures, monotonic() - started)

        def pause(state: tenacity.RetryCallState) -> float:
            doubled = min(PAUSE * 2 ** min(len(failures) - 1, 30), _LONGEST_PAUSE)
            return max(doubled * _jitter.uniform(0.5, 1.5), failures[-1].stated_wait)

        def warn(state: tenacity.RetryCallState) -> None:
            self._warn(scrub(failures[-1].text), file, monotonic() - started, state.upcoming_sleep)

        # The first attempt goes round tenacity, whose bookkeeping would weigh on every small read.
        if not failures:
            with suppress(Exception):
                return await attempt()
        try:
            retry = tenacity.retry_if_exception(try_again)
            async for turn in tenacity.AsyncRetrying(sleep, retry=retry, wait=pause, before_sleep=warn):
                with turn:
                    if turn.retry_state.attempt_number == 1:  # It has been made, so tenacity only hears of it.
                        raise failures[0].error
                    return await attempt()
        except ShardrecError as error:
            raise error.at(file=file) from None
        except Exception:
            pass
        # Raising outside the handler keeps the driver's error, which may quote the URL, from being chained to ours.
        last = failures[-1]
        cause = scrub(last.text) + (f", and asks to wait {last.stated_wait:,.0f} s" if last.stated_wait else "")
        raise last.as_error(cause, len(failures)).at(file=file)

    def _warn(self, cause: str, file: str, waited: float, pause: float) -> None:
        # A fault that passes within a second is not worth a line.
        if self.has_answered and waited + pause > 1 and monotonic() > self._warned_at + _BETWEEN_WARNINGS:
            self._warned_at = monotonic()
            text = f"{cause}. Trying again in {math.ceil(pause)} s, after {waited:.0f} s so far."
            _log.warning("%s", ShardrecError(text, file=file))

    def _learn(self, error: Exception) -> Failure:
        failure = Failure(error)
        # A proxy answers with these statuses for a host that does not exist.
        from_proxy = failure.status in (502, 503, 504) and not failure.stated_wait and _has_proxy()
        if (failure.status and not from_proxy) or isinstance(failure.error, FileNotFoundError):
            self.has_answered = True
        if failure.may_pass and 0 < failure.stated_wait <= _LONGEST_STATED_WAIT:
            self._resume_at = max(self._resume_at, monotonic() + failure.stated_wait)
        return failure

    def _is_worth(self, failures: list[Failure], waited: float) -> bool:
        """Whether to make another attempt after these failures."""
        last, attempts = failures[-1], len(failures)
        ranges_ignored = sum(isinstance(failure.error, RangeIgnoredError) for failure in failures)
        if not last.may_pass or last.stated_wait > _LONGEST_STATED_WAIT or ranges_ignored >= 3:
            return False
        if self.has_answered:
            return attempts < ATTEMPTS or waited < _patience()
        return attempts == 1 or (attempts < ATTEMPTS and waited < _PATIENCE_WITH_STRANGERS)


def time_for(size: int) -> float:
    """The longest that a read of so many bytes may take. One that only trickles has timed out too."""
    return 2 * TIMEOUT + size / _SLOWEST


def _has_proxy() -> bool:
    return bool(getproxies().keys() & {"http", "https"})


def _patience() -> float:
    try:
        return float(os.environ.get("SHARDREC_RETRY_SECONDS") or _PATIENCE)
    except ValueError:
        raise UsageError("SHARDREC_RETRY_SECONDS must be a number.") from None
