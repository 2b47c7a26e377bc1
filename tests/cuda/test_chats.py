"""Chats go from the GPU to the host as lists of structs, and their ids and masks come back."""

import pytest

import gpuload as gl
from tests.cuda.compare import assert_same
from tests.cuda.test_tokenize import PIPELINES
from tests.helpers import write
from tests.text import small


@pytest.mark.parametrize("name", PIPELINES)
def test_chats_and_their_masks_are_the_cpus(tmp_path, name, reader):
    chats = small.chats(40)
    chats[3][-1] = {"role": "assistant", "content": None, "tool_calls": [{"name": "look"}]}
    write(tmp_path, {"messages": chats}, group_rows=15)
    tokenizer = small.fast(small.STYLES["tools"][0])

    def make():
        rows = gl.read_parquet(tmp_path, block_bytes=4000).tokenize(tokenizer, "messages")
        return PIPELINES[name](rows.truncate("input_ids", 100))

    assert_same(make, reader)
