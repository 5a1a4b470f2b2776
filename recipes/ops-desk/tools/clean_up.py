"""Delete the reports and archived logs that are older than KEEP_DAYS, and no other kind of file."""

import json
import os
import time
from pathlib import Path

oldest, deleted = time.time() - int(os.environ["KEEP_DAYS"]) * 86400, []
for folder, pattern in (("REPORTS", "????-??-??.md"), ("ARCHIVE", "*.log.*.gz")):
    for path in sorted(Path(os.environ[folder]).glob(pattern)):
        if path.is_file() and path.lstat().st_mtime < oldest:
            path.unlink()
            deleted.append(path.name)
print(json.dumps({"deleted": deleted}))
