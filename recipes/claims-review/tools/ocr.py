"""Read scanned pages with the bundle's Tesseract, on one thread, so that a file always gives the same text."""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pypdfium2 as pdfium
from PIL import Image, ImageOps

DPI = 200
LONGEST_SIDE = 4000  # pixels
TESSERACT = [
    Path(sys.prefix, "bin/tesseract"),
    "page.pgm",
    "page",
    "--tessdata-dir",
    Path(sys.prefix, "share/tessdata"),
]
OPTIONS = f"-l chi_sim+eng --psm 6 --dpi {DPI} -c tessedit_create_txt=1 -c tessedit_create_tsv=1".split()


def pictures(path: Path, numbers: list[int]) -> Iterator[Image.Image]:
    if b"%PDF-" in path.read_bytes()[:1024]:
        document = pdfium.PdfDocument(path)
        document.init_forms()
        for page in (document[number] for number in numbers):
            yield page.render(min(DPI / 72, LONGEST_SIDE / max(page.get_size()))).to_pil()
        return
    with Image.open(path) as picture:
        for number in numbers:
            picture.seek(number)
            upright = ImageOps.exif_transpose(picture).convert("RGBA")
            upright.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            yield Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)


def recognise(picture: Image.Image) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        picture.convert("L").save(Path(folder, "page.pgm"))
        subprocess.run([*TESSERACT, *OPTIONS], cwd=folder, env={"OMP_THREAD_LIMIT": "1"}, check=True)
        text, table = (Path(folder, name).read_text() for name in ("page.txt", "page.tsv"))
    words = csv.DictReader(table.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    scores = [float(word["conf"]) / 100 for word in words if word["text"].strip()]
    return {"text": text, "confidence": round(statistics.fmean(scores), 4) if scores else None}


def main() -> None:
    given = json.load(sys.stdin)
    try:
        print(json.dumps([recognise(each) for each in pictures(Path(given["file_path"]), given["pages"])]))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error)[-250:])


if __name__ == "__main__":
    main()
