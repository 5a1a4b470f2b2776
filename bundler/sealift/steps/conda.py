"""The Python interpreter and the recipe's `conda` packages, in the release's `env` folder."""

from sealift.python import interpreter, layout
from sealift.steps.base import BuildContext, Contribution


def run(context: BuildContext) -> list[Contribution]:
    locked = context.locked
    environment, programs = locked.pins.environments["env"], locked.lock.programs + locked.pins.added_conda
    only = {each.package: each.only for each in context.recipe.conda if each.only}
    tree = interpreter.install(context.cache, environment, programs, locked.staging_python, only)
    shipped = interpreter.shipped_packages(environment, programs)
    result = Contribution(components=[package.component for package, _ in shipped])
    result.files.add_cached_tree(layout.PREFIX, tree, "conda-forge", context.cache, public=True)
    return [result]
