import subprocess
import sys


def test_importing_the_package_loads_no_back_end():
    code = "import sys, iclbook.chat; print(*{'openai', 'torch', 'transformers'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
