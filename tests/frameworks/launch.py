"""`python launch.py FOLDER PROCESSES` runs every check, as importing the trainers takes longer than they do.

Lightning starts the other process, as it does for its users, and the trainers after it join its group.
Each process adds a line to its own file for each check: the name, and the traceback if it failed.
"""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from torch import distributed

FRAMEWORKS = ("lightning", "accelerate", "transformers")


def main(folder, processes):
    rank = os.environ.get("LOCAL_RANK", "0")
    for framework in FRAMEWORKS:
        for name, check in vars(importlib.import_module(f"tests.frameworks.under_{framework}")).items():
            if name.startswith("check_"):
                failure = None
                try:
                    check(folder, processes)
                except BaseException:
                    failure = traceback.format_exc()
                with open(folder / f"rank-{rank}.jsonl", "a") as results:
                    print(json.dumps([f"{framework}-{name}", failure]), file=results)
                if failure and processes > 1:
                    os._exit(1)  # The other may be waiting for this one, and then fails too.
        if processes > 1:
            os.environ.update(RANK=rank, WORLD_SIZE=str(processes), LOCAL_WORLD_SIZE=str(processes))
    if processes > 1:
        distributed.barrier()
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
