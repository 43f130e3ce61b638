import pytest

from tokenfloor.providers.formats import UnknownPart, format_of, read_messages, read_result, split_reasoning

PICTURE = "iVBORw0KGgo" * 50


@pytest.mark.parametrize(
    ("written", "speech", "reasoning"),
    [
        ("<think>Pay 4321. ###STOP###</think>\n\nCould you do 2500?", "Could you do 2500?", "Pay 4321. ###STOP###"),
        ("Pay 4321.\n</think>\n\nHello", "Hello", "Pay 4321."),
        ("Pay 4321</think>hello", "hello", "Pay 4321"),
        ('A 5, I think </think> {"score": 5}', '{"score": 5}', "A 5, I think"),
        ("<think>Still thinking when the cap", "", "Still thinking when the cap"),
        ("<think> the user wants a price </think> It is 5", "It is 5", "the user wants a price"),
        ("<think>\n\n</think>\n\nHello", "Hello", ""),
        ("<think>I end with `</think>` later.</think>Hello", "Hello", "I end with `</think>` later."),
        ("One.\n<think>Hm.</think>\nTwo.", "One.\n\nTwo.", "Hm."),
        ("<think>Hm.</think>Close it with </think> as usual.", "Close it with </think> as usual.", "Hm."),
        ("<thought>Hm.</thought>Hello", "Hello", "Hm."),
        ("[THINK]Hm.[/THINK]Hello", "Hello", "Hm."),
    ],
)
def test_reasoning_in_the_text_is_not_speech(written, speech, reasoning):
    assert split_reasoning(written) == (speech, reasoning)


@pytest.mark.parametrize(
    "written",
    [
        "Strip everything up to `</think>` first.",
        "The </think> tag ends it.",
        "It ends with </think>.",
        "Models write <think>like this</think> before they answer.",
        "<think> is the opening tag.",
        "<think> and </think> are its tags.",
        "For example:\n```\n<think>\nHm.\n</think>\n```\nThat is all.",
        '{"reason": "It leaked.</think> That is bad.", "score": 1}',
        "  Spaces stay as they are. ",
    ],
)
def test_speech_that_mentions_a_tag_is_left_whole(written):
    assert split_reasoning(written) == (written, "")


@pytest.mark.parametrize(
    "items",
    [
        [{"role": "assistant", "content": "Hi", "reasoning_content": "Hm."}],
        [{"role": "assistant", "content": "Hi", "reasoning": "Hm.", "reasoning_details": [{"text": "Hm."}]}],
        [{"role": "assistant", "content": [{"type": "thinking", "thinking": [{"text": "Hm."}]}, "Hi"]}],
        [{"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Hi"}]}],
        [{"type": "reasoning", "summary": [{"text": "Hm."}]}, {"role": "assistant", "content": "Hi"}],
    ],
)
def test_reasoning_beside_the_text_is_kept_apart(items):
    assert [(message.text, message.reasoning) for message in read_messages(items)] == [("Hi", "Hm.")]


@pytest.mark.parametrize(
    ("content", "holder", "failed"),
    [
        ("Error: no", {}, None),
        ("no", {"is_error": True}, True),
        ("Error: 0 found", {"is_error": False}, False),
        ("no", {"isError": True}, True),
        ("no", {"status": "error"}, True),
        ("ok", {"status": "completed"}, None),
        ({"content": [{"type": "text", "text": "no"}], "isError": True}, {}, True),
        ('{"content": [{"type": "text", "text": "no"}], "isError": true}', {"is_error": False}, True),
        ('{"job": 7, "status": "error"}', {}, None),
    ],
)
def test_a_result_fails_by_its_flag(content, holder, failed):
    assert read_result("c", content, holder).is_error is failed


def test_pictures_and_files_leave_only_their_kind():
    image = {"type": "image", "data": PICTURE, "mimeType": "image/png"}
    messages = read_messages(
        [
            {"role": "user", "content": ["Look", {"type": "input_file", "file_data": PICTURE}]},
            {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "Shot"}, image]},
            {"role": "tool", "tool_call_id": "b", "content": {"content": [image], "isError": False}},
            {"type": "image_generation_call", "id": "c", "status": "completed", "result": PICTURE},
            {"role": "assistant", "content": f"![cat](data:image/png;base64,{PICTURE})"},
        ]
    )
    assert [m.attachments for m in messages] == [("file",), ("image",), ("image",), (), ("image",), ("image",)]
    assert "iVBOR" not in repr(messages)


MCP_USE = {"type": "mcp_tool_use", "id": "m", "name": "close", "input": {"account": 7}}
MCP_RESULT = {"type": "mcp_tool_result", "tool_use_id": "m", "is_error": True, "content": "Denied"}


@pytest.mark.parametrize(
    "item",
    [
        {"type": "mcp_call", "id": "m", "name": "close", "arguments": '{"account": 7}', "error": "Denied"},
        {"role": "assistant", "content": [MCP_USE, MCP_RESULT]},
    ],
)
def test_a_hosted_call_comes_with_its_result(item):
    asked, result = read_messages([item])
    assert [(call.name, call.arguments, call.hosted) for call in asked.tool_calls] == [("close", {"account": 7}, True)]
    assert (result.tool_call_id, result.text, result.is_error) == ("m", "Denied", True)


@pytest.mark.parametrize(
    "item",
    [{"type": "hologram"}, *({"role": role, "content": [{"type": "hologram"}]} for role in ("user", "assistant"))],
)
def test_an_unknown_part_is_refused_with_its_place(item):
    with pytest.raises(UnknownPart, match=r"message 2 has .*'hologram'"):
        read_messages([{"role": "user", "content": "Hi"}, item])


@pytest.mark.parametrize(
    ("api", "request_body", "names"),
    [
        ("chat", {}, set()),
        ("chat", {"tools": [{"type": "function", "function": {"name": "book"}}]}, {"book"}),
        ("messages", {"tools": [{"name": "book"}]}, {"book"}),
        ("messages", {"tools": [{"type": "mcp_toolset"}], "mcp_servers": [{"name": "crm"}]}, None),
        ("responses", {"tools": [{"name": "book"}, {"type": "web_search_preview"}]}, {"book", "web_search"}),
        ("responses", {"tools": [{"type": "mcp", "allowed_tools": ["close"]}]}, {"close"}),
        ("responses", {"tools": [{"type": "mcp", "server_label": "crm"}]}, None),
    ],
)
def test_the_tools_that_a_request_offers(api, request_body, names):
    assert format_of(api).offered_tools(request_body) == names
