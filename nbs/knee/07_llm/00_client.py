# %% [markdown]
# # Paying for each reply once
#
# A language model can read wording that the rules do not know, and can look at the images too. It also costs money, takes hours, and may run on
# somebody else's computer. This notebook is the only place where the package talks to one. It speaks to any server with OpenAI's chat
# interface, through the official client, and only to the address that the user names: there is no default.

# %%
#| default_exp knee.llm.client

# %%
#| exporti
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field

from cellmri.base.errors import InputError, missing_extra
from cellmri.base.files import fingerprint

Message = dict[str, Any]


# %%
#| exporti
@dataclass(frozen=True)
class Endpoint:
    """A model behind an OpenAI-compatible address. The key stays in the environment variable `key_variable`.

    `parameters` go into every request as they are (`temperature`, `max_tokens`); None removes one.
    """

    url: str
    model: str
    key_variable: str = "OPENAI_API_KEY"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int = 4
    retries: int = 6  # after a rate limit or a fault, with growing pauses
    timeout_s: float = 600

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")) or not urlsplit(self.url).hostname:
            raise InputError("The model reader has no default endpoint. Name one, such as http://127.0.0.1:8000/v1.")
        if urlsplit(self.url).password or urlsplit(self.url).query:
            raise InputError(f"The endpoint's address must hold no secret. Put the key in {self.key_variable}.")
        if not self.model:
            raise InputError("The model reader has no default model. Name one that the endpoint serves, with --model.")


@dataclass(frozen=True)
class Usage:
    """Calls and their tokens. `cached` tokens are among the input; `reused` replies came from the log, for nothing."""

    calls: int = 0
    input: int = 0
    cached: int = 0
    output: int = 0
    reused: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def cost(self, input_price: float, output_price: float) -> float:
        """At these prices for a million tokens, with no discount for cached ones."""
        return (self.input * input_price + self.output * output_price) / 1e6

    def __str__(self) -> str:
        cached = f" ({self.cached:,} cached)" if self.cached else ""
        tokens = f"{self.input:,} input{cached} and {self.output:,} output tokens"
        return f"{self.calls:,} calls, {tokens}; {self.reused:,} replies taken from the log"


# %% [markdown]
# ## The log
#
# Every reply is appended to a JSONL file, and flushed to disk, before anything is done with it. Its key is the hash of the whole request.
# So resuming needs no logic of its own: the run starts again from the top, and each call that was already answered comes back from the file,
# even in the middle of a conversation. A changed prompt, model or image is another request. The log holds no request, and no key.


# %%
#| exporti
class ReplyLog:
    """Replies by the hash of their request. An empty reply, or a line that a kill cut short, is skipped."""

    _START = '{"format": "reply", "version": 1, '

    def __init__(self, path: str | Path) -> None:
        self.path, self._writing = Path(path), Lock()
        self.replies: dict[str, Message] = {}
        text = self.path.read_text(encoding="ascii", errors="replace") if self.path.exists() else ""
        self._unfinished = not text.endswith("\n") and bool(text)
        for line in text.splitlines():
            if not (line.startswith(self._START) or self._START.startswith(line)):
                raise InputError(f"{self.path} is not a log of replies that this cellmri wrote. Choose another --log.")
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            if entry["reply"]["content"].strip() or entry["reply"].get("tool_calls"):
                self.replies[entry["request"]] = entry["reply"]

    def append(self, request: str, reply: Message, **about: object) -> None:
        line = json.dumps({"format": "reply", "version": 1, "request": request, **about, "reply": reply})
        with self._writing, self.path.open("a", encoding="ascii") as file:
            file.write("\n" * self._unfinished + line + "\n")
            file.flush()
            os.fsync(file.fileno())
            self.replies[request], self._unfinished = reply, False


def request_key(endpoint: Endpoint, body: Mapping[str, Any], read: int) -> str:
    """`read` numbers the deliberate repeats of one request."""
    return fingerprint([endpoint.model, dict(endpoint.parameters), body, read])


# %%
from tempfile import TemporaryDirectory

file = Path((scratch := TemporaryDirectory()).name) / "replies.jsonl"
ReplyLog(file).append("first", {"content": "whole"})
ReplyLog(file).append("second", {"content": "cut short by a kill"})
file.write_bytes(file.read_bytes()[:-12])
ReplyLog(file).append("third", {"content": "after the restart"})
assert list(ReplyLog(file).replies) == ["first", "third"]

# %% [markdown]
# ## What comes back
#
# "Compatible" servers differ in what they leave out, and a proxy may answer with a web page. We keep the little that we need, and
# whatever a provider adds to a tool call: Gemini signs its calls, and refuses the next turn if the signature does not come back.


# %%
#| exporti
class _Function(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str
    arguments: Any = "{}"


class _ToolCall(BaseModel):
    model_config = ConfigDict(extra="allow")
    id: str = "call"
    type: str = "function"
    function: _Function


class _Reply(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    message: _Reply
    finish_reason: str | None = None


class _Tokens(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: dict[str, Any] | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Tokens | None = None

    def reply(self) -> Message:
        said = self.choices[0].message
        calls = {"tool_calls": [call.model_dump() for call in said.tool_calls]} if said.tool_calls else {}
        return {"role": "assistant", "content": said.content or "", **calls}

    def used(self) -> Usage:
        tokens = self.usage or _Tokens()
        cached = (tokens.prompt_tokens_details or {}).get("cached_tokens")
        return Usage(1, tokens.prompt_tokens or 0, cached or 0, tokens.completion_tokens or 0)


# %% [markdown]
# ## A status of 200 is not yet an answer
#
# A reply that ran out of tokens may hold a well-formed draft from the middle of the model's thinking. A refusal has a field of its own. And Ollama
# drops part of a prompt that overflows its window, instructions first, and answers as if nothing had happened. The only sign is its count of input
# tokens. Tokenisers part words from punctuation, so a prompt has about as many tokens as such pieces, or more. A count well under that means a cut. A
# prompt of under 1,024 tokens fits every usual window, and its count is not questioned.
#
# None of these replies is logged, so a rerun asks again.


# %%
#| exporti
def _least_tokens(messages: list[Message]) -> int:
    contents = [message["content"] for message in messages]
    texts = [text if isinstance(text, str) else " ".join(part.get("text", "") for part in text) for text in contents]
    return int(0.8 * len(re.findall(r"\w+|[^\w\s]+", " ".join(texts))))


def _defect(completion: _Completion, messages: list[Message]) -> str:
    """Why a completion cannot be used, or ""."""
    choice, counted, least = completion.choices[0], completion.used().input, _least_tokens(messages)
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return f"The model refused: {(choice.message.refusal or 'a content filter stopped it')[:300]!r}."
    if choice.finish_reason == "length":
        return "The reply was cut off at its limit of tokens. Raise it, as in --param max_tokens=8000."
    if least >= 1024 and 0 < counted < least:
        return (
            f"The server cut the prompt: it read {counted:,} tokens of at least {least:,}. "
            "Give the model a longer context (OLLAMA_CONTEXT_LENGTH, in Ollama)."
        )
    return "" if (choice.message.content or "").strip() or choice.message.tool_calls else "The reply was empty."


# %%
draft = {"message": {"content": '<think>Perhaps {"ACL": "torn"}, or rather'}, "finish_reason": "length"}
assert "cut off" in _defect(_Completion(choices=[draft]), [{"content": "Read this."}])

# %% [markdown]
# ## Faults
#
# The client itself backs off and tries again after a rate limit or a server's error, and honours `Retry-After`. What is left is of two kinds.
# Some faults are about one request, such as a report too long for the model: that study fails, and the rest go on. Others are about all
# requests: nobody answers, the key is wrong, the quota is spent, or five in a row are refused. Then the run stops, and a rerun takes it up.


# %%
#| exporti
class ReadFailed(Exception):
    """One study could not be read. The message is the cause."""


class Line:
    """An open endpoint with its log. Threads may share it."""

    def __init__(self, endpoint: Endpoint, client: Any, log: ReplyLog) -> None:
        self.endpoint, self.log, self.usage = endpoint, log, Usage()
        self._client, self._counting = client, Lock()
        self._asking: defaultdict[str, Lock] = defaultdict(Lock)
        self._refusals, self._stopped = 0, ""

    def reply(self, body: Mapping[str, Any], study: str, read: int = 0) -> Message:
        """The model's message, from the log if it is there. Of two equal requests at once, the second waits."""
        key = request_key(self.endpoint, body, read)
        with self._counting:
            asking = self._asking[key]
        with asking:
            used, defect = Usage(reused=1), ""
            if key not in self.log.replies:
                completion = self._send(body)
                used, defect = completion.used(), _defect(completion, body["messages"])
                tokens = {"input": used.input, "cached": used.cached, "output": used.output}
                if not defect:
                    self.log.append(key, completion.reply(), study=study, model=self.endpoint.model, tokens=tokens)
        with self._counting:
            self.usage, self._refusals = self.usage + used, 0
        if defect:
            raise ReadFailed(defect)
        return self.log.replies[key]

    def _send(self, body: Mapping[str, Any]) -> _Completion:
        import openai

        if self._stopped:
            raise InputError(self._stopped)
        if "tools" in body:  # Held to a schema, a model under vLLM can call no tool.
            body = {**body, "response_format": None}
        extra = {key: value for key, value in {**body, **self.endpoint.parameters}.items() if value is not None}
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.endpoint.model, messages=extra.pop("messages"), extra_body=extra
            )
            completion = _Completion.model_validate(json.loads(self._without_key(response.text)))
        except openai.APITimeoutError:
            raise self._fault(f"gave no answer in {self.endpoint.timeout_s:g} s", general=False) from None
        except openai.APIConnectionError:
            raise self._fault("does not answer. Check that the server is running", general=True) from None
        except openai.APIStatusError as error:
            advice = f" Check the key in {self.endpoint.key_variable}" * (error.status_code in (401, 403))
            cause = f"answered {error.status_code}: {self._without_key(error.response.text)[:300]!r}.{advice}"
            raise self._fault(cause, general=error.status_code not in (400, 408, 413, 422, 500)) from None
        except ValueError:  # Not JSON, or not of this shape.
            raise self._fault("answered with something other than a chat completion", general=False) from None
        return completion

    def _without_key(self, text: str) -> str:
        """Some servers quote the key back."""
        key = os.environ.get(self.endpoint.key_variable, "").strip()
        return text.replace(key, "[key]") if len(key) >= 8 else text

    def _fault(self, cause: str, general: bool) -> Exception:
        cause, self._refusals = cause.rstrip("."), self._refusals + 1
        if not general and self._refusals < 5:
            return ReadFailed(f"The endpoint {cause}.")
        kept = f"The replies so far are in {self.log.path}, and the same command resumes from them."
        self._stopped = f"{self.endpoint.url} {cause}. {kept}"
        return InputError(self._stopped)


# %% [markdown]
# ## Opening the line
#
# Two habits of HTTP clients could send a report somewhere that the user did not name: following a redirect, and passing a request for this
# machine through the proxy of the environment. Both are switched off.


# %%
#| exporti
def _client(endpoint: Endpoint) -> Any:
    try:
        import openai
    except ImportError:
        raise missing_extra("The model reader", "reader") from None
    local = urlsplit(endpoint.url).hostname in ("localhost", "127.0.0.1", "::1")
    return openai.OpenAI(
        base_url=endpoint.url,
        api_key=os.environ.get(endpoint.key_variable, "").strip() or "none",  # A local server needs none.
        max_retries=endpoint.retries,
        timeout=endpoint.timeout_s,
        http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not local),
    )


@contextmanager
def open_line(endpoint: Endpoint, log: str | Path) -> Iterator[Line]:
    """Connect, and keep other processes away from the log, since they would pay for the same replies."""
    Path(log).parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(Path(log).with_name(f".{Path(log).name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing to {log}. Wait for it, or choose another --log.") from None
    with lock, _client(endpoint) as client:
        yield Line(endpoint, client, ReplyLog(log))


# %% [markdown]
# A request that is in the log needs no server.

# %%
endpoint, body = Endpoint("http://127.0.0.1:8000/v1", "a-model"), {"messages": [{"role": "user", "content": "Hello"}]}
ReplyLog(file).append(request_key(endpoint, body, 0), {"content": "Hello again"})
line = Line(endpoint, None, ReplyLog(file))
assert line.reply(body, study="a")["content"] == "Hello again" and line.usage == Usage(reused=1)
print(line.usage)
