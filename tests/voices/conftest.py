import sys
from pathlib import Path

# This is not set in pytest.ini, because the ".." would then stay in harness.py's own path, from
# which it finds the build folder.
sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
