"""Estimate an engine's peak memory: weights, KV cache, compute buffers and its own overhead."""

import re
from typing import NamedTuple

from sealift.models.shape import Shape
from sealift.models.sizes import Group
from sealift_agent.config.models import slot_count

_BATCH = 512  # the tokens that llama.cpp computes at once
_SERVER = 30 << 20  # its code and libraries
_PER_TOKEN = 300  # the tokenizer's tables, for each token in the vocabulary

# Fitted to three MiniLM models. An encoder's server never runs its code for chat and sampling.
_ENCODER_SERVER = 20 << 20
_PER_WORD_PIECE, _PER_UNIGRAM = 250, 565
_UNIGRAM_VOCABULARY = range(240_000, 260_000)  # XLM-RoBERTa's, which most multilingual encoders have

# These are assumptions. They have never been measured on a card.
_CUDA_ON_HOST = 500 << 20
_CUDA_CONTEXT = 400 << 20
_VLLM_PER_CARD = 1536 << 20


class Estimate(NamedTuple):
    host: int = 0
    gpu: int = 0
    per_card: int = 0


def llama_cpp(
    weights: int, groups: list[Group], shape: Shape | None, context: int, sequences: int, *, on_gpu: bool
) -> Estimate:
    """For an adapter, or a model of no known shape, only the weights can be counted."""
    if shape is None:
        return Estimate(gpu=weights) if on_gpu else Estimate(weights)
    context += -context % 256
    cache = shape.kv_bytes(context, sequences, _BATCH)
    compute = _BATCH * (4 * (3 * shape.feed_forward + 6 * shape.width) + 2 * context)
    logits = 4 * shape.vocabulary
    sampling = logits * (sequences + 4 * slot_count(sequences))  # an idle slot keeps its sampler
    own = _SERVER + shape.vocabulary * _PER_TOKEN + sampling
    if on_gpu:  # on a card, memory for a whole batch of logits is always allocated
        elements = max(sum(group.elements for group in groups), 1)
        own += weights * sum(g.elements for g in groups if g.role == "embedding") // elements  # it stays on the host
        return Estimate(own + _CUDA_ON_HOST, weights + cache + _BATCH * logits, compute + _CUDA_CONTEXT)
    return Estimate(weights + cache + compute + own)


def is_bert_like(family: str | None) -> bool:
    """Such a model has no KV cache. Other embedding models, such as Qwen3's, need what a chat model needs."""
    return bool(re.search(r"bert|mpnet|electra|t5|gemma-embedding", family or ""))


def llama_cpp_encoder(weights: int, shape: Shape, batch: int, *, on_gpu: bool) -> Estimate:
    """For a model like BERT, whose server reads each text in one batch."""
    compute = batch * (4 * (shape.feed_forward + 8 * shape.width) + 6 * batch)
    per_token = _PER_UNIGRAM if shape.vocabulary in _UNIGRAM_VOCABULARY else _PER_WORD_PIECE
    own = _ENCODER_SERVER + shape.vocabulary * per_token
    if on_gpu:
        return Estimate(own + _CUDA_ON_HOST, weights, compute + _CUDA_CONTEXT)
    return Estimate(weights + compute + own)


def vllm(weights: int, shape: Shape | None, context: int) -> Estimate:
    """vLLM starts if one full-length sequence fits. It uses any further memory for more sequences."""
    if shape is None:
        return Estimate(gpu=weights)
    return Estimate(gpu=weights + shape.kv_bytes(context, 1), per_card=_VLLM_PER_CARD)
