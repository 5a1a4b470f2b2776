"""Which of llama.cpp's kernels a release gets."""

import pytest

from sealift.engines.llama_cpp import kernel_levels

SMALL, LARGE = 105_000_000, 1_900_000_000


@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4"])
def test_a_large_model_also_gets_the_vnni_kernels(cpu):
    assert kernel_levels(cpu, LARGE) == [cpu, "avx512-vnni"]
    assert kernel_levels(cpu, SMALL) == [cpu]


@pytest.mark.parametrize("cpu", [None, "x86-64", "x86-64-v2", "armv8.2"])
def test_other_targets_get_only_the_kernels_that_they_name(cpu):
    assert kernel_levels(cpu, LARGE) == [cpu]
