"""What the process loads of which the workers on this machine are copies."""

import logging
import os

import numpy as np

from geostreamz.cluster.worker.handler import keep_freed_memory, load_code

keep_freed_memory()  # before any thread has an arena of its own
load_code()
logging.getLogger("distributed").setLevel(logging.CRITICAL)
os.register_at_fork(after_in_child=np.random.seed)  # or a user's function would draw the same numbers on each
