"""``tokenize`` against transformers, with real tokenizers, which this downloads."""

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


def column(rows, name):
    return [row[name].tolist() for row in rows]


@pytest.fixture(
    scope="module",
    params=["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"],
)
def tokenizer(request):
    return transformers.AutoTokenizer.from_pretrained(request.param)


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


def test_chats():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    except OSError:
        pytest.skip(f"{CHAT_MODEL} cannot be downloaded")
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
