"""What the process loads of which the workers on this machine are copies."""

import logging
import os

import numpy as np

from geostreamz.cluster.worker.handler import load_code

load_code()
logging.getLogger("distributed").setLevel(logging.CRITICAL)
os.register_at_fork(after_in_child=np.random.seed)  # or a user's function would draw the same numbers on each
