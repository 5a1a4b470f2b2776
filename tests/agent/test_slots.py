"""The engine's slots, and its settings for a processor. test_model_servers.py has the slots on the real engine."""

import asyncio
import struct

import pytest

from sealift_agent import config
from sealift_agent.model import tuning
from sealift_agent.model.engine import Engine
from sealift_agent.model.prompts import chat_message
from sealift_agent.model.replies import Reply
from sealift_agent.model.slots import SlotPool
from support import write


class Calls:
    def __init__(self, slots=8, workers=2, window=4096):
        self.erased = []
        self.pool = SlotPool(slots, workers, window, self._erase)

    async def _erase(self, number):
        self.erased.append(number)

    async def make(self, system, question, *, is_conversation=False, tokens=100):
        """Returns the number of its slot."""
        request = {"messages": [chat_message("system", system), chat_message("user", question)], "max_tokens": tokens}
        async with self.pool.slot_for(request, is_conversation=is_conversation) as slot:
            await asyncio.sleep(0)
            slot.add_reply(Reply("an answer", [], False, usage=[0, tokens]))
            return slot.number

    def __call__(self, *texts, **more):
        return asyncio.run(self.make(*texts, **more))


def test_single_calls_share_the_slot_that_has_their_instructions():
    call = Calls()
    used = [(call("Sort it. " * 30, f"{n} " * 400), call("Answer it. " * 30, f"{n} " * 400)) for n in range(5)]
    assert used == [(0, 1)] * 5


def test_a_conversation_is_overwritten_only_to_save_more_than_it_loses():
    call = Calls()
    assert [call("Be kind. " * 9, f"{n} " * 200, is_conversation=True) for n in range(3)] == [0, 1, 2]
    assert [call("Many tools. " * 200, f"{n} " * 20, is_conversation=True) for n in range(3)] == [3, 3, 3]


def test_the_least_recently_used_slot_is_taken_or_erased_first():
    call = Calls(slots=3, window=1000)
    assert [call(letter * 300, "?", tokens=400) for letter in "abcad"] == [0, 1, 2, 0, 1] and not call.erased
    call = Calls(window=1000)
    assert [call(letter * 300, "?", tokens=600) for letter in "abcade"] == [0, 1, 2, 0, 3, 4]
    assert call.erased == [1, 2]


def test_no_more_calls_run_than_the_cache_has_windows_and_a_cancelled_one_frees_its_slot():
    async def calls():
        call = Calls(workers=2)
        tasks = [asyncio.create_task(call.make("The same. " * 30, "?")) for _ in range(6)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return await asyncio.gather(*tasks[1:])

    assert set(asyncio.run(calls())) == {0, 1}


def gguf_start(key, file_type=15):
    names = [(key, 1), ("tokenizer.ggml.tokens", 0), (".ssm.", 0), ("general.file_type", file_type)]
    return b"GGUF" + b"".join(struct.pack(f"<Q{len(n)}sII", len(n), n.encode(), 4, value) for n, value in names)


@pytest.mark.parametrize(
    ("flags", "kernels", "file_type", "expected"),
    [
        ("avx2 avx512_vnni", "haswell cascadelake", 15, True),
        ("avx2 avx512_vnni", "haswell cascadelake", 2, False),  # Q4_0
        ("avx2 avx512_vnni", "haswell skylakex", 15, False),
        ("avx2 avx_vnni", "haswell cascadelake", 15, False),
        ("avx512_vnni amx_int8", "zen4 sapphirerapids", 15, False),
        ("avx512_vnni amx_int8", "haswell cascadelake", 15, True),
        ("asimd i8mm", "armv8.6_1", 15, False),
    ],
)
def test_weights_stay_as_they_are_only_for_the_tiled_vnni_kernel(tmp_path, flags, kernels, file_type, expected):
    (model := tmp_path / "model.gguf").write_bytes(gguf_start("llama.block_count", file_type))
    (cpu_info := tmp_path / "cpuinfo").write_text(f"flags\t\t: {flags}\n")
    for name in kernels.split():
        (tmp_path / f"libggml-cpu-{name}.so").touch()
    assert tuning.reads_faster_without_repacking(model, tmp_path / "llama-server", cpu_info) == expected


@pytest.mark.parametrize(
    ("keys", "file", "is_repacked"),
    [
        ("", "notes.txt", True),
        ("", "skills/README.md", True),
        ("", "skills/triage/SKILL.md", False),
        ("", "tools.yaml", False),
        ("collections: {manuals: {folder: manuals}}", "manuals/pump.md", False),
    ],
)
def test_an_agent_that_only_chats_always_repacks_its_weights(tmp_path, monkeypatch, keys, file, is_repacked):
    monkeypatch.setattr(tuning, "reads_faster_without_repacking", lambda *_: True)
    write(tmp_path / file, "")
    write(tmp_path / "engine/llama-server", "")
    write(tmp_path / "config.yaml", f"model_path: model.gguf\n{keys}")
    (tmp_path / "model.gguf").write_bytes(gguf_start("llama.block_count"))
    assert ("--no-repack" not in Engine(config.load(tmp_path / "config.yaml"))._options()) == is_repacked


@pytest.mark.parametrize("key", ["llama.block_count", "gemma3.attention.sliding_window", "qwen35.ssm.state_size"])
def test_only_a_model_with_plain_attention_gets_spare_slots(tmp_path, key):
    (model := tmp_path / "model.gguf").write_bytes(gguf_start(key))
    assert tuning.has_state_per_slot(model) == (key != "llama.block_count")
