"""Time the commands that read users' files, at a usual size and at ten times it, in processor seconds.

The inputs are other people's files: Python's standard library, the descriptions of the installed PyPI packages, and
Valgrind's manual from Debian. A command that takes over ten times as long at the larger size grows too fast.
"""

import argparse
import csv
import gzip
import hashlib
import importlib.metadata
import io
import itertools
import json
import re
import resource
import shutil
import statistics
import sys
import sysconfig
from functools import cache
from pathlib import Path

import docx
import pypdfium2
import xlsxwriter
import yaml

import figures
from race import WORK, removing, shell

MANUAL = Path("/usr/share/doc/valgrind")
STDLIB = Path(sysconfig.get_path("stdlib"))
BUILD = "sealift build recipe.yaml --key ../bench.key --no-rehearsal -o"
INSTALL = "sealift-runtime install a.tar.gz --trust ../bench.pub --root"
RECIPE = {"name": "app", "version": "1", "start": ["/bin/true"], "files": ["recipe.yaml"], "compression": "fast"}
HERE = WORK / "growth"


def save(name, content):
    (path := HERE / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def first(count, items):
    """Repeated, if there are too few."""
    return list(itertools.islice(itertools.cycle(items), count))


@cache
def descriptions():
    found = {each.name: each.metadata.json.get("description", "") for each in importlib.metadata.distributions()}
    return {name: text for name, text in sorted(found.items()) if 1000 < len(text) < 50_000}


@cache
def sentences():
    """Each with its package, which serves as its label."""
    found = {text: name for name, whole in descriptions().items() for text in re.findall(r"[A-Z][\w ,]{30,200}", whole)}
    return list(found.items())


def copy_sources(count, folder):
    sources = sorted(path for path in STDLIB.rglob("*.py") if "-packages" not in str(path))
    for number, path in enumerate(first(count, sources)):
        save(f"{folder}/{number // 100}/{number}-{path.name}", path.read_bytes())


# Each feature prepares its inputs in HERE, and yields a job's name, its size and its command.


def site_values(scale):
    keys = {f"key_{number}": text for number, (text, _) in enumerate(first(20 * scale, sentences()))}
    save("config.yaml", yaml.safe_dump(dict.fromkeys(keys, "default")))
    save("values.yaml", yaml.safe_dump(keys))
    settings = {key: {"type": "text"} for key in keys}
    save("recipe.yaml", yaml.safe_dump(RECIPE | {"config": "config.yaml", "settings": settings}))
    size = f"{len(keys)} settings"
    yield "build", size, f"{BUILD} a.tar.gz"
    yield "install --values", size, f"{INSTALL} root --values values.yaml"
    yield "config set", size, "sealift-runtime config set key_0=other --root root"


def operations(scale):
    copy_sources(300 * scale, "app")
    save("recipe.yaml", yaml.safe_dump(RECIPE | {"files": ["app"]}))
    shell(f"cd growth; {BUILD} a.tar.gz; {INSTALL} root; echo changed > app/0/new.py; {BUILD} b.tar.gz")
    shutil.copytree(HERE / "app", HERE / "root/state/app")
    frame = '  File "/opt/app/current/app/0/0-__future__.py", line {}, in getOptionalRelease\n'
    lines = (
        f"INFO {text}\n" if n % 10 else frame.format(n) for n, (text, _) in enumerate(first(5000 * scale, sentences()))
    )
    save("root/logs/application.log", "".join(lines))
    size = f"{300 * scale} files"
    yield "inspect", size, "sealift inspect a.tar.gz"
    yield "diff", size, "sealift diff a.tar.gz b.tar.gz"
    yield "doctor", size, "sealift-runtime doctor --root root || test $? = 1"  # the application does not run
    yield "support", f"{5000 * scale} log lines", "sealift-runtime support --root root -o support.txt"
    yield "backup", size, "sealift-runtime backup --root root -o backup.tar.gz"
    yield "restore", size, "sealift-runtime restore backup.tar.gz --root root"


def images(scale):
    copy_sources(300 * scale, "image/files")
    shell("cd growth/image; tar -cf layer files")
    digest = hashlib.sha256((HERE / "image/layer").read_bytes()).hexdigest()
    save(
        "image/config",
        json.dumps({"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": [f"sha256:{digest}"]}}),
    )
    save("image/manifest.json", json.dumps([{"Config": "config", "Layers": ["layer"], "RepoTags": ["app:1"]}]))
    shell("cd growth/image; tar -cf ../image.tar manifest.json config layer")
    save("recipe.yaml", yaml.safe_dump(RECIPE | {"images": [{"archive": "image.tar"}]}))
    yield (
        "build with an image",
        f"{(HERE / 'image.tar').stat().st_size / 1e6:.0f} MB",
        f"{BUILD} a.tar.gz --cache cache",
    )


def documents(scale):
    for number, text in enumerate(first(100 * scale, descriptions().values())):
        save(f"Markdown/{number}.md", text)
    for number, path in enumerate(first(8 * scale, sorted(MANUAL.glob("html/*.html")))):
        save(f"HTML/{number}.html", path.read_bytes())
    (manual := pypdfium2.PdfDocument.new()).import_pages(
        pypdfium2.PdfDocument(gzip.decompress((MANUAL / "valgrind_manual.pdf.gz").read_bytes())),
        list(range(30 * scale)),
    )
    manual.save(HERE / "PDF")
    word = docx.Document()
    last = word.add_paragraph()
    for text, _ in first(1000 * scale, sentences()):
        last.insert_paragraph_before(text)
    word.save(str(HERE / "Word"))
    with xlsxwriter.Workbook(HERE / "Excel") as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate(first(1000 * scale, sentences())):
            sheet.write_row(number, 0, [number, *row])
    sizes = {"Markdown": "{}00 files", "HTML": f"{8 * scale} files", "PDF": f"{30 * scale} pages"}
    save("config.yaml", "collections: {all: }")
    for kind, size in (sizes | {"Word": "{}000 paragraphs", "Excel": "{}000 rows"}).items():
        yield (
            f"documents add, {kind}",
            size.format(scale),
            f"sealift-agent documents add all {kind} --config config.yaml",
        )
    search = """search_documents --params '{"question": "How do I find a memory leak?"}'"""
    yield "search by keywords", f"{100 * scale}+ files", f"sealift-agent tool {search} --config config.yaml"


def classify(scale):
    examples = [
        {"text": f"{text} {n}", "label": label} for n, (text, label) in enumerate(first(1000 * scale, sentences()))
    ]
    save("examples.json", json.dumps(examples))
    save("examples.yaml", yaml.safe_dump(examples))
    (writer := csv.DictWriter(table := io.StringIO(), ["text", "label"])).writeheader()
    writer.writerows(examples)
    save("skills/sort/examples.csv", table.getvalue())
    step = {"classify": "{{user.text}}", "examples": "examples.csv", "output": "a", "corrected_by": ["lead"]}
    save(
        "skills/sort/skill.yaml",
        yaml.safe_dump({"name": "sort", "description": "Sort", "steps": [step], "result": "{{a}}"}),
    )
    save("config.yaml", "embedding_endpoints: [{url: 'http://127.0.0.1:9/v1'}]")  # these commands do not call it
    for name in ("examples.json", "examples.yaml"):
        command = f"sealift-agent correction import sort.a {name} --role lead --config config.yaml"
        yield f"correction import, {name[9:].upper()}", f"{len(examples)} examples", command


def importing(scale):
    """The bodies are the parts of the recipe's own schema."""
    schema = json.loads((figures.TOP / "docs/recipe.schema.json").read_text())
    paths = {
        f"/{name}/{number}/{{id}}": {
            "post": {"requestBody": {"content": {"application/json": {"schema": {"$ref": f"#/$defs/{name}"}}}}}
        }
        for number, name in enumerate(first(30 * scale, schema["$defs"]))
    }
    save("api.json", json.dumps({"openapi": "3.1.0", "paths": paths, "$defs": schema["$defs"]}))
    save("config.yaml", "tools_config_path: tools.yaml")
    size = f"{len(paths)} operations"
    yield "import openapi", size, "sealift-agent import openapi api.json --url http://127.0.0.1:9 -o tools.yaml"
    yield "check the imported tools", size, "sealift-agent check --config config.yaml"


FEATURES = {each.__name__: each for each in (site_values, operations, images, documents, classify, importing)}


def processor_seconds(command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    shell(f"cd growth; {command}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure(feature, scale):
    shell(removing("growth"))
    HERE.mkdir()
    return {(job, size): processor_seconds(command) for job, size, command in feature(scale)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=list(FEATURES), help=f"default: {', '.join(FEATURES)}")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10], help="of the usual size, up to 13")
    arguments = parser.parse_args()
    if not MANUAL.joinpath("html").is_dir():
        sys.exit(f"{MANUAL} is missing. Install Debian's package valgrind.")
    WORK.mkdir(parents=True, exist_ok=True)
    shell("test -f bench.key || sealift keygen bench --dir . --no-passphrase")
    for name, scale in itertools.product(arguments.features, arguments.scales):
        rounds = [measure(FEATURES[name], scale) for _ in range(arguments.rounds)]
        for job, size in rounds[0]:
            seconds = [each[job, size] for each in rounds]
            print(f"{job:<28}{size:<20}{statistics.median(seconds):7.2f} s", flush=True)
            figures.record_median(f"{job}, {size}", seconds, "s", note="processor time")
    shell(removing("growth"))


if __name__ == "__main__":
    main()
