"""Put a compressed, dated copy of each log in LOGS into ARCHIVE. The logs stay as they are."""

import gzip
import json
import os
import shutil
import time
from pathlib import Path

archive, stamp, made = Path(os.environ["ARCHIVE"]), time.strftime("%Y%m%d-%H%M%S"), []
archive.mkdir(exist_ok=True)
for log in sorted(Path(os.environ["LOGS"]).glob("*.log")):
    if log.is_file() and not log.is_symlink():
        made.append(f"{log.name}.{stamp}.gz")
        with log.open("rb") as source, gzip.open(archive / made[-1], "xb") as copy:
            shutil.copyfileobj(source, copy)
print(json.dumps({"archived": made}))
