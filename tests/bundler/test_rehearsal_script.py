"""What the rehearsal asks of an agent."""

import pytest

from sealift.recipe import reader
from sealift.rehearsal.script import agent_script
from support import write


@pytest.mark.parametrize(
    ("purpose", "key", "is_asked"), [("chat", "model_path", True), ("embedding", "embedding_model_path", False)]
)
def test_only_a_bundled_chat_model_is_asked_a_question(project, purpose, key, is_asked):
    write(project.folder / "config.yaml", f"{key}: models/m.gguf")
    model = f"{{name: m, source: 'hf:some/model', purpose: {purpose}}}"
    project.describe(f"agent: true\nengine: llama.cpp\nmodels: [{model}]", start="[]")
    steps = agent_script(reader.read(project.recipe)).steps
    assert any(step.url for step in steps) == is_asked
