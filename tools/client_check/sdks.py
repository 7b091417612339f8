"""What applications do with each client. A check takes the server's URL, and raises if it fails."""

from typing import Any, Literal

import anthropic
import openai
import pydantic
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

from .library import KEY, MODEL, MODELS

QUESTION = "What is the capital of France?"
MESSAGES = [{"role": "user", "content": QUESTION}]
RESULT = "It rains, and there is a strong wind from the west."


class Weather(pydantic.BaseModel):  # type: ignore[misc]
    """Gets the forecast for a city."""

    city: Literal["Paris", "Oslo"]
    hourly: bool


def openai_client(url: str) -> Any:
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, _strict_response_validation=True)


def models_and_completions(url: str) -> None:
    client = openai_client(url)
    assert [model.id for model in client.models.list()] == MODELS
    asked = {"model": MODEL, "prompt": "The capital of France is", "temperature": 0}
    text = client.completions.create(**asked).choices[0].text
    assert "Paris" in text
    # Not validated: the client's type has no null for the finish_reason of a chunk before the last.
    chunks = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY).completions.create(**asked, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text


def chat_create_stream_and_parse(url: str) -> None:
    chat = openai_client(url).chat.completions
    asked = {"model": MODEL, "messages": MESSAGES, "temperature": 0, "max_completion_tokens": 100}
    text = chat.create(**asked).choices[0].message.content
    assert "Paris" in text
    with chat.stream(**asked) as stream:
        assert stream.get_final_completion().choices[0].message.content == text
    parsed = chat.parse(**asked, response_format=Weather).choices[0].message.parsed
    assert isinstance(parsed, Weather)
    with chat.stream(**asked, response_format=Weather) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed


def chat_tools(url: str) -> None:
    chat = openai_client(url).chat.completions
    asked = {"model": MODEL, "temperature": 0, "tools": [openai.pydantic_function_tool(Weather)]}
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    with chat.stream(**asked, **forced, messages=MESSAGES) as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert isinstance(call.function.parsed_arguments, Weather)
    turns = [*MESSAGES, message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    assert chat.create(**asked, messages=turns, max_tokens=8, tool_choice="none").choices[0].message.content


def responses_create_stream_and_parse(url: str) -> None:
    responses = openai_client(url).responses
    asked = {"model": MODEL, "input": QUESTION, "temperature": 0}
    text = responses.create(**asked).output_text
    assert "Paris" in text
    with responses.stream(**asked) as stream:
        assert stream.get_final_response().output_text == text
    parsed = responses.parse(**asked, text_format=Weather).output_parsed
    assert isinstance(parsed, Weather)
    with responses.stream(**asked, text_format=Weather) as stream:
        assert stream.get_final_response().output_parsed == parsed


def responses_tools(url: str) -> None:
    responses = openai_client(url).responses
    asked = {"model": MODEL, "temperature": 0, "tools": [openai.pydantic_function_tool(Weather)]}
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    with responses.stream(**asked, **forced, input=MESSAGES) as stream:
        (call,) = stream.get_final_response().output
    assert isinstance(call.parsed_arguments, Weather)
    items = [*MESSAGES, call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    assert responses.parse(**asked, input=items, max_output_tokens=8, tool_choice="none").output_text


def stored_responses(url: str) -> None:
    responses = openai_client(url).responses
    asked = {"model": MODEL, "temperature": 0, "max_output_tokens": 30}
    first = responses.create(**asked, input=QUESTION)
    assert responses.retrieve(first.id) == first
    second = responses.create(**asked, input="And of Norway?", previous_response_id=first.id)
    assert "Oslo" in second.output_text
    responses.delete(first.id)
    try:
        responses.retrieve(first.id)
    except openai.NotFoundError:
        return
    raise AssertionError("a deleted response is still there")


def anthropic_client(url: str) -> Any:
    return anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, _strict_response_validation=True)


# This client has no argument for the temperature.
GREEDY = {"model": MODEL, "max_tokens": 100, "extra_body": {"temperature": 0}}


def models_and_token_counts(url: str) -> None:
    client = anthropic_client(url)
    assert [model.id for model in client.models.list()] == MODELS
    assert client.models.retrieve(MODEL).max_input_tokens == 2048
    usage = client.messages.create(**GREEDY, messages=MESSAGES).usage
    counted = client.messages.count_tokens(model=MODEL, messages=MESSAGES).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens


def messages_create_stream_and_parse(url: str) -> None:
    client = anthropic_client(url)
    for messages in (client.messages, client.beta.messages):
        text = messages.create(**GREEDY, messages=MESSAGES).content[0].text
        assert "Paris" in text
        with messages.stream(**GREEDY, messages=MESSAGES) as stream:
            assert stream.get_final_text() == text
        parsed = messages.parse(**GREEDY, messages=MESSAGES, output_format=Weather).parsed_output
        assert isinstance(parsed, Weather)
        with messages.stream(**GREEDY, messages=MESSAGES, output_format=Weather) as stream:
            assert stream.get_final_message().parsed_output == parsed


def messages_tools(url: str) -> None:
    messages = anthropic_client(url).messages
    asked = {**GREEDY, "tools": [{"name": "weather", "input_schema": Weather.model_json_schema()}]}
    with messages.stream(
        **asked, messages=MESSAGES, tool_choice={"type": "tool", "name": "weather"}
    ) as stream:
        (call,) = stream.get_final_message().content
    Weather.model_validate(call.input)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    turns = [*MESSAGES, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    assert messages.create(**asked, messages=turns, tool_choice={"type": "none"}).content[0].text


def chat_models(url: str) -> list[Any]:
    """One for /v1/chat/completions and one for /v1/responses."""
    options = {"base_url": f"{url}/v1", "api_key": KEY, "model": MODEL, "temperature": 0, "max_tokens": 100}
    return [ChatOpenAI(**options, max_retries=0, use_responses_api=flag) for flag in (False, True)]


def invoke_and_stream(url: str) -> None:
    for model in chat_models(url):
        answer = model.invoke(QUESTION)
        assert "Paris" in answer.text
        assert answer.usage_metadata["output_tokens"] > 0
        assert "".join(chunk.text for chunk in model.stream(QUESTION)) == answer.text


def bind_tools(url: str) -> None:
    for model in chat_models(url):
        forced = model.bind_tools([Weather], tool_choice="any", parallel_tool_calls=False)
        answer = forced.invoke(QUESTION)
        (call,) = answer.tool_calls
        Weather.model_validate(call["args"])
        first, *rest = forced.stream(QUESTION)
        assert [each["args"] for each in sum(rest, first).tool_calls] == [call["args"]]
        turns = [HumanMessage(QUESTION), answer, ToolMessage(RESULT, tool_call_id=call["id"])]
        last = model.bind_tools([Weather]).invoke(turns)
        assert last.text or last.tool_calls


def with_structured_output(url: str) -> None:
    for model in chat_models(url):
        for method in ("json_schema", "function_calling"):
            structured = model.with_structured_output(Weather, method=method)
            parsed = structured.invoke(QUESTION)
            assert isinstance(parsed, Weather)
            assert list(structured.stream(QUESTION))[-1] == parsed
        # Left to itself, so small a model adds keys for ever.
        copier = model.with_structured_output(method="json_mode")
        assert copier.invoke('Repeat this JSON: {"city": "Paris"}') == {"city": "Paris"}


OPENAI = [
    models_and_completions,
    chat_create_stream_and_parse,
    chat_tools,
    responses_create_stream_and_parse,
    responses_tools,
    stored_responses,
]
ANTHROPIC = [models_and_token_counts, messages_create_stream_and_parse, messages_tools]
LANGCHAIN = [invoke_and_stream, bind_tools, with_structured_output]
