"""OpenAI's own client, which here also checks each answer against its types."""

import json
import math

import openai
import pytest
from conftest import MODELS

# The client calls the older of its two APIs so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

EXPECTED = json.loads((MODELS / "expected.json").read_text())["llama"]
CHAT = {
    "model": "llama",
    "messages": [{"role": "user", "content": EXPECTED["text"]}],
    "max_tokens": 12,
}
COMPLETION = {
    "model": "llama",
    "prompt": EXPECTED["text"],
    "max_tokens": len(EXPECTED["greedy"]),
    "temperature": 0,
}


def connect(address, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{address}/v1", api_key=key, http_client=direct, max_retries=0)


@pytest.fixture
def client(serve):
    with connect(serve("--model", "llama")) as client:
        yield client


def checked(answer):
    return type(answer).model_validate(answer.model_dump())


def test_models(client):
    assert [checked(it).id for it in client.models.list()] == ["llama"]
    assert client.models.retrieve("llama").owned_by == "lanefuse"


def test_a_completion_has_the_odds_of_transformers(client):
    (choice,) = checked(client.completions.create(**COMPLETION, logprobs=3)).choices
    assert (choice.text, choice.finish_reason) == (EXPECTED["greedy_text"], "length")
    total = math.log(sum(map(math.exp, EXPECTED["logits"])))
    best = max(EXPECTED["logits"]) - total
    assert choice.logprobs.token_logprobs[0] == pytest.approx(best, abs=5e-3)
    assert max(choice.logprobs.top_logprobs[0].values()) == pytest.approx(best, abs=5e-3)
    chunks = client.completions.create(**COMPLETION, stream=True)
    assert "".join(it.choices[0].text for it in chunks) == choice.text


def test_a_stop_string_is_left_out(client):
    text = EXPECTED["greedy_text"]
    stop = text[len(text) // 2 :][:3]
    (choice,) = client.completions.create(**COMPLETION, stop=[stop, "never"]).choices
    assert (choice.text, choice.finish_reason) == (text.partition(stop)[0], "stop")
    chunks = client.completions.create(**COMPLETION, stop=stop, stream=True)
    assert "".join(it.choices[0].text for it in chunks) == choice.text


def test_a_chat_is_the_same_streamed_and_whole(client):
    request = CHAT | {"seed": -7, "top_p": 0.9, "logprobs": True, "top_logprobs": 2}
    whole = checked(client.chat.completions.create(**request))
    assert whole.usage.prompt_tokens == len(EXPECTED["chat"])
    assert {len(it.top_logprobs) for it in whole.choices[0].logprobs.content} == {2}
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        assert all(checked(it.chunk) for it in stream if it.type == "chunk")
        streamed = stream.current_completion_snapshot
    assert streamed.usage == whole.usage
    assert streamed.choices[0].message.role == "assistant"
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert streamed.choices[0].logprobs == whole.choices[0].logprobs


def test_an_answer_can_be_sent_back_and_seeds_vary_unless_given(client):
    first, second = (client.chat.completions.create(**CHAT).choices[0].message for _ in range(2))
    history = [{"role": "user", "content": [{"type": "text", "text": "a"}]}, first]
    assert client.chat.completions.create(**CHAT | {"messages": history}).choices
    others = (client.chat.completions.create(**CHAT).choices[0].message for _ in range(9))
    assert first != second or any(it != first for it in others)


def test_fields_that_change_nothing_are_taken(client):
    idle = {"safety_identifier": "a", "prompt_cache_key": "b", "service_tier": "auto"}
    assert client.chat.completions.create(**CHAT, **idle, modalities=["text"]).choices


def test_errors_are_the_clients_own(client, serve):
    with pytest.raises(openai.BadRequestError) as refused:
        client.chat.completions.create(**CHAT, frequency_penalty=1, stream=True)
    assert (refused.value.param, refused.value.code) == (
        "frequency_penalty",
        "unsupported_parameter",
    )
    with pytest.raises(openai.BadRequestError) as refused:
        client.completions.create(model="llama", prompt="word " * 200)
    assert refused.value.code == "context_length_exceeded"
    address = serve("--model", "llama", "--api-key", "secret")
    with pytest.raises(openai.AuthenticationError):
        connect(address).models.list()
    assert connect(address, "secret").models.list().data
