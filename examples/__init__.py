"""Complete applications. Run one from the repository's root: python -m examples.keywords"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
