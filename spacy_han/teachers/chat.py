"""A client for servers that speak the OpenAI chat protocol, which copes with the ways in which real ones fail."""

import math
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event, Lock
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import openai

from ..errors import HanError, log

_KEY = "OPENAI_API_KEY"
_RETRIES = 4
_TIMEOUT = 120.0
_LONGEST_WAIT = 3600
_MOST_WAITS = 30
"""The most times that one text waits for a rate limit. `_LONGEST_WAIT` caps the total of those waits, in seconds."""
_BLIND_WAITS = 1, 2, 4, 8, 16, 32, 64
"""The waits in seconds for a server that names none. Together they outlast a limit by the minute."""
_MOST_REFUSALS = 20
_MODERATION = re.compile(r"moderat|flagged|guardrail|content.?(filter|policy|management)", re.IGNORECASE)
# A tokenizer makes at least one token of a word, or of three Chinese or Japanese characters.
_TOKEN = re.compile(r"[\u3040-\u9fff]{1,3}|[^\s\u3040-\u9fff]+")
_SLACK = 128
"""The tokens by which a server's count may fall short, since some leave out the cached start of a prompt."""


class Completion(NamedTuple):
    content: str
    finish_reason: str | None
    prompt_tokens: int


class Unanswered(Exception):
    """A failure of one text, after which the next may still succeed. The message says what the server gave."""


class _Failure(Exception):
    """A failed request. Its status is 200 for an error within a reply, and None if no readable reply came."""

    def __init__(self, status: int | None, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.wait = wait


class ChatServer:
    def __init__(self, base_url: str, model: str, parameters: dict[str, Any]) -> None:
        """Set up the client. Any of the `parameters` that the server rejects is left out of later requests."""
        parts = urlsplit(base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise HanError("`base_url=` must be the server's whole address, such as http://127.0.0.1:8000/v1.")
        query = dict(parse_qsl(parts.query))
        parts = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"), query="")
        self.address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.has_replied = False
        self.tokens = Counter[str]()
        self.stopping = Event()
        """An event that ends any wait for a rate limit when it is set."""
        self._model = model
        self._key = os.environ.get(_KEY, "").strip()
        self._client = openai.OpenAI(
            base_url=parts.geturl(),
            default_query=query,
            default_headers={"api-key": self._key} if "api-version" in query else None,  # Azure's header for a key.
            api_key=self._key or "none",  # The client insists on one, and a local server ignores it.
            max_retries=_RETRIES,
            timeout=_TIMEOUT,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,  # Texts go only where the user says.
                event_hooks={"response": [_leave_rate_limits_to_us]},
            ),
        )
        all_but_one = (
            {name: value for name, value in parameters.items() if name != left_out} for left_out in parameters
        )
        self._choices = [parameters, *all_but_one, {}]
        """The sets of parameters to try, in order. Only the first that the server accepts is kept."""
        self._refusals = 0
        self._announced_until = 0.0
        self._lock = Lock()

    def complete(self, system: str, user: str) -> Completion:
        try:
            completion = self._patiently(system, user)
            is_cut = self._was_cut(system, user, completion.prompt_tokens)
        except _Failure as failure:
            self._stop_if_hopeless(failure)
            raise Unanswered(f"an error, such as {self._said(failure)!r}" if failure.status else "no reply") from None
        if is_cut:
            raise Unanswered(
                "an answer to a prompt that the server cut short "
                "(raise its context length, which for Ollama is OLLAMA_CONTEXT_LENGTH)"
            )
        return completion

    def hidden(self, text: str) -> str:
        """Return the text with the API key masked."""
        return text.replace(self._key, "[the key]") if self._key else text

    def _was_cut(self, system: str, user: str, tokens: int) -> bool:
        """Return whether the server cut the prompt short, judging by its count of `tokens`.

        Ollama cuts a long prompt to its context, or to half of it, and counts only what is left.
        """
        if 0 < tokens < len(_TOKEN.findall(f"{system} {user}")) - _SLACK:
            return True
        is_round = tokens > 500 and abs(tokens - 2 ** round(math.log2(tokens))) <= 4
        # A count near a power of two may be chance. If so, a longer prompt gets a higher count.
        return is_round and self._patiently(system, user + " ." * 16).prompt_tokens <= tokens

    def _patiently(self, system: str, user: str) -> Completion:
        """Return a completion, waiting out any rate limit and retrying a provider's error.

        The OpenAI client itself retries what fails in transit.
        """
        waits: list[float] = []
        blind_waits = iter(_BLIND_WAITS)
        errors = 0
        while True:
            try:
                return self._with_accepted_parameters(system, user)
            except _Failure as failure:
                # The status 200 marks a provider's error within a successful reply, and 429 is a rate limit.
                if failure.status == 200 and errors < _RETRIES:
                    errors += 1
                    continue
                waits.append(wait := failure.wait or next(blind_waits, math.inf))
                if failure.status != 429 or sum(waits) > _LONGEST_WAIT or len(waits) > _MOST_WAITS:
                    raise
                self._announce(wait)
                if self.stopping.wait(wait):
                    raise Unanswered("no reply") from None

    def _announce(self, wait: float) -> None:
        """Log a wait for the rate limit, once for all the requests that wait together."""
        with self._lock:
            if time.monotonic() >= self._announced_until:
                self._announced_until = time.monotonic() + max(wait, 10)
                log.warning(f"{self.address} has reached its rate limit. Waiting {math.ceil(wait):,} s to go on.")

    def _with_accepted_parameters(self, system: str, user: str) -> Completion:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        choices = self._choices
        parameters, completion, failures = self._first_accepted(messages, choices, _is_refusal_or_error)
        if any((failure.status or 0) >= 500 for failure in failures):
            # Some servers crash on a parameter, and others were only loading. This one is up now, so ask again.
            parameters, completion, failures = self._first_accepted(messages, choices, _blames_parameters)
        # If `_choices` has been replaced meanwhile, another thread got here first, so this one stays silent.
        if failures and self._choices is choices:
            left_out = " or ".join(name for name in choices[0] if name not in parameters)
            log.warning(f"{self.address} does not take {left_out}, so it is asked without.")
        self._choices = [parameters]
        self._refusals = 0
        self.has_replied = True
        return completion

    def _first_accepted(
        self, messages: Any, choices: list[dict[str, Any]], goes_on: Callable[[int], bool]
    ) -> tuple[dict[str, Any], Completion, list[_Failure]]:
        """Return the first parameters that get a completion, with it and the failures before it.

        `goes_on` says, from a failure's HTTP status, whether to try the next parameters.
        """
        failures: list[_Failure] = []
        for parameters in choices:
            try:
                return parameters, self._request(messages, parameters), failures
            except _Failure as failure:
                failures.append(failure)
                if not goes_on(failure.status or 0):
                    break
        raise failures[-1]

    def _request(self, messages: Any, parameters: dict[str, Any]) -> Completion:
        try:
            response = self._client.chat.completions.create(model=self._model, messages=messages, **parameters)
            if error := getattr(response, "error", None):  # A gateway can learn of one after it has sent its status.
                code = error.get("code") if isinstance(error, dict) else None
                raise _Failure(code if code in (401, 402, 403, 429) else 200, str(error))
            choice = response.choices[0]
            if choice.finish_reason == "error":
                raise _Failure(200, str(getattr(choice, "error", None) or "finish_reason is error"))
            content: Any = choice.message.content or ""
            if not isinstance(content, str):  # Parts, some of which may be the model's reasoning.
                content = "".join(part["text"] for part in content if part.get("type", "text").endswith("text"))
            usage = {name: getattr(response.usage, f"{name}_tokens", None) or 0 for name in ("prompt", "completion")}
        except openai.APIStatusError as error:
            status = 402 if "insufficient_quota" in (error.code, error.type) else error.status_code
            raise _Failure(status, str(error), _retry_after(error.response.headers)) from None
        except (openai.OpenAIError, ValueError, AttributeError, LookupError, TypeError) as error:
            if type(error) is openai.APIConnectionError and not self.has_replied:
                message = f"Cannot reach {self.address}. Check `base_url=`, and that the server is running."
                raise HanError(message) from None
            raise _Failure(None, str(error)) from None
        with self._lock:
            self.tokens.update(usage)
        return Completion(content, choice.finish_reason, usage["prompt"])

    def _stop_if_hopeless(self, failure: _Failure) -> None:
        """Raise `HanError` if the next text would fail too."""
        status = failure.status
        # A 403 from moderation refuses only this text. Any other may mean that the key is refused.
        is_forbidden = status == 403 and not _MODERATION.search(str(failure))
        self._refusals += is_forbidden
        if status == 401 or is_forbidden and (not self.has_replied or self._refusals >= _MOST_REFUSALS):
            problem = f"refused the key. Set {_KEY} to one that it accepts."
        elif status == 402:
            problem = "says that the account's quota or credit is spent. Add to it, and run again."
        elif status == 404:
            problem = "has no such model or path. Check `llm=` and `base_url=`."
        elif status == 429:
            minutes = math.ceil((failure.wait or 0) / 60)
            when = f"in {minutes:,} minutes" if minutes > 1 else "later"
            problem = f"keeps refusing for its rate limit or quota. Run again {when}."
        # The statuses listed below can be about one text, such as one that is too long, so the next may succeed.
        elif not self.has_replied and status not in (200, 400, 403, 413, 422):
            problem = "gave no chat completion. Check `base_url=` and `llm=`."
        else:
            return
        raise HanError(f"{self.address} {problem} ({self._said(failure)})") from None

    def _said(self, failure: _Failure) -> str:
        return self.hidden(str(failure))[:200]


def _blames_parameters(status: int) -> bool:
    return status in (400, 422, 500, 501)


def _is_refusal_or_error(status: int) -> bool:
    return _blames_parameters(status) or status >= 500


def _leave_rate_limits_to_us(response: Any) -> None:
    """Stop the OpenAI client from retrying a 429. It would wait in silence, and even for a quota that is spent."""
    if response.status_code == 429:
        response.headers["x-should-retry"] = "false"


def _retry_after(headers: Any) -> float | None:
    """Return the seconds that the server asks us to wait, if any. It gives them as a number or as a date."""
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return unit * float(headers[name])
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
