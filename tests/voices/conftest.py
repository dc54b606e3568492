import sys
from pathlib import Path

# Not in pytest.ini, whose ".." would stay in the path that the harness finds the build by.
sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
