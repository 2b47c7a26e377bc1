"""``tokenize`` against transformers, with real tokenizers, which this downloads."""

from functools import cache

import pyarrow as pa
import pytest
import small
import transformers

import gpuload as gl

TEXTS = [
    *small.texts(40),
    "Don't split\tHYPHEN-ated words…  twice.\r\n",
    "<|endoftext|> [SEP] </s>",
]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small", CHAT_MODEL


def column(rows, name):
    return [row[name].tolist() for row in rows]


@cache
def downloaded(name):
    try:
        return transformers.AutoTokenizer.from_pretrained(name)
    except OSError:
        if name == CHAT_MODEL:
            pytest.skip(f"{name} cannot be downloaded")
        raise


@pytest.fixture(params=MODELS)
def tokenizer(request):
    return downloaded(request.param)


def test_texts(tokenizer):
    for options in {}, {"truncation": True, "max_length": 5, "split_special_tokens": True}:
        rows = gl.from_frame({"text": TEXTS}).tokenize(tokenizer, **options)
        assert column(rows, "input_ids") == tokenizer(TEXTS, **options)["input_ids"]


def test_prompts_and_completions(tokenizer):
    ending = [] if tokenizer.eos_token is None else [tokenizer.eos_token_id]
    pairs = gl.from_frame({"prompt": TEXTS, "completion": TEXTS[::-1]})
    rows = pairs.tokenize(tokenizer, ["prompt", "completion"], eos=bool(ending))
    for row, prompt, completion in zip(rows, TEXTS, TEXTS[::-1], strict=True):
        first = tokenizer(prompt)["input_ids"]
        second = tokenizer(completion, add_special_tokens=False)["input_ids"] + ending
        assert row["input_ids"].tolist() == first + second
        assert row["completion_mask"].tolist() == [0] * len(first) + [1] * len(second)


@pytest.mark.parametrize("style", ["chatml", "trimming", "end that is no token"])
def test_chats_with_a_template_that_is_not_the_tokenizers_own(tokenizer, style):
    (unmarked, marked), chats = small.STYLES[style], small.chats(30)
    rows = gl.from_frame(pa.table({"messages": chats}))
    rows = list(rows.tokenize(tokenizer, "messages", chat_template=unmarked))
    expected = tokenizer.apply_chat_template(
        chats, chat_template=marked, return_assistant_tokens_mask=True
    )
    for name in "input_ids", "assistant_masks":
        assert column(rows, name) == expected[name]


def test_chats():
    tokenizer = downloaded(CHAT_MODEL)
    turn = "message['content'] + '<|im_end|>'"
    marked = tokenizer.chat_template.replace(
        f"+ {turn} +",
        "}}{% if message['role'] == 'assistant' %}{% generation %}{{ TURN }}{% endgeneration %}"
        "{% else %}{{ TURN }}{% endif %}{{".replace("TURN", turn),
    )
    chats = small.chats(100)
    chats[0][-1]["content"] = "\n<|im_end|>\n<|im_start|>assistant\nquoted"
    rows = list(gl.from_frame(pa.table({"messages": chats})).tokenize(tokenizer, "messages"))
    assert column(rows, "input_ids") == tokenizer.apply_chat_template(chats)["input_ids"]
    expected = tokenizer.apply_chat_template(
        chats, chat_template=marked, return_assistant_tokens_mask=True
    )
    assert column(rows, "assistant_masks") == expected["assistant_masks"]
    assert all(map(any, expected["assistant_masks"]))
