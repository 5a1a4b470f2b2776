"""How full the disk that holds FOLDER is."""

import json
import os
import shutil

disk = shutil.disk_usage(os.environ["FOLDER"])
print(json.dumps({"used_percent": round(100 * disk.used / (disk.used + disk.free)), "free_mb": disk.free // 10**6}))
