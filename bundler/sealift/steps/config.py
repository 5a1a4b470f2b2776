"""The recipe's `config` file, and the `settings` in it that a site may change."""

from sealift.policy import credentials
from sealift.steps.base import BuildContext, Contribution
from sealift_runtime.format import documents


def run(context: BuildContext) -> list[Contribution]:
    source = context.source
    result = Contribution(settings=dict(source.settings))
    if source.recipe.config is None:
        return [result]
    path = source.locate(source.recipe.config)
    if path.stat().st_size > documents.MAX_CONFIG:
        raise source.error([(("config",), f"{path} is larger than the limit of {documents.MAX_CONFIG} bytes")])
    content = path.read_bytes()
    result.config = config = documents.Config.of(path.name, content)
    result.files.add_bytes(config.path, content, "`config`")
    result.files.add_bytes(f"{config.path}.md5", f"{config.md5}  {config.path}\n".encode(), "`config`")
    if credentials.is_credential_file(str(path)):
        result.named_credentials.append(config.path)
    return [result]
