"""``python -m geostreamz``."""

from geostreamz.cli import main

main()
